"""PTX, built for the host and loaded into this process."""

from __future__ import annotations

import _ctypes
import ctypes
import math
import mmap
import struct
from collections.abc import Mapping

from ..._compile import (
    Entry,
    Image,
    NvrtcForHost,
    Program,
    by_name,
    demangle,
    is_binary,
    read_cuda_image,
    untyped,
)
from ..._errors import CompileError, DeviceLostError, OutOfMemoryError
from ..._ptx import Module, lay_out, read_module
from ..commands import Launch
from ..native import Kernel
from ..program import CacheConfig, Dim3, Function, Global, Library, Span
from . import abi
from .build import build
from .host import cores
from .loader import load_runtime, open_library
from .translate import Description
from .variables import Variables

# In a cooperative grid each block takes a host thread.
_RESIDENT_BLOCKS, _RESIDENT_THREADS = 256, 128 * 1024

#: A kernel may outlive every other reference to its globals, as at exit.
_loaded: set[HostLibrary] = set()
_pack_extent = struct.Struct("3I").pack


class HostFunction(Function):
    """A kernel built for the host. Immutable."""

    cooperative = True
    registers = 0

    def __init__(
        self, name: str, entry: Entry, described: Description, library: ctypes.CDLL
    ) -> None:
        self.name, self.parameters = name, entry.parameters
        self.static_shared_memory = described.static_shared
        self.max_threads_per_block = described.max_threads
        #: Whether it might wait in a loop for something else to change memory.
        self.may_wait = described.spins
        self._launch = abi.Entry((described.entry, library))
        #: The address of its `streamsched_entry`, as in abi.h.
        self.entry = ctypes.cast(self._launch, ctypes.c_void_p).value or 0
        self.native = Kernel(self.entry, name, self.parameters)

    def resident_blocks(self, block: Dim3, shared_memory: int, cluster: Dim3 | None) -> int:
        return max(cores(), min(_RESIDENT_BLOCKS, _RESIDENT_THREADS // math.prod(block)))

    def set_cache_config(self, config: CacheConfig) -> None:
        """Accept the hint. A CPU's caches are not divided."""

    def run(self, command: Launch, control: abi.Control) -> None:
        """Run a grid to its end, without the GIL. A fault raises `DeviceLostError`."""
        control.cooperative = command.cooperative
        control.inspection = command.inspection and command.inspection.address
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


def read_host_image(given: Program | bytes) -> tuple[Image, Mapping[str, Entry] | None]:
    """Return what `HostLibrary` takes, for source or for an image."""
    if isinstance(given, Program):
        return NvrtcForHost().compile(given)
    if is_binary(given):
        raise CompileError(
            "the CPU device cannot run a cubin, a fatbin or an AMD code object; "
            "pass PTX, or pass the CUDA C++ source to compile_module"
        )
    return read_cuda_image(given), None


class HostLibrary(Library):
    """One load of an image. Any thread may read it; `unload` is the last call."""

    def __init__(
        self, image: Image, entries: Mapping[str, Entry] | None, checked: bool = False
    ) -> None:
        """Load `entries`, or else every kernel that can run. Only if `checked` do they heed
        inspections.
        """
        text = image.data.decode().rstrip("\0")
        module = read_module(text)
        wanted = entries if entries is not None else _untyped(module, image)
        built = build(
            text, module, list(dict.fromkeys(one.symbol for one in wanted.values())), checked
        )
        if built.refusals and (entries is not None or not built.kernels):
            raise CompileError("\n".join(built.refusals.values()))
        self._place(Variables(module))
        load_runtime()
        library = open_library(built.library)
        self._handle: int | None = library._handle
        _loaded.add(self)
        ctypes.c_void_p.in_dll(library, "streamsched_globals").value = self._base
        self.functions: dict[str, HostFunction] = {}
        self.refusals = {}
        for name, entry in wanted.items():
            if entry.symbol in built.refusals:
                self.refusals[name] = built.refusals[entry.symbol]
                continue
            self.functions[name] = function = HostFunction(
                name, entry, built.kernels[entry.symbol], library
            )
            function.reach, function.statics = image.reach.get(entry.symbol), self._statics
        self.globals = [
            Global(symbol, self.places[symbol], symbol in image.constants)
            for symbol in image.globals
        ]
        self._symbols = by_name(image.globals)

    def _place(self, variables: Variables) -> None:
        try:
            self._memory = mmap.mmap(-1, variables.size + 1, mmap.MAP_PRIVATE)
        except (OSError, OverflowError):
            raise OutOfMemoryError(
                f"no room for the module's {variables.size:,} bytes of globals"
            ) from None
        self._base = base = ctypes.addressof(ctypes.c_char.from_buffer(self._memory))
        for offset, data in variables.contents(base):
            self._memory[offset : offset + len(data)] = data
        #: Each variable's address and size, by its symbol.
        self.places = {
            one.name: (base + variables.offsets[one.name], one.size) for one in variables.listed
        }
        self._statics = [
            Span(start, start + size, f"the global {demangle(one.name)}", one.space == "global")
            for one, (start, size) in zip(variables.listed, self.places.values(), strict=True)
        ]

    def symbol(self, name: str) -> tuple[int, int]:
        if (symbol := self._symbols.get(name.removeprefix("::"))) is None:
            known = ", ".join(sorted(set(map(demangle, self._symbols)))) or "none"
            raise ValueError(f"the module has no global {name!r}; its globals are: {known}")
        return self.places[symbol]

    def unload(self) -> None:
        if self._handle is not None:
            _ctypes.dlclose(self._handle)
            self._handle = None
            _loaded.remove(self)


def _untyped(module: Module, image: Image) -> dict[str, Entry]:
    entries = {}
    for name, symbol in by_name(image.kernels).items():
        parameters = module.functions[symbol].parameters
        offsets = lay_out(parameters)[0]
        entries[name] = untyped(symbol, ((offsets[one.name], one.size) for one in parameters))
    return entries
