"""A library from `build`, loaded into this process."""

from __future__ import annotations

import _ctypes
import ctypes
import re
import struct

from ..._errors import CompileError, DeviceLostError
from ..commands import Launch
from ..native import Kernel
from ..program import CacheConfig, Function, Global, Library, Parameter
from ..signature import decode
from . import abi
from .loader import load_runtime, open_image

_PROBE = re.compile(rb"_Z17streamsched_probeILi(\d+)E[^\0]*")
_MAX_STATIC_SHARED = 48 * 1024

_pack_extent = struct.Struct("3I").pack


class HostFunction(Function):
    """A kernel built for the host. Immutable."""

    def __init__(self, kernel: abi.Kernel, signature: str) -> None:
        self.name = kernel.name.decode()
        self.parameters: tuple[Parameter, ...] = decode(signature, self.name)
        self.registers = 0
        self.reach = frozenset(kernel.globals.decode().split())
        self.static_shared_memory = kernel.static_shared_bytes
        self.max_threads_per_block = kernel.max_threads
        #: Whether it might wait in a loop for something else to change memory.
        self.may_wait = bool(kernel.may_wait)
        #: The address of its C entry point, `streamsched_kernel.launch` in abi.h.
        self.entry: int = kernel.launch
        self.native = Kernel(self.entry, self.name, self.parameters)
        self._launch = abi.LaunchFunction(kernel.launch)
        if self.static_shared_memory > _MAX_STATIC_SHARED:
            raise CompileError(
                f"{self.name} has {self.static_shared_memory} bytes of static __shared__ memory, "
                f"and the limit is {_MAX_STATIC_SHARED}; use extern __shared__ for more"
            )

    def set_cache_config(self, config: CacheConfig) -> None:
        """Accept the hint. A CPU's caches are not divided."""

    def run(self, command: Launch, control: abi.Control) -> None:
        """Run a grid to its end, without the GIL. A fault raises `DeviceLostError`."""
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
    """One load of a library. Any thread may read it; `unload` is the last call."""

    def __init__(self, image: bytes) -> None:
        load_runtime()
        library = open_image(image)
        self._handle: int | None = library._handle
        library.streamsched_describe.restype = ctypes.c_void_p
        #: The address of its `streamsched_module`, as in abi.h.
        self.address: int = library.streamsched_describe()
        module = abi.Module.from_address(self.address)
        signatures = {int(m[1]): m[0].decode(errors="replace") for m in _PROBE.finditer(image)}
        #: Each global's address and size.
        self.symbols: dict[str, tuple[int, int]] = {}
        self._copies: list[ctypes.Array[ctypes.c_char]] = []
        self.functions: dict[str, HostFunction] = {}
        try:
            for index in range(module.kernel_count):
                function = HostFunction(module.kernels[index], signatures.get(index, ""))
                self.functions[function.name] = function
        except CompileError:
            self.unload()
            raise
        address = module.symbols
        listed = []
        while address:
            symbol = abi.Symbol.from_address(address)
            name, place = symbol.name.decode(), (self._writable(symbol), symbol.size)
            self.symbols[name] = place
            listed.append(Global(name, place, bool(symbol.constant)))
            address = symbol.next
        reached = {name for function in self.functions.values() for name in function.reach or ()}
        unlisted = sorted(reached - set(self.symbols))
        self.globals = [*listed, *(Global(name, None, False) for name in unlisted)]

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
        handle, self._handle = self._handle, None
        if handle is not None:
            _ctypes.dlclose(handle)


def refuse_image(device: object) -> CompileError:
    return CompileError(
        f"{device} cannot run PTX, a cubin or an AMD code object; "
        "pass the CUDA C++ source to compile_module instead"
    )
