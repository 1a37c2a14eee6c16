"""A kernel for one signature on one device, from its description to its loaded code."""

from __future__ import annotations

import contextlib
import dataclasses
import math
import threading
from collections.abc import Callable, Collection, Sequence
from typing import Any

from .._backends import CacheConfig, Function
from .._compile import Parameter
from .._engine import FENCE, OBSERVE, Access, Tracker, host_step
from .._errors import CompileError
from .._kernels import Launcher, Uses, load_on, sizes
from .._runtime import DeviceState
from . import compiler, writes
from .signature import Signature
from .source import Source, require_unchanged

Dim3 = tuple[int, int, int]


class _Outline(Function):
    """All that is known of a kernel before it is compiled. No driver sees it."""

    registers = static_shared_memory = 0
    max_threads_per_block = 1

    def __init__(self, name: str, parameters: tuple[Parameter, ...]) -> None:
        self.name, self.parameters = name, parameters

    def set_cache_config(self, config: CacheConfig) -> None:
        return


class _Loaded:
    """It is unloaded when no launcher holds it, or on closing."""

    def __init__(self, state: DeviceState, image: bytes) -> None:
        self.library = load_on(state, self, lambda backend, device: backend.load(device, image))


class Variant:
    """Any thread may use it. Its lock guards `build`, which sets `launcher` last."""

    def __init__(self, state: DeviceState, source: Source, signature: Signature) -> None:
        self.state, self.source, self.signature = state, source, signature
        self.fn = source.functions[0]
        self.name: str = self.fn.__name__
        self.written = writes.written(self.fn, signature)
        self.compiled: compiler.Compiled | None = None
        self.launcher: Launcher | None = None
        self._outline = _Outline(self.name, signature.parameters(self.written))
        self._error: CompileError | None = None
        self._building = threading.Lock()
        self._gate: Tracker | None = None

    def draft(self, written: Collection[str]) -> Launcher:
        """Return a launcher that checks, packs and tracks arguments, but cannot launch."""
        return self._launcher_for(_Outline(self.name, self.signature.parameters(written)), None)

    def checked_grid(self, grid: Any) -> Dim3:
        return sizes.extents(self.name, grid, 1, self._outline, self.state.device.limits)[0]

    def start(self) -> Access:
        """Have a worker build it, once. Return the access by which a step waits for that."""
        if (gate := self._gate) is None:
            runtime, gate = self.state.runtime, Tracker()
            job = host_step(self._try_building, runtime.chores, (gate.whole(FENCE),))
            runtime.engine.submit(f"compiling {self.name}", [job])
            self._gate = gate
        return gate.whole(OBSERVE)

    def build(self) -> Launcher:
        """Compile and load it, unless that is done. Slow, and may wait for the device."""
        with self._building:
            if self._error is not None:
                raise CompileError(*self._error.args)
            try:
                self.launcher = launcher = self.launcher or self._build()
            except CompileError as error:
                self._error = CompileError(*error.args)
                raise
        return launcher

    def complete(
        self, values: Sequence[Any], grid: Dim3, uses: Any, allocate: Callable[[int], Any]
    ) -> tuple[Any, ...]:
        """Return what the built launcher plans. `allocate` supplies the scratch memory."""
        compiled = self.compiled
        assert compiled is not None
        blocks = grid[0] * compiled.blocks, *grid[1:]
        nbytes = math.prod(blocks) * compiled.scratch
        cluster = compiled.blocks if compiled.blocks > 1 else None
        shape = compiled.threads, compiled.shared_memory, compiled.cooperative, cluster
        return blocks, *shape, uses, *values, allocate(nbytes) if nbytes else None, None

    def _try_building(self) -> None:
        # Each task that needs it calls `build` again, and so gets the error as its own.
        with contextlib.suppress(Exception):
            self.build()

    def _build(self) -> Launcher:
        self.compiled = compiler.compile_for(
            self.state.device, self.source.functions, self.signature
        )
        require_unchanged(self.source.bindings + compiler.compiled_globals(self.fn))
        return self._load(self.compiled)

    def _load(self, compiled: compiler.Compiled) -> Launcher:
        if compiled.shared_memory > (room := self.state.device.limits.max_shared_memory):
            needed = compiled.shared_memory
            raise compiler.too_large(self.fn, "bytes of shared memory", needed, room)
        loaded = _Loaded(self.state, compiled.image)
        function = loaded.library.functions[compiled.symbol]
        if compiled.threads > (room := function.max_threads_per_block):
            raise compiler.too_large(self.fn, "threads in a block", compiled.threads, room)
        ours, theirs = self._outline.parameters, function.parameters
        if [one.size for one in ours] != [one.size for one in theirs]:
            raise CompileError(
                f"{self.name}: Triton compiled it for parameters of {[p.size for p in theirs]} "
                f"bytes, and streamsched would pass {[p.size for p in ours]}"
            )
        function.parameters = tuple(
            dataclasses.replace(typed, offset=real.offset)
            for typed, real in zip(ours, theirs, strict=True)
        )
        return self._launcher_for(function, loaded)

    def _launcher_for(self, function: Function, module: object) -> Launcher:
        # A launcher has an entry for each device, and this one is only ever used on ours.
        runtime = self.state.runtime
        count = len(runtime.states)
        uses = [Uses([], [])] * count
        return Launcher(runtime, self.name, [function] * count, uses, module, strided=True)
