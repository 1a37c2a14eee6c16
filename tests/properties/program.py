"""A random program, which runs on a scheduler and on the model. Each rule takes a `Random`."""

import threading
from concurrent.futures import ThreadPoolExecutor

import anyio
import numpy as np

import streamsched as ss
from tests.rig import Gate, open_all, until

from . import effects, parameters
from .effects import Effect
from .memory import INT, SMALL, Buffer, noise, operands
from .model import LOST, WITHDRAWN, Entry, judge, probes

_CAPTURABLE = (effects.launch, effects.launch, effects.copy, effects.copy, effects.fill)
_ANY = (*_CAPTURABLE, effects.copy, effects.to_host, effects.function)
_GATES = 3
_PRIORITIES = ("low", "normal", "normal", "high")

ARRAYS_A_DEVICE = 3


class Program:
    """Nothing in it fails. Between `start` and `finish` it has the scheduler to itself."""

    #: Rules by name, with their weights.
    RULES = (
        ("submit", 24), ("hold_device", 2), ("hold_host", 1), ("wait", 1), ("replace", 3),
        ("capture", 1), ("replay", 2), ("replay_with_values", 1), ("pipeline", 0.3),
        ("settle", 0.3), ("submit_from_threads", 0.7), ("block", 0.5),
    )  # fmt: skip

    def __init__(self, lab, nbytes=SMALL):
        self.lab = lab
        self.sched = lab.sched
        self.nbytes = nbytes
        self.buffers = []
        self.entries = []
        self.graphs = []
        self._judged = 0
        self._host_gates = []
        self._device_gates = []
        self._flags = None
        self._before = self.sched.statistics()

    async def run(self, rng, steps, ending="finish"):
        names, weights = zip(*self.RULES, strict=True)
        try:
            with anyio.fail_after(120):
                await self.start(rng)
                for name in rng.choices(names, weights, k=steps):
                    await getattr(self, name)(rng)
                await getattr(self, ending)(rng)
        finally:
            self.open_gates()

    async def start(self, rng):
        pinned = await self.sched.pinned(self.nbytes + 4 * _GATES, "u1")
        self._flags = pinned[self.nbytes :].view(INT)
        self._flags[:] = 0
        pinned[: self.nbytes] = noise(rng, self.nbytes)
        for real in (pinned[: self.nbytes], noise(rng, self.nbytes)):
            self.buffers.append(Buffer(real, real))
        for device in range(len(self.sched.devices)):
            for _ in range(ARRAYS_A_DEVICE):
                self.buffers.append(self._allocate(rng, device))

    async def finish(self, rng):
        """Compare all memory, then drop it."""
        await self.settle(rng)
        for buffer in self.buffers:
            if buffer.device is not None:
                for part in probes(buffer):
                    self._submit(effects.download(self.lab, part))
        await self.settle(rng)
        self.drop_all()
        for device in self.sched.devices:
            with self.sched.on(device):
                await until(lambda: not self.sched.memory_statistics().allocated)

    # Rules

    async def submit(self, rng):
        effect = rng.choice(_ANY)(rng, self.lab, self.buffers)
        streams = self.sched.streams if len(self.sched.devices) == 1 else ()
        with self.sched.on(rng.choice(streams) if streams and rng.random() < 0.1 else None):
            self._submit(effect, rng)

    async def hold_device(self, rng):
        """Stall a stream, so that any edge that is missing shows."""
        if len(self._device_gates) == _GATES:
            self.open_gates()
            return
        gate = Gate(self.lab, self._flags[len(self._device_gates) :][:1])
        self._device_gates.append(gate)
        (part,) = operands(rng, rng.choice([b for b in self.buffers if b.device is not None]))

        def apply():
            part.words[:1] += 1

        if part.words.size:
            self._submit(Effect(lambda: gate.hold(part.real()), apply, [part], [part]))

    async def hold_host(self, rng):
        """Keep a task running on the host, so that its dependents are not issued."""
        gate = threading.Event()

        def work():
            gate.wait()

        self._host_gates.append((len(self.entries), gate))
        self._submit(effects.idler(rng, self.lab, self.buffers, work), rng)

    async def wait(self, rng):
        """Await one task. No later one may hold it up."""
        place = rng.randrange(len(self.entries))
        self.open_gates(place)
        await self.entries[place].observe()

    async def submit_from_threads(self, rng):
        """Several threads race. Each task is noted in the order in which its call took effect."""
        made = [rng.choice(_ANY)(rng, self.lab, self.buffers) for _ in range(rng.randint(2, 6))]
        with ThreadPoolExecutor(3) as pool:
            tasks = list(pool.map(lambda effect: effect.submit(), made))
        for effect, task in sorted(zip(made, tasks, strict=True), key=lambda one: one[1]._number):
            self.entries.append(Entry(effect, task))

    async def block(self, rng):
        """Wait for one task on a thread with no loop."""
        place = rng.randrange(len(self.entries))
        self.open_gates(place)
        await anyio.to_thread.run_sync(ss.block, self.entries[place].observe(), 60)

    async def replace(self, rng):
        """Drop an array that tasks may be using, and make another, likely at its address."""
        place = rng.randrange(1, len(self.buffers))
        old = self.buffers.pop(place)
        old.real = None
        if old.device is None:
            real = noise(rng, self.nbytes)
            new = Buffer(real, real)
        else:
            try:
                new = self._allocate(rng, old.device)
            except ss.OutOfMemoryError:
                # Graphs and unfinished functions keep arrays alive, so it may not count as dropped.
                self.graphs.clear()
                await self.settle(rng)
                new = self._allocate(rng, old.device)
        self.buffers.insert(place, new)

    async def capture(self, rng):
        count = rng.randrange(6)
        captured = [rng.choice(_CAPTURABLE)(rng, self.lab, self.buffers) for _ in range(count)]
        tasks = []
        with self.sched.capture() as graph:
            for effect in captured:
                tasks.append(effect.submit(after=[one for one in tasks if rng.random() < 0.1]))
        self.graphs.append(effects.replay(self.lab, graph, captured))
        del self.graphs[:-2]

    async def replay(self, rng):
        if not self.graphs:
            await self.capture(rng)
        self._submit(rng.choice(self.graphs), rng)

    async def replay_with_values(self, rng):
        for effect in parameters.replays(rng, self.lab, self.buffers):
            self._submit(effect, rng)

    async def pipeline(self, rng):
        """Each step mixes its batch with the program's arrays. One buffer is refilled."""
        self.open_gates()
        batches = [noise(rng, self.nbytes) for _ in range(rng.randrange(4))]
        waiting, downloads = list(batches), []

        def refill():
            shared = np.empty(self.nbytes, "u1")
            for batch in batches:
                shared[:] = batch
                yield shared

        def step(array):
            own = Buffer(array, waiting.pop(0), 0)
            self.entries.append(Entry(Effect(None, lambda: None), None))
            for _ in range(2):
                self._submit(rng.choice(_CAPTURABLE)(rng, self.lab, [*self.buffers, own, own]))
            downloads.append(Entry(effects.download(self.lab, own.flat()), None))
            self.entries.append(downloads[-1])
            own.real = None
            return array

        source = rng.choice((batches, refill()))
        async with self.sched.pipeline(step, source, rng.randint(1, 3)) as results:
            outputs = [output async for output in results]
        for entry, output in zip(downloads, outputs, strict=True):
            entry.value = output

    async def settle(self, rng):
        self.open_gates()
        await self._join()
        await self.compare()

    # The comparison

    async def compare(self):
        """Every task has ended: check each, the statistics and the host's memory."""
        after = self.sched.statistics()
        for entry in self.entries[self._judged :]:
            await entry.observe()
            judge(entry)
        self._judged = len(self.entries)
        outcomes = [entry.outcome for entry in self.entries]
        done, withdrawn = outcomes.count(0), outcomes.count(WITHDRAWN)
        names = "submitted", "completed", "cancelled", "failed", "pending"
        counts = [getattr(after, name) - getattr(self._before, name) for name in names]
        assert counts == [len(outcomes), done, withdrawn, len(outcomes) - done - withdrawn, 0]
        for buffer in self.buffers:
            if buffer.device is None and LOST not in outcomes:
                assert np.array_equal(buffer.real, buffer.data), "wrong bytes on the host"

    def open_gates(self, last=None):
        """Open those on the devices, and those on the host up to some entry."""
        try:
            open_all(self._device_gates)
        finally:
            for place, gate in self._host_gates:
                if last is None or place <= last:
                    gate.set()

    def drop_all(self):
        for buffer in self.buffers:
            buffer.real = None
        self.graphs.clear()
        self._device_gates.clear()
        self._flags = None

    async def _join(self):
        await self.sched.join()

    def _submit(self, effect, rng=None):
        after = []
        if rng is not None and rng.random() < 0.15:
            after = [one for one in rng.choices(self.entries[-8:], k=2) if one.task is not None]
        with self.sched.priority("normal" if rng is None else rng.choice(_PRIORITIES)):
            task = effect.submit(after=[one.task for one in after]) if after else effect.submit()
        self.entries.append(Entry(effect, task, after))

    def _allocate(self, rng, device, source=None):
        """Make an array of zeros, or upload a host's. A group stands in for the hidden task."""
        sched = self.sched
        source = source or rng.choice(
            (None, self.buffers[0], Buffer(*[noise(rng, self.nbytes)] * 2))
        )
        buffer = Buffer(None, np.zeros(self.nbytes, "u1"), device)
        with sched.on(sched.devices[device]), sched.group() as group:
            if source is None or self._is_being_written(source):
                buffer.real = sched.zeros(self.nbytes, "u1")
                apply, reads = lambda: None, ()
            else:
                buffer.real = sched.to_device(source.real)
                apply, reads = lambda: np.copyto(buffer.data, source.data), [source.flat()]
        self.entries.append(Entry(Effect(None, apply, reads, [buffer.flat()]), group))
        return buffer

    def _is_being_written(self, buffer):
        return any(
            any(part.buffer is buffer for part in entry.writes) and not entry.task.done()
            for entry in self.entries[self._judged :]
        )
