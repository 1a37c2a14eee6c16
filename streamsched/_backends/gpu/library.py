"""Loaded modules and their kernels."""

from __future__ import annotations

import ctypes
import math
from abc import abstractmethod
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from ..._compile import Entry, Image, Parameter, by_name, demangle
from ..._errors import CompileError, Error
from ..native import Kernel
from ..program import CacheConfig, Dim3, Function, Global, Library
from .driver import NOT_FOUND, Call, Driver, rollback

if TYPE_CHECKING:
    from .backend import GpuBackend

# The statuses that blame the image and not the device, and what to do about each.
_BAD_IMAGE = {
    200: "rebuild it with a toolkit that is no newer than the driver",
    209: "build it for this device's architecture",
    218: "rebuild it from source",
    221: "install the driver's JIT compiler, or load a cubin",
    222: "update the driver, or load a cubin",
    300: "rebuild it from source",
    302: "link it with the code that it calls",
    303: "rebuild it from source",
    500: "link it with the code that it calls",
}


class Frame:
    """A buffer for a graph node's arguments, and the `void*[]` that points into it."""

    __slots__ = ("_table", "pointers", "values")

    def __init__(self, driver: Driver, parameters: tuple[Parameter, ...]) -> None:
        size = max((parameter.offset + parameter.size for parameter in parameters), default=0)
        buffer = ctypes.create_string_buffer(size + 1)
        start = ctypes.addressof(buffer)
        addresses = [start + parameter.offset for parameter in parameters]
        self._table = (ctypes.c_void_p * (len(addresses) + 1))(*addresses)
        #: Assigning to it refuses arguments of the wrong total size.
        self.values = memoryview(buffer).cast("B")[:size]
        self.pointers = driver.pointer_array(ctypes.addressof(self._table))


class GpuFunction(Function):
    def __init__(
        self, library: GpuLibrary, name: str, handle: Any, parameters: tuple[Parameter, ...]
    ) -> None:
        self.name = name
        self.handle = handle
        self.parameters = parameters
        self.native = Kernel(int(handle), name, parameters)
        self._library = library
        self._resident: dict[tuple[Dim3, int, Dim3 | None], int] = {}
        driver = library.driver
        self.max_threads_per_block, self.static_shared_memory, self.registers = (
            int(driver.call(driver.calls.function_get_attribute, attribute, handle))
            for attribute in library.attributes()
        )

    def set_cache_config(self, config: CacheConfig) -> None:
        self._library.set_cache_config(self, config)
        self._resident.clear()

    def resident_blocks(self, block: Dim3, shared_memory: int, cluster: Dim3 | None) -> int:
        shape = block, shared_memory, cluster
        if (count := self._resident.get(shape)) is None:
            count = self._resident[shape] = self._library.resident_blocks(self, *shape)
        return count


class GpuLibrary(Library):
    """A module with everything in it looked up at once, since a first lookup may wait.

    Nothing in it changes after that, so any thread may use it.
    """

    def __init__(
        self,
        backend: GpuBackend,
        device: int,
        image: Image,
        entries: Mapping[str, Entry] | None = None,
    ) -> None:
        """Load `entries`, or else every kernel in the image."""
        self.driver = backend.driver
        self.device = backend.devices[device]
        self._backend = backend
        self._position = device
        # HIP may go on reading the image for as long as the module lives.
        self._image = image
        self.hides_globals = image.opaque
        with backend.lull(lambda: True), rollback() as undo, self._active():
            self._module = self._load(image)
            undo.append(self.unload)
            self.functions = self._find_functions(entries)
            self.globals = [
                Global(symbol, self._locate(symbol), symbol in image.constants)
                for symbol in image.globals
            ]
        places = {one.symbol: one.place for one in self.globals if one.place}
        self._places = {name: places[symbol] for name, symbol in by_name(places).items()}

    @abstractmethod
    def _load(self, image: Image) -> Any:
        """Return the module's handle."""

    @abstractmethod
    def _untyped_entries(self) -> list[Entry]:
        """Return every kernel in the module."""

    @abstractmethod
    def attributes(self) -> tuple[Any, Any, Any]:
        """Return the driver's keys for a kernel's largest block, shared memory and registers."""

    @abstractmethod
    def _prepare(self, function: GpuFunction) -> None:
        """Ready a kernel for any launch, and note the sorts of launch that it can have."""

    def resident_blocks(
        self, function: GpuFunction, block: Dim3, shared_memory: int, cluster: Dim3 | None
    ) -> int:
        ask, threads = self.driver.calls.occupancy, math.prod(block)
        with self._active():
            each = int(self.driver.call(ask, function.handle, threads, shared_memory))
        return each * self.device.limits.multiprocessors

    def set_cache_config(self, function: GpuFunction, config: CacheConfig) -> None:
        return

    @contextmanager
    def _active(self) -> Iterator[None]:
        with self._backend.bound(self._position), self.driver.relaxed():
            yield

    def _load_error(self, status: Any, call: Call, log: str = "") -> Error:
        error = self.driver.error(status, call)
        if status not in _BAD_IMAGE:
            return error
        where = f"{self.device} ({self.device.arch})"
        text = f"cannot load the image on {where}: {error}; {_BAD_IMAGE[status]}\n{log}"
        return CompileError(text.rstrip())

    def _find_functions(self, entries: Mapping[str, Entry] | None) -> dict[str, GpuFunction]:
        if entries is None:
            found = {entry.symbol: entry for entry in self._untyped_entries()}
            entries = {name: found[symbol] for name, symbol in by_name(found).items()}
        loaded: dict[str, GpuFunction] = {}
        for name, (symbol, parameters) in entries.items():
            if symbol not in loaded:
                loaded[symbol] = GpuFunction(self, name, self._function_handle(symbol), parameters)
                loaded[symbol].reach = self._image.reach.get(symbol)
                self._prepare(loaded[symbol])
        return {name: loaded[entry.symbol] for name, entry in entries.items()}

    def _function_handle(self, symbol: str) -> Any:
        # Under lazy loading, this is the call that loads the kernel.
        get = self.driver.calls.module_get_function
        status, handle = get(self._module, symbol.encode())
        if status:
            raise self._load_error(status, get)
        return handle

    def _locate(self, symbol: str) -> tuple[int, int] | None:
        get = self.driver.calls.module_get_global
        place = self.driver.attempt((NOT_FOUND,), get, self._module, symbol.encode())
        return None if place is None else (int(place[0]), int(place[1]))

    def symbol(self, name: str) -> tuple[int, int]:
        place = self._places.get(name)
        if place is None and self._image.opaque and name.isidentifier():
            with self._active():
                place = self._locate(name)
        if place is None:
            known = ", ".join(sorted({demangle(name) for name in self._places}))
            raise ValueError(
                f"the module has no global named {name!r}; "
                + (f"it has {known}" if known else "declare one __device__ or __constant__")
            )
        return place

    def unload(self) -> None:
        with self._backend.bound_to_release(self._position), self.driver.relaxed():
            self.driver.call(self.driver.calls.module_unload, self._module)
