"""A module's kernels as one file of C. Each has its own copy of the functions that it calls."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Final, NamedTuple

from ...._compile import demangle
from ...._errors import CompileError
from ...._ptx import Function, Module, closure
from ..toolchain import has_avx2
from ..variables import Variables
from .flow import Flow, in_lockstep, in_program_order
from .function import statements_of, survey
from .op import Context, Statement
from .serial import Serial
from .symbols import Symbols
from .threads import RESERVED_SHARED
from .wide import Wide, widened

#: For each thread's frames, and again for its locals, if a function may call itself.
_RECURSION: Final = 64 << 10
#: Past this many instructions, the host compiler's slower passes cost more than they gain.
_LARGE: Final = 4000


class Description(NamedTuple):
    """What the host has to know of a translated kernel."""

    entry: str
    static_shared: int
    max_threads: int
    #: Whether it might wait in a loop for something else to change memory.
    spins: bool


class Translation(NamedTuple):
    text: str
    kernels: dict[str, Description]
    #: Why each of the others cannot run.
    refusals: dict[str, str]
    is_large: bool


def translate(
    module: Module, kernels: Iterable[str], *, checked: bool, blockwise: bool
) -> Translation:
    """If it is `blockwise`, each block is one program, as Triton has it."""
    variables, texts, described, refusals, largest = (
        Variables(module),
        ['#include "prelude.h"'],
        {},
        {},
        0,
    )
    for number, name in enumerate(kernels):
        try:
            symbols = Symbols(module, variables, module.functions[name], f"k{number}")
            kernel = _Kernel(symbols, checked, blockwise)
        except CompileError as error:
            refusals[name] = f"{demangle(name)}: {error}"
            continue
        texts += kernel.lines(f"k{number}", variables.constant_bytes)
        described[name] = Description(
            f"k{number}", symbols.shared_bytes, _max_threads(module.functions[name]), kernel.spins
        )
        largest = max(largest, *(len(body.instructions) for body in symbols.bodies.values()))
    return Translation("\n".join(texts), described, refusals, largest > _LARGE)


class _Kernel:
    def __init__(self, symbols: Symbols, checked: bool, blockwise: bool) -> None:
        self._symbols, self._checked, self._blockwise = symbols, checked, blockwise
        root = symbols.functions[0].name
        self._contexts = {one.name: self._context(one) for one in symbols.functions}
        self._statements = {name: self._translated(name) for name in self._contexts}
        calls = {
            name: {callee for one in found for callee in one.callees}
            for name, found in self._statements.items()
        }
        self._below = {name: closure(callees, calls) for name, callees in calls.items()}
        stepping = self._having(_keeps_step)
        waiting = stepping | self._having(lambda one: one.wait not in ("", "CALLEE"))
        flows = {name: self._flow(name, waiting, stepping) for name in self._contexts}
        self._waits = any(one.wait for one in flows[root].statements)
        self.spins = root in self._having(_polls) and any(one.has_laps for one in flows.values())
        self._writers: dict[str, Serial | Wide] = {}
        for name, context in self._contexts.items():
            may_be_wide = context.is_kernel and has_avx2() and not checked
            wide = widened(flows[name], context) if may_be_wide else None
            self._writers[name] = wide or Serial(flows[name], context)

    def _context(self, function: Function) -> Context:
        symbols, body = self._symbols, self._symbols.bodies[function.name]
        lookups = partial(symbols.find, function.name), symbols.site, symbols.callees
        return Context(*lookups, body.targets, function.is_kernel, self._checked, *survey(body))

    def _translated(self, name: str) -> list[Statement]:
        context = self._contexts[name]
        ending = Statement(context.suspend if context.is_kernel else "return 0;", falls=False)
        found = in_lockstep(
            [*statements_of(self._symbols.bodies[name].instructions, context), ending]
        )
        return list(in_program_order(found) if self._blockwise else found)

    def _having(self, test: Callable[[Statement], bool]) -> set[str]:
        """Return the functions that have such a statement, or call one that does."""
        direct = {name for name, found in self._statements.items() if any(map(test, found))}
        return {name for name, below in self._below.items() if name in direct or below & direct}

    def _flow(self, name: str, waiting: set[str], stepping: set[str]) -> Flow:
        statements = self._statements[name]
        if not {target for one in statements for target in one.targets} <= {
            one.label for one in statements
        }:
            raise CompileError(f"{name} jumps to a label that it does not have")
        for one in statements:
            if one.wait == "CALLEE" and waiting.isdisjoint(one.callees):
                # The call comes back unfinished only if its thread has exited.
                one.wait, one.text, one.falls = "", self._contexts[name].suspend, False
        return Flow(
            statements, lambda one: _keeps_step(one) or not stepping.isdisjoint(one.callees)
        )

    def lines(self, entry: str, constant_bytes: int) -> Iterator[str]:
        symbols, writers = self._symbols, self._writers
        spare = _RECURSION * any(name in below for name, below in self._below.items())
        steps = {name: size + -size % 128 for name, size in symbols.local_bytes.items()}
        local_bytes = sum(steps.values()) + spare
        frames = (
            16 + spare + sum(one.frame_bytes for one in writers.values() if isinstance(one, Serial))
        )
        frames += -frames % 128 * bool(local_bytes)
        yield from _defined(
            FRAMES=frames, STACK=frames + local_bytes, STATIC_SHARED=symbols.shared_end,
            CONSTANT_BYTES=constant_bytes, MEETS_GRID="%envreg1" in symbols.seen,
        )  # fmt: skip
        yield from (f"static Function {name};" for name in list(symbols.c_names.values())[1:])
        for name, writer in writers.items():
            yield from _defined(
                FRAME_BYTES=writer.frame_bytes,
                LOCAL_BYTES=symbols.local_bytes[name],
                LOCAL_STEP=steps[name],
            )
            yield writer.write(symbols.c_names[name])
        # A wide kernel's frames follow all its warp's stacks.
        beyond = sum(one.frame_bytes for one in writers.values() if isinstance(one, Wide))
        uses_reserve = any(name.startswith("%reserved_smem") for name in symbols.seen)
        numbers = {
            "parameter_bytes": symbols.parameter_bytes,
            "stack_bytes": frames + local_bytes + beyond,
            "first_shared": 0 if uses_reserve else RESERVED_SHARED,
            "static_shared": symbols.shared_end,
            "waits": self._waits,
            "spins": self.spins,
            "uses_dynamic_shared": symbols.has_dynamic_shared,
            "grain": min(one.narrowest_store for one in self._contexts.values()).bit_length() - 1,
            "is_blockwise": self._blockwise,
        }
        sites = ", ".join(map(_quoted, symbols.sites))
        yield f"static const char* const {entry}_sites[] = {{ {sites} }};"
        yield f"static Code {entry}_code = {{ .run = {entry}_0, .sites = {entry}_sites,"
        yield from (f".{field} = {value:d}," for field, value in numbers.items())
        yield f"}}; ENTRY({entry})"


def _max_threads(kernel: Function) -> int:
    bounds = re.findall(r"\.(?:maxntid|reqntid)([\d\s,]+)", kernel.directives)
    return min([1024, *(math.prod(map(int, re.findall(r"\d{1,9}", one)[:3])) for one in bounds)])


def _polls(statement: Statement) -> bool:
    return statement.access is not None and statement.access.polls


def _keeps_step(statement: Statement) -> bool:
    return statement.wait == "AT_STEP" or _polls(statement)


def _defined(**constants: int) -> Iterator[str]:
    return (f"#undef {name}\n#define {name} {value:d}" for name, value in constants.items())


def _quoted(text: str) -> str:
    return '"' + "".join(f"\\{byte:03o}" for byte in text.encode(errors="replace")) + '"'
