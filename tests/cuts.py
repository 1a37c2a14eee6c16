"""Takes a call out of a back end, for controls that must then go wrong."""

import copy
import ctypes

from streamsched._backends.cpu.backend import CpuBackend
from streamsched._backends.native import CallbackDriver
from streamsched._backends.simulator.backend import SimulatorBackend

_SUCCEED = ctypes.CFUNCTYPE(ctypes.c_int)(lambda: 0)


def cut_entry_point(monkeypatch, vendor, role):
    """Have a GPU's entry point do nothing, for schedulers that are open too."""
    module = __import__(f"streamsched._backends.{vendor}.driver", fromlist=["load_driver"])
    address = ctypes.cast(_SUCCEED, ctypes.c_void_p).value
    monkeypatch.setitem(module.load_driver().table, role, address)


def cut_waits(monkeypatch, backend):
    """`backend` is a name such as `sim` or `cuda:0`."""
    kind = backend.partition(":")[0]
    if kind == "sim":
        monkeypatch.setattr(SimulatorBackend, "wait", lambda *_: None)
    elif kind == "cpu":
        whole = CpuBackend.__init__

        def without_waits(self, devices):
            whole(self, devices)
            twin = copy.copy(self)
            twin.wait = lambda *_: None
            self.native = CallbackDriver(twin)

        monkeypatch.setattr(CpuBackend, "__init__", without_waits)
    else:
        cut_entry_point(monkeypatch, kind, "stream_wait_event")
