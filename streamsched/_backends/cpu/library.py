"""An image from `build`, loaded into this process."""

from __future__ import annotations

import _ctypes
import ctypes
import math
import re
import struct
from collections.abc import Iterable

from ..._compile import Parameter, read_signature
from ..._errors import CompileError, DeviceLostError
from ..commands import Launch
from ..native import Kernel
from ..program import CacheConfig, Dim3, Function, Global, Library
from . import abi
from .host import cores
from .loader import load_runtime, open_library, unpack

_PROBE = re.compile(rb"_Z17streamsched_probeILi(\d+)E[^\0]*")
_MAX_STATIC_SHARED = 48 * 1024
# In a cooperative grid each block takes a host thread, and each of its threads a stack.
_RESIDENT_BLOCKS, _RESIDENT_THREADS = 256, 128 * 1024

_pack_extent = struct.Struct("3I").pack


class HostFunction(Function):
    """A kernel built for the host. Immutable."""

    cooperative = True

    def __init__(self, kernel: abi.Kernel, signature: str) -> None:
        self.name = kernel.name.decode()
        self.parameters: tuple[Parameter, ...] = read_signature(signature, self.name)
        self.registers = 0
        self.reach = frozenset(kernel.globals.decode().split())
        self.static_shared_memory = kernel.static_shared_bytes
        self.max_threads_per_block = kernel.max_threads
        #: Whether it might wait in a loop for something else to change memory.
        self.may_wait = bool(kernel.may_wait)
        #: Its row in the table of its library.
        self.description = kernel
        #: The address of its C entry point, `streamsched_kernel.launch` in abi.h.
        self.entry: int = kernel.launch
        self.native = Kernel(self.entry, self.name, self.parameters)
        self._launch = abi.LaunchFunction(kernel.launch)
        if self.static_shared_memory > _MAX_STATIC_SHARED:
            raise CompileError(
                f"{self.name} has {self.static_shared_memory} bytes of static __shared__ memory, "
                f"and the limit is {_MAX_STATIC_SHARED}; use extern __shared__ for more"
            )

    def resident_blocks(self, block: Dim3, shared_memory: int, cluster: Dim3 | None) -> int:
        return max(cores(), min(_RESIDENT_BLOCKS, _RESIDENT_THREADS // math.prod(block)))

    def set_cache_config(self, config: CacheConfig) -> None:
        """Accept the hint. A CPU's caches are not divided."""

    def run(self, command: Launch, control: abi.Control) -> None:
        """Run a grid to its end, without the GIL. A fault raises `DeviceLostError`."""
        control.cooperative = command.cooperative
        fault = self._launch(
            _pack_extent(*command.grid),
            _pack_extent(*command.block),
            command.shared_memory,
            command.parameters,
            ctypes.addressof(control),
        )
        if fault:
            cause = control.message.decode(errors="replace")
            raise DeviceLostError(f"the kernel {self.name} faulted: {cause}")


class HostLibrary(Library):
    """One load of an image. Any thread may read it; `unload` is the last call."""

    def __init__(self, image: bytes) -> None:
        load_runtime()
        self._handles: list[int] = []
        self._copies: list[ctypes.Array[ctypes.c_char]] = []
        self._globals: dict[str, Global] = {}
        found: dict[int, HostFunction] = {}
        try:
            for library in unpack(image):
                found |= self._load(library)
        except CompileError:
            self.unload()
            raise
        functions = [found[index] for index in sorted(found)]
        self.functions: dict[str, HostFunction] = {each.name: each for each in functions}
        rows = (abi.Kernel * len(functions))(*(each.description for each in functions))
        self._module = abi.Module(len(rows), rows)
        #: The address of a `streamsched_module`, as in abi.h, with the kernels of every library.
        self.address = ctypes.addressof(self._module)
        #: Each global's address and size.
        self.symbols = {name: each.place for name, each in self._globals.items() if each.place}
        unlisted = sorted(_reach(functions) - set(self.symbols))
        self.globals = [*self._globals.values(), *(Global(name, None, False) for name in unlisted)]

    def _load(self, code: bytes) -> dict[int, HostFunction]:
        """Load one library, and return its kernels by their place among those asked for."""
        library = open_library(code)
        self._handles.append(library._handle)
        library.streamsched_describe.restype = ctypes.c_void_p
        module = abi.Module.from_address(library.streamsched_describe())
        signatures = {int(m[1]): m[0].decode(errors="replace") for m in _PROBE.finditer(code)}
        functions = {
            index: HostFunction(kernel, signatures.get(index, ""))
            for index, kernel in enumerate(module.kernels[: module.kernel_count])
            if kernel.name
        }
        # Every library has every global. The copy that counts is the one whose kernels use it.
        reached, address = _reach(functions.values()), module.symbols
        while address:
            symbol = abi.Symbol.from_address(address)
            name, address = symbol.name.decode(), symbol.next
            if name in reached or name not in self._globals:
                place = self._writable(symbol), symbol.size
                self._globals[name] = Global(name, place, bool(symbol.constant))
        return functions

    def _writable(self, symbol: abi.Symbol) -> int:
        if symbol.writable:
            return int(symbol.address)
        # A const global lies in read-only pages, where an upload would crash the process.
        copy = ctypes.create_string_buffer(ctypes.string_at(symbol.address, symbol.size))
        self._copies.append(copy)
        return ctypes.addressof(copy)

    def symbol(self, name: str) -> tuple[int, int]:
        try:
            return self.symbols[name.removeprefix("::")]
        except KeyError:
            known = ", ".join(sorted(self.symbols)) or "none"
            raise ValueError(
                f"the module has no global {name!r}; its globals are: {known}"
            ) from None

    def unload(self) -> None:
        while self._handles:
            _ctypes.dlclose(self._handles.pop())


def _reach(functions: Iterable[HostFunction]) -> set[str]:
    return {name for function in functions for name in function.reach or ()}


def refuse_image(device: object) -> CompileError:
    return CompileError(
        f"{device} cannot run PTX, a cubin or an AMD code object; "
        "pass the CUDA C++ source to compile_module instead"
    )
