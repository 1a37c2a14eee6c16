"""Compiled modules and their kernels."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, get_args

from numpy.typing import DTypeLike

from .._backends.base import Backend
from .._backends.program import CacheConfig, Function, Library, Program
from .._plan.region import Region
from .._plan.tracker import READ, UPDATE, Access, Tracker
from .._run.views import View
from .array import Array, checked_dtype
from .context import Context
from .launcher import Launcher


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

    def __init__(self, context: Context, load: Callable[[Backend, int], Library]) -> None:
        backend = context.runtime.backend
        releases = context.runtime.own(self)
        self.libraries: list[Library] = []
        for site in context.sites:
            with backend.bound(site.number):
                self.libraries.append(load(backend, site.number))
                releases.append(partial(_unload, backend, site.number, self.libraries[-1]))
        #: For each device, how the kernels use the globals that have been asked for.
        self.globals: list[list[Access]] = [[] for _ in context.sites]


def _unload(backend: Backend, device: int, library: Library) -> None:
    with backend.bound_to_release(device):
        library.unload()


class Kernel:
    """A function that `Scheduler.launch` can run on any of the scheduler's devices."""

    __slots__ = ("__weakref__", "_cache_config", "_functions", "_launcher")

    def __init__(self, launcher: Launcher, functions: list[Function]) -> None:
        self._launcher = launcher
        self._functions = functions
        self._cache_config: CacheConfig = "none"

    @property
    def name(self) -> str:
        return self._launcher.name

    @property
    def attributes(self) -> KernelAttributes:
        """Its figures on the current device."""
        function = self._functions[self._launcher.context.scope.site.number]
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
        context = self._launcher.context
        context.require_open()
        for device, function in enumerate(self._functions):
            with context.runtime.backend.bound(device):
                function.set_cache_config(config)
        self._cache_config = config

    def __repr__(self) -> str:
        types = ", ".join(parameter.spelling for parameter in self._functions[0].parameters)
        return f"<Kernel {self.name}({types})>"


class Module:
    """Kernels that share globals. `module[name]` is a `Kernel`, and iterating gives the names."""

    __slots__ = ("__weakref__", "_context", "_kernels", "_loaded")

    def __init__(self, context: Context, load: Callable[[Backend, int], Library]) -> None:
        self._context = context
        self._loaded = loaded = _Loaded(context, load)
        self._kernels: dict[str, Kernel] = {}
        for name in loaded.libraries[0].functions:
            functions = [library.functions[name] for library in loaded.libraries]
            launcher = Launcher(context, name, functions, loaded.globals, loaded)
            self._kernels[name] = Kernel(launcher, functions)

    def __getitem__(self, name: str) -> Kernel:
        if name not in self._kernels:
            raise KeyError(f"the module has no kernel {name!r}; it has {sorted(self._kernels)}")
        return self._kernels[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._kernels)

    def symbol(self, name: str, dtype: DTypeLike, *, mutable: bool = False) -> Array:
        """Return a global of the current device as a 1-D array.

        The module's kernels then count as reading it, or with `mutable` as writing it too.
        """
        context, loaded = self._context, self._loaded
        context.require_usable()
        if not isinstance(name, str):
            raise TypeError(f"a global's name is a string, not {type(name).__name__}")
        site, element = context.scope.site, checked_dtype(dtype)
        with context.runtime.backend.bound(site.number):
            address, size = loaded.libraries[site.number].symbol(name)
        if size % element.itemsize:
            raise ValueError(f"{name} is {size} bytes, which is no whole number of {element}s")
        tracker = self._track(site.number, Region(address, size), mutable)
        shape = (size // element.itemsize,)
        return Array(site, View(address, shape, None, element, site.number, tracker, loaded), None)

    def __repr__(self) -> str:
        return f"<Module with {', '.join(self._kernels)}>"

    def _track(self, device: int, region: Region, mutable: bool) -> Tracker:
        uses = self._loaded.globals[device]
        known = next((use for use in uses if use.region.key == region.key), None)
        if known is not None and (known.mode == UPDATE or not mutable):
            return known.tracker
        tracker = Tracker(region) if known is None else known.tracker
        uses[:] = [use for use in uses if use is not known]
        uses.append(Access(tracker, tracker.whole, UPDATE if mutable else READ))
        engine = self._context.engine
        with engine.lock:
            # Launches already submitted use it as well.
            for node in engine.live:
                if any(launcher.module is self._loaded for launcher in launchers_of(node.keep)):
                    node.accesses += (tracker.impose(node, region),)
        return tracker


def launchers_of(keep: object) -> list[Launcher]:
    """Return the kernels of a launch or a replay, from what its node keeps alive."""
    return [keep] if isinstance(keep, Launcher) else getattr(keep, "_launchers", [])


async def compile_module(
    context: Context, source: Any, names: Any, options: Any, link: Any
) -> Module:
    if not isinstance(source, str | os.PathLike):
        raise TypeError(f"source is CUDA C++ text or a Path, not {type(source).__name__}")
    program = Program(
        _input(source),
        tuple(dict.fromkeys(_several("names", names, str))),
        _several("options", options, str),
        tuple(map(_input, _several("link", link, (str, os.PathLike, bytes)))),
    )
    build = partial(Module, context, lambda backend, device: backend.compile(device, program))
    return await context.run_chore("compile", build)


async def load_module(context: Context, image: Any) -> Module:
    if not isinstance(image, str | os.PathLike | bytes | bytearray | memoryview):
        raise TypeError(f"an image is bytes, PTX text or a Path, not {type(image).__name__}")
    given = _input(image.encode() if isinstance(image, str) else image)

    def build() -> Module:
        data = given.read_bytes() if isinstance(given, Path) else given
        return Module(context, lambda backend, device: backend.load(device, data))

    return await context.run_chore("load_module", build)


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
