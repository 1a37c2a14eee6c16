"""The Python half of loading a module: reads the image, and gives its kernels their twins."""

from __future__ import annotations

import atexit
import ctypes
import traceback
from ctypes import c_char_p, c_int, c_size_t, c_uint, c_void_p

from streamsched._compile.mangling import demangle

from . import images
from .control import Control
from .sources import recall, recall_triton
from .twins import Twins

_HOOK = ctypes.CFUNCTYPE(c_int, c_void_p, c_void_p)
_UNKNOWN = 999


class Loader:
    """The driver calls it on any thread, but never twice at once for one module."""

    def __init__(self, control: Control, library: ctypes.CDLL) -> None:
        self._control = control
        self._c = library
        self._twins: dict[int, Twins] = {}
        self._hook = _HOOK(self._answer)
        library.standin_add_function.argtypes = [
            c_void_p, c_char_p, c_char_p, c_void_p, c_char_p,
            c_uint, c_void_p, c_void_p, c_uint, c_uint, c_uint, c_uint, c_void_p,
        ]  # fmt: skip
        library.standin_add_global.argtypes = [c_void_p, c_char_p, c_void_p, c_size_t]

    def attach(self) -> None:
        self._c.standin_set_hook(self._hook)
        # A module may be unloaded when there is no interpreter left to call. Stream threads may
        # be inside twins then too, so the loader is never freed.
        atexit.register(self._c.standin_set_hook, None)
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(self))

    def _answer(self, module: int, image: int | None) -> int:
        try:
            if image is None:
                self._twins.pop(module).close()
            else:
                self._load(module, images.image_at(image))
        except images.BadImage as error:
            return error.status
        except BaseException:
            traceback.print_exc()
            return _UNKNOWN
        return 0

    def _load(self, module: int, data: bytes) -> None:
        vendor, arch = self._control.vendor, int(self._control.get("arch"))
        image = images.parse(data)
        images.check_target(image, vendor, arch, int(self._control.get("driver_version")))
        if (compiled := recall_triton(data)) is None:
            twins = self._twins[module] = Twins(data if image.kind == "ptx" else recall(data))
        else:
            from .triton_twin import TritonTwin

            twins = self._twins[module] = TritonTwin(*compiled)
        for kernel in image.kernels:
            array = c_uint * len(kernel.parameters)
            offsets = array(*(offset for offset, _ in kernel.parameters))
            sizes = array(*(size for _, size in kernel.parameters))
            entry, why_not = twins.entry(kernel)
            self._c.standin_add_function(
                module, kernel.symbol.encode(), demangle(kernel.symbol).encode(),
                entry, why_not.encode(), len(sizes), offsets, sizes,
                kernel.registers, kernel.static_shared, kernel.max_threads, kernel.stack,
                (c_uint * 3)(*kernel.cluster),
            )  # fmt: skip
        for symbol, size in image.globals.items():
            if size:
                self._c.standin_add_global(
                    module, symbol.encode(), twins.variable(symbol, size), size
                )
