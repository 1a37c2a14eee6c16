"""What runs in place of an image's kernels: their PTX, on the CPU device's runtime."""

from __future__ import annotations

import ctypes
from collections.abc import Iterator, Sequence

from streamsched._backends.cpu import HostLibrary, read_host_image
from streamsched._compile import Program, demangle
from streamsched._compile.signature import PROBE
from streamsched._errors import Error

from .images import Kernel
from .sources import Unit

_KEPT = (
    "-D", "-U", "-I", "-include", "--pre-include", "--include-path", "--define-macro", "-std",
    "--std", "--fmad", "--use_fast_math", "-default-device",
)  # fmt: skip


class Twins:
    """One load's kernels and globals. If they cannot be built, only running one is an error."""

    def __init__(self, given: bytes | Sequence[Unit]) -> None:
        """It is given PTX, or else the sources of machine code."""
        self._library: HostLibrary | None = None
        self._spare: list[ctypes.Array[ctypes.c_char]] = []
        self._why_not = "its image was not compiled while a stand-in was watching"
        try:
            if given:
                image, _ = read_host_image(given if isinstance(given, bytes) else _program(given))
                self._library = HostLibrary(image, None)
        except (Error, ValueError) as error:
            self._why_not = f"it does not build for the host: {error}"

    def entry(self, kernel: Kernel) -> tuple[int | None, str]:
        """Return the twin's entry point, or why there is none."""
        if self._library is None:
            return None, self._why_not
        # HIP mangles its vector types another way.
        functions = self._library.functions
        twin = functions.get(kernel.symbol) or functions.get(demangle(kernel.symbol))
        if twin is None:
            return None, self._library.refusals.get(kernel.symbol, "the PTX has no such kernel")
        layout = [(one.offset, one.size) for one in twin.parameters]
        if layout != kernel.parameters:
            return None, f"its parameters lie at {kernel.parameters}, and its twin's at {layout}"
        return twin.entry, ""

    def variable(self, symbol: str, size: int) -> int:
        """Return the address of a global, or of zeros in place of one that no twin uses."""
        places = self._library.places if self._library else {}
        named = (place for name, place in places.items() if demangle(name) == demangle(symbol))
        place = places.get(symbol) or next(named, None)
        if place and place[1] == size:
            return place[0]
        self._spare.append(ctypes.create_string_buffer(size))
        return ctypes.addressof(self._spare[-1])

    def close(self) -> None:
        if self._library:
            self._library.unload()


def _program(units: Sequence[Unit]) -> Program:
    # The GPU back ends' preludes end with the probe.
    main, *linked = (unit.text.rpartition(PROBE)[2] for unit in units)
    names = [name for name in units[0].names.values() if "streamsched_probe" not in name]
    return Program(main, tuple(names), tuple(_host_options(units[0].options)), tuple(linked))


def _host_options(options: Sequence[str]) -> Iterator[str]:
    remaining = iter(options)
    for option in remaining:
        if option in ("-D", "-U", "-I", "-include"):
            option += next(remaining, "")
        elif option == "-Xclang":
            next(remaining, None)
        if option.startswith(_KEPT):
            yield option
