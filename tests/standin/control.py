"""The handle by which a test steers a stand-in. Any thread may use it."""

from __future__ import annotations

import ctypes
import math
import sys
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

MODES = ("async", "unkind", "instant", "timed")
# In the order of `Kind` in core.h, from 1.
_KINDS = (
    "context", "stream", "event", "device_memory", "host_memory", "module", "graph", "graph_exec",
)  # fmt: skip
_EVERY_STREAM = -1
_NOT_READY = 600


class Control:
    #: For `hold`: the legacy default stream.
    LEGACY = 1

    def __init__(self, vendor: str, path: Path, library: ctypes.CDLL) -> None:
        self.vendor = vendor
        self.path = path
        self._c = library
        library.standin_set.argtypes = [ctypes.c_char_p, ctypes.c_double]
        library.standin_get.restype = ctypes.c_double
        library.standin_drain.argtypes = [ctypes.c_double]
        library.standin_hold.argtypes = [ctypes.c_ssize_t, ctypes.c_int, ctypes.c_bool]
        library.standin_fail_call.argtypes = [ctypes.c_long, ctypes.c_int, ctypes.c_char_p]
        library.standin_report.restype = ctypes.c_void_p
        library.standin_free.argtypes = [ctypes.c_void_p]

    def reset(self, mode: str = "async", seed: int = 0, **settings: float) -> None:
        """Lift holds, clear the fault, the breaches and the counts, and restore the settings.

        Work that has not ended a second later is abandoned.
        """
        self.destroy_lent_streams()
        self._c.standin_reset()
        self.set(mode=mode, seed=seed, **settings)

    def destroy_lent_streams(self) -> None:
        """Give back the streams that streamsched keeps for good, so that they are no leak."""
        module = sys.modules.get(f"streamsched._backends.{self.vendor}.driver")
        if module is None or not module.load_driver.cache_info().currsize:
            return
        driver = module.load_driver()
        for (index, _), handles in driver.lent_streams.items():
            while handles:
                driver.calls.stream_destroy(handles.pop())
                if self.vendor == "cuda":
                    driver.api.cuDevicePrimaryCtxRelease(index)

    def set(self, **settings: Any) -> None:
        """Change settings. A new mode first waits for the devices to be idle."""
        for key, value in settings.items():
            number = MODES.index(value) if key == "mode" else value
            status = self._c.standin_set(key.encode(), number)
            if status == _NOT_READY:
                raise TimeoutError("the mode cannot change while work is held")
            if status:
                raise ValueError(f"the stand-in cannot set {key} to {value!r}")

    def get(self, key: str) -> float:
        value: float = self._c.standin_get(key.encode())
        if math.isnan(value):
            raise KeyError(key)
        return value

    def is_threaded(self) -> bool:
        """Whether work runs on the streams' threads, and not inside the call that submits it."""
        return MODES[int(self.get("mode"))] in ("async", "unkind")

    def time_kernel(self, name: str, seconds: float = 0, *, argument: int | None = None) -> None:
        """In timed mode, give a kernel a duration, or take nanoseconds from an argument."""
        if argument is None:
            self.set(**{f"kernel_seconds:{name}": seconds})
        else:
            self.set(**{f"kernel_argument:{name}": argument})

    def skip(self, seconds: float) -> None:
        """Move the stand-in's clock forward, so that timed work ends with no wait."""
        self._c.standin_skip(ctypes.c_double(seconds))

    # Order

    def hold(self, stream: Any = None, device: int = 0) -> None:
        """Let nothing more start on a stream, on `LEGACY` of `device`, or by default on any.

        Holding every stream covers those that are made later too.
        """
        if not self.is_threaded():
            raise RuntimeError("only the async and unkind modes can hold a stream")
        self._hold(stream, device, True)

    def release(self, stream: Any = None, device: int = 0) -> None:
        self._hold(stream, device, False)

    def _hold(self, stream: Any, device: int, held: bool) -> None:
        if self._c.standin_hold(_EVERY_STREAM if stream is None else int(stream), device, held):
            raise ValueError(f"{stream!r} is no stream of the {self.vendor} stand-in")

    @contextmanager
    def held(self, stream: Any = None, device: int = 0) -> Iterator[None]:
        self.hold(stream, device)
        try:
            yield
        finally:
            self.release(stream, device)

    def drain(self, timeout: float = 30) -> None:
        """Block until what is now queued has ended, or has been dropped by a fault."""
        if self._c.standin_drain(timeout) == _NOT_READY:
            raise TimeoutError(f"{self.queued()} commands are unfinished after {timeout} s")

    def queued(self) -> int:
        """Count the launches, copies, fills and graph launches that have not ended."""
        return int(self.get("queued"))

    # Failures

    def fault(self, code: int = 700) -> None:
        """Drop all queued work, and answer with this error until `reset`."""
        self._c.standin_fault(code)

    def fail_call(self, n: int = 1, *, name: str = "", code: int = 999) -> None:
        """Make the n-th call from now fail, once, counting from 1 and only `name` if given.

        A call that gives something back (a free, a destroy, a release, a pop) still does so.
        """
        self._c.standin_fail_call(n, code, name.encode())

    def failed_call(self) -> str | None:
        """Return the name of the call that `fail_call` struck, if it has."""
        return self._report("failed") or None

    def breaches(self) -> list[str]:
        """Return the broken rules, each as `kind: call: detail`."""
        return self._report("breaches").split("\f")[:-1]

    def take_breaches(self) -> list[str]:
        """Return the broken rules, and forget them."""
        return self._report("take_breaches").split("\f")[:-1]

    def check(self) -> None:
        """Raise `AssertionError` if a rule was broken since the last check."""
        if breaches := self.take_breaches():
            raise AssertionError("driver rules were broken:\n" + "\n".join(dict.fromkeys(breaches)))

    # Observations

    def counts(self, thread: int | None = None) -> Counter[str]:
        """Count calls by name, without `_v2`. `thread` is a `threading.get_native_id()`."""
        counts: Counter[str] = Counter()
        for line in self._report("counts").splitlines():
            name, caller, count = line.split()
            if thread in (None, int(caller)):
                counts[name] += int(count)
        return counts

    def calls(self, thread: int | None = None) -> list[str]:
        """List the first 262,144 calls in order, as `fail_call` numbers them."""
        entries = (line.split() for line in self._report("log").splitlines())
        return [name for name, caller in entries if thread in (None, int(caller))]

    def clear_counts(self) -> None:
        """Start `counts` and `calls` afresh."""
        self._c.standin_clear_counts()

    def live(self) -> dict[str, int]:
        """Count, by kind, the handles made since `reset` and not given back. Empty if none."""
        counts = {kind: int(self.get(f"live:{n}")) for n, kind in enumerate(_KINDS, 1)}
        return {kind: count for kind, count in counts.items() if count}

    def touched(self) -> list[int]:
        """List the devices that have had a retain, a new handle or any work since `reset`."""
        return [device for device in (0, 1) if self.get(f"touched:{device}")]

    def current_device(self) -> int | None:
        """Return the device that is current on this thread."""
        device = int(self.get("current"))
        return device if device >= 0 else 0 if self.vendor == "hip" else None

    def last_error(self) -> int:
        """Return what `hipPeekAtLastError` would on this thread."""
        return int(self.get("last_error"))

    def _report(self, which: str) -> str:
        text = self._c.standin_report(which.encode())
        try:
            return ctypes.string_at(text).decode(errors="replace")
        finally:
            self._c.standin_free(text)
