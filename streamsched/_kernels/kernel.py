"""Compiled modules and their kernels."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, get_args

from .._arrays import Array, DType, checked_dtype
from .._backends import Backend, CacheConfig, Function, Library
from .._compile import Program
from .._engine import Access
from .._errors import CompileError
from .._memory import View
from .._runtime import DeviceState, Runtime
from .globals import Globals
from .native import KernelBase, Launcher


@dataclass(frozen=True)
class KernelAttributes:
    """What a kernel uses on one device."""

    #: For each thread; 0 on the CPU.
    registers: int
    #: Static bytes for each block.
    shared_memory: int
    max_threads_per_block: int


class _Loaded:
    """A module on each device. It is unloaded when no kernel, launch or global holds it."""

    ends_on_closing = True

    def __init__(self, runtime: Runtime, load: Callable[[Backend, int], Library]) -> None:
        self.libraries = [load_on(state, self, load) for state in runtime.states]
        self.globals = [Globals(library, at) for at, library in enumerate(self.libraries)]


def load_on(state: DeviceState, owner: object, load: Callable[[Backend, int], Library]) -> Library:
    """Return a library that is unloaded once `owner` is gone, or on closing."""
    runtime, device = state.runtime, state.number
    with runtime.engine.bound(device):
        library = load(runtime.backend, device)
        runtime.own(owner, device, library.unload)
    return library


class Kernel(KernelBase):
    """A function that `Scheduler.launch` can run on any of the scheduler's devices."""

    __slots__ = ("_cache_config", "_functions")

    def __init__(self, launcher: Launcher, functions: list[Function]) -> None:
        super().__init__(launcher)
        self._functions = functions
        self._cache_config: CacheConfig = "none"

    @property
    def name(self) -> str:
        return self._launcher.name

    @property
    def attributes(self) -> KernelAttributes:
        """Its figures on the current device."""
        function = self._functions[self._launcher.runtime.scope.state.number]
        return KernelAttributes(
            function.registers, function.static_shared_memory, function.max_threads_per_block
        )

    @property
    def cache_config(self) -> CacheConfig:
        """A hint on splitting on-chip memory: `"none"`, `"shared"`, `"l1"` or `"equal"`."""
        return self._cache_config

    @cache_config.setter
    def cache_config(self, config: CacheConfig) -> None:
        if config not in get_args(CacheConfig):
            raise ValueError(f"cache_config is one of {get_args(CacheConfig)}, not {config!r}")
        runtime = self._launcher.runtime
        runtime.require_open()
        for device, function in enumerate(self._functions):
            with runtime.engine.bound(device):
                function.set_cache_config(config)
        self._cache_config = config

    def __repr__(self) -> str:
        types = ", ".join(parameter.spelling for parameter in self._functions[0].parameters)
        return f"<Kernel {self.name}({types})>"


class Module:
    """Kernels that share globals. `module[name]` is a `Kernel`, and iterating gives the names."""

    __slots__ = ("__weakref__", "_kernels", "_loaded", "_runtime")

    def __init__(self, runtime: Runtime, load: Callable[[Backend, int], Library]) -> None:
        self._runtime = runtime
        self._loaded = loaded = _Loaded(runtime, load)
        self._kernels: dict[str, Kernel] = {}
        for name in loaded.libraries[0].functions:
            functions = [library.functions[name] for library in loaded.libraries]
            uses = [globals.uses[name] for globals in loaded.globals]
            launcher = Launcher(runtime, name, functions, uses, loaded)
            self._kernels[name] = Kernel(launcher, functions)

    def __getitem__(self, name: str) -> Kernel:
        if refusal := self._loaded.libraries[0].refusals.get(name):
            raise CompileError(refusal)
        if name not in self._kernels:
            raise KeyError(f"the module has no kernel {name!r}; it has {sorted(self._kernels)}")
        return self._kernels[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._kernels)

    def symbol(self, name: str, dtype: DType, *, mutable: bool | None = None) -> Array:
        """Return a global of the current device as a 1-D array.

        Kernels read a constant global, and read and write any other that they can reach.
        `mutable=False` declares that none writes it, and `True` that any of them may.
        """
        runtime, loaded = self._runtime, self._loaded
        runtime.require_usable()
        if not isinstance(name, str):
            raise TypeError(f"a global's name is a string, not {type(name).__name__}")
        state, element = runtime.scope.state, checked_dtype(dtype)
        with runtime.engine.bound(state.number):
            address, size = loaded.libraries[state.number].symbol(name)
        if size % element.itemsize:
            raise ValueError(f"{name} is {size} bytes, which is no whole number of {element}s")
        tracker, gained = loaded.globals[state.number].declare(name, (address, size), mutable)
        if gained is not None:
            self._catch_up(gained)
        shape = (size // element.itemsize,)
        return Array(state, View(address, shape, None, element, state.number, tracker, loaded))

    def __repr__(self) -> str:
        return f"<Module with {', '.join(self._kernels)}>"

    def _catch_up(self, access: Access) -> None:
        """Graphs, and launches that are already submitted, use a global in a new way as well."""
        runtime, loaded = self._runtime, self._loaded
        runtime.symbols += 1
        tasks = [(task, task._payload) for task in runtime.engine.unfinished()]
        users = [task for task, payload in tasks if payload and _has(payload.kept(), loaded)]
        runtime.engine.fence(access, users)


def _has(kept: object, loaded: _Loaded) -> bool:
    if isinstance(kept, list | tuple):
        return any(_has(item, loaded) for item in kept)
    return kept is loaded


async def compile_module(
    runtime: Runtime, source: Any, names: Any, options: Any, link: Any
) -> Module:
    if not isinstance(source, str | os.PathLike):
        raise TypeError(f"source is CUDA C++ text or a Path, not {type(source).__name__}")
    program = Program(
        _input(source),
        tuple(dict.fromkeys(_several("names", names, str))),
        _several("options", options, str),
        tuple(map(_input, _several("link", link, (str, os.PathLike, bytes)))),
    )
    build = partial(Module, runtime, lambda backend, device: backend.compile(device, program))
    return await runtime.run_chore("compile", build)


async def load_module(runtime: Runtime, image: Any) -> Module:
    if not isinstance(image, str | os.PathLike | bytes | bytearray | memoryview):
        raise TypeError(f"an image is bytes, PTX text or a Path, not {type(image).__name__}")
    given = _input(image.encode() if isinstance(image, str) else image)

    def build() -> Module:
        data = given.read_bytes() if isinstance(given, Path) else given
        return Module(runtime, lambda backend, device: backend.load(device, data))

    return await runtime.run_chore("load_module", build)


def _input(given: Any) -> Any:
    if isinstance(given, os.PathLike):
        return Path(os.fsdecode(given))
    return given if isinstance(given, str) else bytes(given)


def _several(what: str, given: Any, kinds: Any) -> tuple[Any, ...]:
    """Return a sequence's items, or a single item alone."""
    items = (
        (given,) if isinstance(given, kinds) or not isinstance(given, Iterable) else tuple(given)
    )
    for item in items:
        if not isinstance(item, kinds):
            raise TypeError(f"{what} cannot hold {type(item).__name__}")
    return items
