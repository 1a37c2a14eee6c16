"""From WGSL to kernels."""

from __future__ import annotations

import re
from collections.abc import Iterator

from ..._compile import Program, Source, read_source
from ..._errors import CompileError
from ..program import Library
from . import overrides, rewrite
from .arguments import Argument, array_parameter, uniform_parameter
from .batches import MAX_UNIFORMS
from .compiler import check
from .kernel import WebgpuFunction
from .memory import Memory, aligned
from .wgsl import Constants, Declaration, Shader, layout_of


class WebgpuLibrary(Library):
    def __init__(self, memory: Memory, program: Program) -> None:
        if program.link:
            raise CompileError("WGSL has no linker; join the sources' text instead")
        source = read_source(program.source)
        _refuse_other_text(source, str(memory.device))
        check(memory.gpu, source)  # As it was written, so that `read` is enforced.
        module = _Module(Shader(source))
        values = overrides.from_options(module.shader, program.options)
        shader, edits = module.shader, module.edits()
        self.functions = {
            name: WebgpuFunction(memory, shader, entry, edits, module.arguments(entry), values)
            for name, entry in zip(program.names, map(module.entry, program.names), strict=True)
        }

    def symbol(self, name: str) -> tuple[int, int]:
        raise ValueError(f"there is no global {name!r}, since WGSL has none; bind an array instead")

    def unload(self) -> None:
        self.functions = {}


def _refuse_other_text(source: Source, device: str) -> None:
    if re.fullmatch(r"[^\n;{}]*\.wgsl\n", source.text) and not source.text.startswith("//"):
        name = source.text.strip()
        raise CompileError(f"{name!r} is taken as source text; for the file, pass Path({name!r})")
    # No name in WGSL starts with two underscores.
    if re.search(r'^\s*(template.*|extern "C")?\s*__global__\s+\w', source.text, re.M):
        raise CompileError(f"{source.name} is CUDA C++, and {device} takes only WGSL")


class _Module:
    def __init__(self, shader: Shader) -> None:
        self.shader = shader
        self._constants = constants = Constants(shader, {})
        places = {
            one: [constants.integers(one.attributes[name])[0] for name in ("group", "binding")]
            for one in shader.with_attribute("binding")
        }
        #: In order, each with its number in the one group that they all move to.
        self._numbers = {
            one: sorted(places.values()).index(place)
            for one, place in sorted(places.items(), key=lambda item: item[1])
        }
        self._used = shader.reach(*shader.with_attribute("compute", "vertex", "fragment"))

    def entry(self, name: str) -> Declaration:
        entries = {one.name.text: one for one in self.shader.with_attribute("compute")}
        if name not in entries:
            has = ", ".join(entries) or "none"
            where = self.shader.source.name
            raise CompileError(f"{where} has no @compute entry point {name!r}; it has {has}")
        return entries[name]

    def arguments(self, entry: Declaration) -> list[Argument]:
        found: list[Argument] = []
        shader, end, uniforms = self.shader, 0, 0
        for variable, is_used in self._variables(entry):
            layout = layout_of(self._constants, variable)
            spelling = f"{variable.name.text}: {shader.spelling(variable.type)}"
            if variable.space == "storage":
                parameter = array_parameter(spelling, end, layout, variable.is_writable)
            else:
                parameter = uniform_parameter(spelling, end, layout)
                uniforms += aligned(layout.size)
            end = parameter.offset + parameter.size
            if uniforms > MAX_UNIFORMS:
                limit = f"{MAX_UNIFORMS >> 10} KiB"
                raise shader.error(variable.name, f"the uniforms pass {limit}; use var<storage>")
            label = f"{entry.name.text}: argument {len(found) + 1} ({spelling})"
            number = self._numbers[variable] if is_used else None
            found.append(Argument(parameter, label, number, layout))
        return found

    def edits(self) -> list[rewrite.Edit]:
        return [*rewrite.renumber(self._numbers), *rewrite.make_writable(self.shader)]

    def _variables(self, entry: Declaration) -> Iterator[tuple[Declaration, bool]]:
        """A kernel takes the bindings that it uses, and those that no entry point does."""
        reach = self.shader.reach(entry)
        taken = {number for one, number in self._numbers.items() if one.name.text in reach}
        for variable, number in self._numbers.items():
            name, is_buffer = variable.name.text, variable.space in ("storage", "uniform")
            if name in reach and not is_buffer:
                raise self.shader.error(variable.name, f"{name} is no buffer, so no array fits it")
            if name in reach or (is_buffer and name not in self._used and number not in taken):
                taken.add(number)
                yield variable, name in reach
