"""One entry point: checks its launches, and adds them to a batch."""

from __future__ import annotations

import math
import struct
from collections.abc import Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Final

from ..._errors import CompileError
from ..commands import Launch
from ..program import CacheConfig, Dim3, Function
from . import copies, overrides, rehearsal, rewrite
from .arguments import Argument
from .batches import Batcher, Timing
from .bindings import Arrangement, Bindings, arrange, bind
from .compiler import build
from .memory import Memory, aligned
from .queue import Action
from .recipe import Recipe
from .wgsl import Constants, Declaration, Shader, branches_on_memory, has_loops, layout_of

if TYPE_CHECKING:
    from .driver import Pipeline, Window

#: By their number, the sizes that a kernel is first built with if its overrides have no default.
_TRIAL_SIZES: Final = {1: 64, 2: 16, 3: 4}


class WebgpuFunction(Function):
    """Any thread may call it. A block that is new gets its pipeline on the queue's thread."""

    def __init__(
        self,
        memory: Memory,
        shader: Shader,
        entry: Declaration,
        edits: Sequence[rewrite.Edit],
        arguments: Sequence[Argument],
        values: Mapping[str, float],
    ) -> None:
        self.name = entry.name.text
        self.parameters = tuple(one.parameter for one in arguments)
        self.registers = 0
        self.max_threads_per_block = memory.device.limits.max_threads_per_block
        self._has_loops = has_loops(shader, entry)
        if self._has_loops and memory.gpu.cuts_loops_short:
            raise CompileError(
                f"{self.name} has loops, which {memory.device.driver_version} silently stops after "
                "65,535 rounds; use a newer Mesa, such as conda-forge's mesa-lavapipe"
            )
        self._is_erratic = self._has_loops and branches_on_memory(shader, entry)
        self._memory, self._shader, self._entry, self._values = memory, shader, entry, values
        self._reach = shader.reach(entry)
        self._settable = overrides.settable(shader, entry)

        used = [one for one in arguments if one.number is not None]
        self._arrays = [one for one in used if one.parameter.kind == "pointer"]
        uniforms = [one for one in used if one.parameter.kind != "pointer"]
        self._places = [arguments.index(one) for one in self._arrays]
        self._addresses, self._uniforms = _unpacker(self._arrays), _unpacker(uniforms)
        self._edits, self._by_value, storage = list(edits), uniforms, _numbers(self._arrays)
        #: What every launch binds after its arrays.
        self._extras: tuple[Window, ...] = ()
        if memory.gpu.drops_work:
            unused = len(shader.with_attribute("binding"))
            self._edits += rewrite.add_rehearsal(shader, entry, unused)
            storage, self._extras = (*storage, unused), ((memory.gpu.buffer(4), 0, 4),)
        self._numbers = storage, _numbers(uniforms)
        self._recipes: dict[Dim3, Recipe] = {}
        self._pipelines: dict[Dim3, Pipeline] = {}
        self._build_first()

    def set_cache_config(self, config: CacheConfig) -> None:
        """A hint, for which WebGPU has no counterpart."""

    def check(self, launch: Launch) -> None:
        if launch.shared_memory:
            raise ValueError(
                f"{self.name}: WGSL has no dynamic shared memory, so shared_memory must be 0; "
                "size a var<workgroup> with an override"
            )
        if launch.block not in self._recipes:
            try:
                self._add_recipe(launch.block)
            except CompileError as error:
                raise ValueError(f"{self.name}: with block={launch.block}, {error}") from None
        if all(launch.grid) and self._key(launch) not in self._memory.cache:
            self._arrange(launch)

    def action(self, launch: Launch) -> Action:
        memory, key = self._memory, self._key(launch)
        found = memory.cache.get(key) or memory.remember(key, bind(memory, self._arrange(launch)))
        return partial(self._run, launch, found)

    def _key(self, launch: Launch) -> object:
        return self, self._addresses.unpack_from(launch.parameters), launch.lengths

    def _arrange(self, launch: Launch) -> Arrangement:
        addresses = self._addresses.unpack_from(launch.parameters)
        lengths = [launch.lengths[place] for place in self._places]
        return arrange(self._memory, self._arrays, addresses, lengths, "arrayLength" in self._reach)

    def _run(self, launch: Launch, bindings: Bindings, batcher: Batcher) -> None:
        grid, block = launch.grid, launch.block
        if block not in self._pipelines:
            batcher.drain()  # Nobody should wait for the compiler to hear of earlier work.
            try:
                self._build(block)
            except CompileError as error:
                raise CompileError(f"{self.name} with block={block}: {error}") from None
        for detour in bindings.detours:
            copies.on_device(detour.scratch, detour.home, detour.copy, batcher)
        uniforms = self._uniforms.unpack_from(launch.parameters)
        batcher.make_room(self._cost(launch, uniforms))
        batcher.dispatch(self._pipelines[block], bindings.windows + self._extras, uniforms, grid)
        for detour in bindings.detours:
            if detour.is_written:
                copies.on_device(detour.home, detour.scratch, detour.copy, batcher)

    def _cost(self, launch: Launch, uniforms: tuple[bytes, ...]) -> int | Timing:
        if not self._has_loops:
            return math.prod(launch.grid + launch.block)
        if self._is_erratic:
            return Timing()
        key = self, launch.grid, launch.block, launch.lengths, uniforms
        timing: Timing = self._memory.cache.get(key) or self._memory.remember(key, Timing())
        return timing

    def _build_first(self) -> None:
        """Build it for its default block, so that `compile` is what reports a mistake."""
        shader, limits = self._shader, self._memory.device.limits
        unset = [name for name in self._settable.values() if not shader.declarations[name].value]
        trial = {name: _TRIAL_SIZES[len(unset)] for name in unset}
        block = overrides.workgroup_size(Constants(shader, {**trial, **self._values}), self._entry)
        fits = all(0 < size <= most for size, most in zip(block, limits.max_block, strict=True))
        if not fits or math.prod(block) > limits.max_threads_per_block:
            raise shader.error(
                self._entry.name,
                f"@workgroup_size{block} is outside the device's limits, max_block="
                f"{limits.max_block} and max_threads_per_block={limits.max_threads_per_block}",
            )
        self.static_shared_memory = self._add_recipe(block)
        self._build(block)

    def _add_recipe(self, block: Dim3) -> int:
        """Return the bytes of workgroup memory."""
        shader, entry = self._shader, self._entry
        values = {name: block[axis] for axis, name in self._settable.items()} | dict(self._values)
        constants = Constants(shader, values)
        if (size := overrides.workgroup_size(constants, entry)) != block:
            raise shader.error(entry.name, f"block must equal @workgroup_size, which is {size}")
        shared = {
            name: layout_of(constants, one)
            for name, one in shader.declarations.items()
            if one.space == "workgroup" and name in self._reach
        }
        nbytes = sum(aligned(layout.size, 16) for layout in shared.values())
        if nbytes > (most := self._memory.device.limits.max_shared_memory):
            raise shader.error(
                entry.name,
                f"{nbytes} bytes of var<workgroup> are past the limit, max_shared_memory={most}",
            )
        edits = [*self._edits, *rewrite.clear_workgroup(shader, entry, shared, math.prod(block))]
        text, keyed = rewrite.apply(shader.source.text, edits), overrides.by_key(shader, values)
        self._recipes[block] = Recipe(text, self.name, *self._numbers, keyed)
        return nbytes

    def _build(self, block: Dim3) -> None:
        gpu = self._memory.gpu
        pipeline = build(gpu, self._shader.source, self._recipes[block])
        if gpu.drops_work and not rehearsal.answers(gpu, pipeline, self._arrays, self._by_value):
            raise self._shader.error(
                self._entry.name,
                f"the driver skips {self.name} with {math.prod(block)} threads in a block, since "
                "it needs too many registers for so many; use a smaller @workgroup_size",
            )
        self._pipelines[block] = pipeline


def _numbers(arguments: Sequence[Argument]) -> tuple[int, ...]:
    return tuple(one.number for one in arguments if one.number is not None)


def _unpacker(arguments: Sequence[Argument]) -> struct.Struct:
    """Picks these out of `Launch.parameters`: an array's address, or a uniform's bytes."""
    codes, end = ["="], 0
    for parameter in (one.parameter for one in arguments):
        code = "Q" if parameter.kind == "pointer" else f"{parameter.size}s"
        codes.append(f"{parameter.offset - end}x{code}")
        end = parameter.offset + parameter.size
    return struct.Struct("".join(codes))
