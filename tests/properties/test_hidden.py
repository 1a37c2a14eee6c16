"""Random programs that reach memory by every indirect route, and every dtype, equal NumPy."""

import random

import anyio
import ml_dtypes
import numpy as np
import pytest

import streamsched as ss
from tests.indirect import Consumer, Kernels, pair
from tests.rig import Gate

pytestmark = [pytest.mark.anyio, pytest.mark.one_loop]


class Hidden:
    """Each operation makes its target three times itself plus its source."""

    def __init__(self, lab, kernels, consumer, rng):
        self.lab, self.sched, self.kernels = lab, lab.sched, kernels
        self.consumer, self.rng = consumer, rng
        self.gates, self.lagging = [], []

    async def run(self, pinned, flags, steps):
        sched, rng = self.sched, self.rng
        self.flags, self.pinned = flags, pinned
        flags[:], pinned[:] = 0, 1
        self.kept = self.kernels.stateful.symbol("kept", "uint32")
        sched.fill(self.kept, 0)
        self.arrays = [sched.to_device(np.full(4, n, "int32")) for n in range(4)]
        self.model = {n: np.full(4, n, "uint32") for n in range(4)}
        self.model |= {"kept": np.zeros(4, "uint32"), "pinned": np.ones(4, "uint32")}
        self.seen = self.consumer and await self.consumer.lab.ints(0, (steps, 4))
        rules = [self.submit] * 8 + [self.hold, self.replace, self.replay, self.on_host]
        try:
            for _ in range(steps):
                rng.choice(rules + [self.export] * 2 * bool(self.consumer))()
        finally:
            for gate in self.gates:
                gate.open()
        reals = dict(enumerate(self.arrays)) | {"kept": self.kept}
        for name, array in reals.items():
            assert (await sched.to_host(array)).tobytes() == self.model[name].tobytes(), name
        await sched.join()
        assert pinned.tobytes() == self.model["pinned"].tobytes()
        if self.consumer:
            await self.consumer.lab.sched.join()
            rows = await self.consumer.lab.sched.to_host(self.seen[: len(self.lagging)])
            assert rows.tobytes() == b"".join(self.lagging)

    def launch(self):
        """Submit or capture one kernel, and return its target and its source."""
        k, (to, source) = self.kernels, self.rng.sample(range(4), 2)
        x, y = self.arrays[to], self.arrays[source]
        call, *names = self.rng.choice(
            [
                (lambda: k.gather(x, [None, y], 2), to, source),
                (lambda: k.scatter([x], y, 1), to, source),
                (lambda: k.by_struct(pair(x.address, y.address)), to, source),
                (lambda: k.by_number(x.address, y.address, uses=[x, ss.read(y)]), to, source),
                (lambda: k.keep(y), "kept", source),
                (lambda: k.recall(x), to, "kept"),
                (lambda: k.gather(self.pinned, [y], 1), "pinned", source),
                (lambda: k.scatter([x], self.pinned, 1), to, "pinned"),
            ]
        )
        call()
        return names

    def apply(self, to, source):
        self.model[to] = 3 * self.model[to] + self.model[source]

    def submit(self):
        self.apply(*self.launch())

    def replay(self):
        with self.sched.capture() as graph:
            launches = [self.launch() for _ in range(3)]
        for _ in range(self.rng.randint(1, 2)):
            self.sched.replay(graph)
            for names in launches:
                self.apply(*names)

    def on_host(self):
        def double(batch):
            batch["rows"][0] *= 2

        self.sched.run_on_host(double, {"rows": [self.pinned]})
        self.model["pinned"] = self.model["pinned"] * 2

    def hold(self):
        if len(self.gates) < len(self.flags):
            lab = self.consumer.lab if self.consumer and self.rng.random() < 0.5 else self.lab
            self.gates.append(gate := Gate(lab, self.flags[len(self.gates) :][:1]))
            if lab is self.lab:
                gate.hold(self.arrays[place := self.rng.randrange(4)])
                self.model[place] = self.model[place] + np.uint32([1, 0, 0, 0])
            else:
                self.consumer.hold(gate)

    def replace(self, place=None):
        place = self.rng.randrange(4) if place is None else place
        self.arrays[place] = None
        self.arrays[place] = self.sched.empty(4, "int32")
        self.sched.fill(self.arrays[place], value := self.rng.randrange(1000))
        self.model[place] = np.full(4, value, "uint32")

    def export(self):
        """The consumer reads an array whenever it gets to it, and both sides let go at once."""
        place = self.rng.randrange(4)
        try:
            export, address = self.consumer.take(self.arrays[place])
        except BufferError:  # Its writer is still on the host.
            return
        self.consumer.mix(self.seen[len(self.lagging)].address, address)
        self.lagging.append(self.model[place].tobytes())
        del export
        self.replace(place)


async def run_hidden(rig, seeds, check=False):
    async with rig.open(check=check) as lab, rig.open() as other:
        kernels = await Kernels.compile(lab.sched)
        consumer = None if rig.name in ("cpu", "sim") else await Consumer.of(other)
        pinned, flags = [await lab.sched.pinned(size, "int32") for size in (4, 3)]
        for seed in seeds:
            try:
                with anyio.fail_after(120):
                    await Hidden(lab, kernels, consumer, random.Random(seed)).run(pinned, flags, 40)
            except Exception as error:
                error.add_note(f"In the program with seed {seed}.")
                raise


@pytest.mark.needs("cuda_source")
@pytest.mark.parametrize("check", [False, True])
async def test_indirect_accesses_and_lagging_consumers_equal_serial_numpy(rig, check):
    await run_hidden(rig, range(20, 25) if check else range(20), check)


EXTRA = [
    one for one in vars(ml_dtypes).values() if isinstance(one, type) and issubclass(one, np.generic)
]
DTYPES = [
    *"?bBhHiIlLqQefdgFDG", ">i4", ">f8", "M8[ns]", "m8[D]", "S5", "U3", "V7", *EXTRA,
    [("a", "u1"), ("b", "f8")], np.dtype([("a", "u1"), ("b", "f4", 3)], align=True),
]  # fmt: skip


async def test_every_dtype_survives_every_kind_of_copy_and_fill(sched):
    rng = np.random.default_rng(0)
    for dtype in map(np.dtype, DTYPES):
        bits = f"V{dtype.itemsize}"
        host = np.frombuffer(bytearray(rng.bytes(24 * dtype.itemsize)), dtype).reshape(4, 6)
        x, y = sched.to_device(host), sched.zeros((4, 6), dtype)
        sched.copy(y[::-1, 1::2], x[:, :3])
        sched.copy(y[:2, ::2], host[2:, 3:])
        one = (
            np.ones((), dtype) if dtype.kind not in "V" or dtype.isbuiltin == 2 else host[0, 0, ...]
        )
        sched.fill(y[3, ::2], one[()])
        expected, source = np.zeros((4, 6), bits), host.view(bits)
        expected[::-1, 1::2], expected[:2, ::2] = source[:, :3], source[2:, 3:]
        result = await sched.to_host(y)
        assert result.dtype == dtype
        assert result[3, 2] == one or dtype.names
        expected[3, ::2] = result.view(bits)[3, 2]
        assert result.tobytes() == expected.tobytes(), dtype
