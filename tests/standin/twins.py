"""Host builds of an image's kernels, made from its source by the CPU back end's compiler."""

from __future__ import annotations

import ctypes
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

from streamsched._backends.cpu import HostLibrary, abi, build
from streamsched._backends.cpu.options import parse_options
from streamsched._compile import Program
from streamsched._compile.mangling import demangle
from streamsched._compile.signature import PROBE
from streamsched._errors import CompileError, Error

from .images import Kernel
from .sources import Unit


class Twins:
    """One load's kernels and globals. If they cannot be built, only running one is an error."""

    def __init__(self, units: Sequence[Unit], kernels: Sequence[Kernel], wavefront: int) -> None:
        self._library: HostLibrary | None = None
        self._names: dict[str, str] = {}  # by symbol
        self._spare: list[ctypes.Array[ctypes.c_char]] = []
        self._why_not = "its image was not compiled while a stand-in was watching"
        if units:
            self._build(units, kernels, wavefront)

    def _build(self, units: Sequence[Unit], kernels: Sequence[Kernel], wavefront: int) -> None:
        main, *linked = units
        symbols = [kernel.symbol for kernel in kernels if "streamsched_probe" not in kernel.symbol]
        asked = {symbol: main.names[symbol] for symbol in symbols if symbol in main.names}
        every = {symbol: demangle(symbol) for symbol in symbols}
        uses = Counter(every.values())
        every = {symbol: name for symbol, name in every.items() if uses[name] == 1} | asked
        options = tuple(_host_options(main.options))
        # Unless told otherwise, the HIP back end's prelude splits a wavefront into two warps.
        native = PROBE not in main.text or "STREAMSCHED_NATIVE_WAVEFRONT" in "".join(options)
        self._why_not = "no C++ expression names it"
        # A kernel that nobody asked for may have no name that the host's compiler accepts.
        for names in (every, asked) if asked and asked != every else (every,):
            link = tuple(map(_users_text, linked))
            program = Program(_users_text(main), tuple(names.values()), options, link)
            try:
                self._library = HostLibrary(build(program, warp_size=wavefront if native else 32))
            except (Error, ValueError) as error:
                self._why_not = f"it does not build for the host: {error}"
            else:
                self._names = names
                return

    def entry(self, kernel: Kernel) -> tuple[int | None, str]:
        """Return the twin's entry point, or why there is none."""
        if self._library is None or kernel.symbol not in self._names:
            return None, self._why_not
        index = list(self._names).index(kernel.symbol)
        twin = abi.Module.from_address(self._library.address).kernels[index]
        count = twin.parameter_count
        layout = list(
            zip(twin.parameter_offsets[:count], twin.parameter_sizes[:count], strict=True)
        )
        if layout != kernel.parameters:
            return None, f"its parameters lie at {kernel.parameters}, and its twin's at {layout}"
        return twin.launch, ""

    def variable(self, symbol: str, size: int) -> int:
        """Return the address of a global, or of zeros in place of one that no twin uses."""
        place = self._library.symbols.get(demangle(symbol)) if self._library else None
        if place and place[1] == size:
            return place[0]
        self._spare.append(ctypes.create_string_buffer(size))
        return ctypes.addressof(self._spare[-1])

    def close(self) -> None:
        if self._library:
            self._library.unload()


def _users_text(unit: Unit) -> str:
    """Leave out the GPU back ends' preludes, which end with the probe."""
    return unit.text.rpartition(PROBE)[2]


def _host_options(options: Sequence[str]) -> Iterator[str]:
    remaining = iter(options)
    for option in remaining:
        if option in ("-D", "-U", "-I", "-include"):
            option += next(remaining, "")
        elif option == "-Xclang":
            next(remaining, None)
        folder = Path(option.removeprefix("-I"))
        if (folder / "cuda.h").exists() or (folder / "cuda" / "std").exists():
            continue  # the host has its own versions of the toolkit's headers
        try:
            parse_options([option])
        except CompileError:
            continue
        yield option
