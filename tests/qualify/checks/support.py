"""What the checks share: another process on the same device, and the bare driver."""

import contextlib
import ctypes
import os
import subprocess

from streamsched._backends import resolve
from tests import kernels, standin
from tests.qualify import ROOT
from tests.raw import Raw


def python(*arguments, device, status=0):
    """Run Python with `device` as its default, and return what it printed."""
    done = subprocess.run(
        [*standin.python(), *map(str, arguments)],
        cwd=ROOT, env=os.environ | {"STREAMSCHED_DEVICE": device}, capture_output=True, text=True,
    )  # fmt: skip
    assert done.returncode == status, done.stdout + done.stderr
    return done.stdout


class Driver(Raw):
    """The driver of the devices named, with some streams and the shared kernels."""

    def __init__(self, names, streams=3):
        devices = resolve(names.split(","))
        first = devices[0]
        library = standin.SONAMES[first.backend]
        super().__init__(first.backend, library, first.arch, [one.index for one in devices])
        self._options = () if standin.rehearsed() else ("-DGATE_SECONDS=10",)
        self.gate, self.add, self.assign = (
            self.kernel(kernels.SOURCE, name, *self._options) for name in ("gate", "add", "assign")
        )
        self.scratch = self.memory(4096)
        self._flags, self._gates = self.pinned(4096), 0
        self.streams = [self.stream() for _ in range(streams)]

    def do(self, name, *arguments):
        status = self.call(name, *arguments)
        assert status == 0, f"{name} returned {status}"

    def tick(self, stream):
        """Enqueue a kernel that does nothing."""
        assert self.launch(stream, self.add, self.scratch, 0, 0) == 0

    def drain(self, stream):
        self.do("stream_sync", stream)

    def graph(self, stream, enqueue):
        """Return an executable graph of what a function puts on the stream."""
        template = ctypes.c_void_p()
        self.do("begin_capture", stream, 2)  # Relaxed.
        enqueue()
        self.do("end_capture", stream, ctypes.byref(template))
        return self.make("instantiate", template, 0)

    @contextlib.contextmanager
    def held(self, stream):
        """Stall a stream, with a kernel that runs until the block ends."""
        self._gates += 1
        flag = ctypes.c_int.from_address(self._flags + 4 * (self._gates % 1024))
        flag.value = 0
        assert self.launch(stream, self.gate, ctypes.addressof(flag), self.scratch + 2048) == 0
        try:
            yield
        finally:
            expired, flag.value = flag.value < 0, 1
        assert not expired, "a gate gave up at its deadline: something waited for held work"
