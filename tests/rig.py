"""One way to open a scheduler and to hold its work, on every back end."""

import contextlib
import gc
import time

import anyio
import numpy as np
import pytest

import streamsched as ss
from streamsched.testing import Simulator
from tests import kernels, opencl, standin, webgpu

#: `cuda` and `hip` are the real back ends over stand-in drivers.
BACKENDS = ("cpu", "sim", "cuda", "hip", "opencl", "webgpu")

#: What a test can say that it `needs`.
CAPABILITIES = {
    "independent_streams": "a held task delays only what depends on it",
    "cuda_source": "it compiles any CUDA C++",
    "dlpack": "its arrays can be exported, and others wrapped",
    "lends_streams": "`run_on_stream`",
    "host_arguments": "its kernels reach host memory",
    "raw_pointers": "its kernels can write out of bounds",
    "two_devices": "the rig has two",
}
_LACKS = {
    "sim": {"independent_streams"},  # A gate holds the whole simulator.
    "opencl": {"cuda_source", "dlpack", "host_arguments", "two_devices"},
    "webgpu": set(CAPABILITIES) - {"two_devices"},
}

FUNCTION_CALLS = (
    "run_on_host",
    pytest.param("run_on_stream", marks=pytest.mark.needs("lends_streams")),
)


def lacks(backend):
    is_alone = ":" in backend and "," not in backend
    return _LACKS.get(backend.partition(":")[0], set()) | ({"two_devices"} if is_alone else set())


class Rig:
    """A back end, fresh for one test. A name with a colon, such as `cuda:0`, is real hardware."""

    def __init__(self, name, seed=0, mode="unkind"):
        self.name = name
        #: The stand-in's control, and the simulator, on those back ends.
        self.driver = self.sim = None
        #: Set by a test after which handles are rightly left.
        self.leaks = False
        #: For compiling the shared kernels.
        self.options = ()
        if name == "sim":
            self.sim = Simulator(seed, devices=2)
            self.devices = list(self.sim.devices)
        elif name == "opencl":
            self.devices = [opencl.device()]
        elif name.startswith("webgpu"):
            self.devices = webgpu.devices(name)
        elif ":" in name:
            self.devices = name.split(",")
            if not standin.rehearsed():
                self.options = ("-DGATE_SECONDS=5",)  # Minutes on a GPU are few.
        else:
            self.devices = [f"{name}:0", f"{name}:1"]
            if name != "cpu":
                self.driver = standin.install(name)
                self.driver.reset(mode, seed)

    @contextlib.asynccontextmanager
    async def open(self, devices=1, **options):
        """Open a scheduler with the shared kernels. Every gate is opened before it closes."""
        async with ss.Scheduler(self.devices[:devices], **options) as sched:
            lab = await self.equip(sched)
            try:
                yield lab
            finally:
                lab.open_gates()

    async def equip(self, sched):
        module = await sched.compile_module(kernels.SOURCE, kernels.NAMES, options=self.options)
        flags = await sched.pinned(64, "int32")
        flags[:] = 0
        return Lab(self, sched, module, flags)

    def deny_peer_access(self):
        if self.driver is not None:
            self.driver.set(peer_access=False)
        elif self.sim is not None:
            self.sim._platform.peer_access = False
        else:
            pytest.skip("these devices' peer access cannot be turned off")

    def finish(self):
        """Fail if a driver's rule was broken, or a handle was not given back."""
        if self.driver is None:
            return
        self.driver.check()
        self.driver.destroy_lent_streams()
        if not self.leaks:
            # The last export is freed on a thread of its own, with nothing to wait on.
            deadline = time.monotonic() + 10
            while self.driver.live() and time.monotonic() < deadline:
                time.sleep(0.002)
                if self.driver.live():
                    gc.collect()
            assert not self.driver.live(), f"not given back: {self.driver.live()}"


class Lab:
    """An open scheduler, with the kernels of `tests.kernels` as methods."""

    def __init__(self, rig, sched, module, flags):
        self.rig = rig
        self.sched = sched
        self.module = module
        self._flags = flags
        self._gates = []

    def launch(self, kernel, first, *args, **options):
        """Run a kernel over the elements of its first array."""
        grid = -(-first.size // 64)
        return self.sched.launch(
            self.module[kernel], first, *args, first.size, grid=grid, block=64, **options
        )

    def add(self, x, value, **options):
        return self.launch("add", x, value, **options)

    def assign(self, dst, src, **options):
        return self.launch("assign", dst, src, **options)

    def mix(self, dst, a, b, **options):
        return self.launch("mix", dst, a, b, **options)

    async def ints(self, values=0, shape=4):
        """Return a device array that no unfinished task uses."""
        array = self.sched.empty(shape, "int32")
        await self.sched.copy(array, np.broadcast_to(np.int32(values), array.shape).copy())
        return array

    async def values(self, array):
        return (await self.sched.to_host(array)).tolist()

    def gate(self):
        """Return a shut gate. On the simulator it holds the whole device."""
        self._gates.append(Gate(self, self._flags[len(self._gates) :][:1]))
        return self._gates[-1]

    def open_gates(self):
        open_all(self._gates)


class Gate:
    def __init__(self, lab, flag):
        self._lab = lab
        self._flag = flag
        self._holds = contextlib.ExitStack()

    def hold(self, array, **options):
        """Launch a task that adds 1 to `array[0]`, but not before the gate opens."""
        lab = self._lab
        if lab.rig.sim is not None and not self._flag[0]:
            self._holds.enter_context(lab.rig.sim.hold())
        return lab.sched.launch(
            lab.module["gate"], self._flag.ctypes.data, array, grid=1, block=1, **options
        )

    def open(self):
        expired = self._flag[0] < 0
        self._flag[0] = 1
        self._holds.close()
        assert not expired, "a gate gave up at its deadline: something waited for held work"


def open_all(gates):
    with contextlib.ExitStack() as stack:  # One that has expired must not keep the rest shut.
        for gate in reversed(gates):
            stack.callback(gate.open)


async def until(condition):
    """Wait for something that no task stands for, such as a clean-up on another thread."""
    with anyio.fail_after(30):
        while not condition():
            await anyio.sleep(0.002)
