"""Random programs on mirrors, which fail and are withdrawn, equal serial NumPy."""

import contextlib
import itertools
import random
import threading

import numpy as np
import pytest

import streamsched as ss
from streamsched._engine import RegionSet, Tracker
from streamsched._memory import host_view
from streamsched._mirrors.boxes import common, without

from .effects import Effect, Planned
from .memory import INT, Buffer, Part, _length, _slice, noise
from .model import PLANNED_BITS, Entry, judge

pytestmark = [pytest.mark.anyio, pytest.mark.one_loop]

SHAPE = (16, 64)
NBYTES = 16 * 64 * INT.itemsize


class Program:
    """Two host arrays, with two mirrors of the first. Tasks may name the host arrays too.

    Its failures touch nothing, so the host has to end up with every successful task's writes.
    """

    RULES = (
        ("launch", 12), ("copy", 5), ("fill", 4), ("download", 3), ("on_host", 1), ("allocate", 1),
        ("hold", 2), ("fail", 1), ("cancel", 3), ("flush", 1), ("drop", 0.5), ("replay", 1),
    )  # fmt: skip

    def __init__(self, lab, rng):
        self.lab, self.sched, self.rng = lab, lab.sched, rng
        self.entries, self.gates, self.bits = [], [], list(PLANNED_BITS)
        self.judged = 0

    async def run(self, steps):
        rng = self.rng
        pinned = await self.sched.pinned(NBYTES, "u1")
        pinned[:] = noise(rng, NBYTES)
        self.buffers = [Buffer(one, one) for one in (pinned, noise(rng, NBYTES))]
        self.mirrors = [(one, self._mirror(one)) for one in (*self.buffers, self.buffers[0])]
        names, weights = zip(*self.RULES, strict=True)
        try:
            for name in rng.choices(names, weights, k=steps):
                with self.sched.on(rng.choice(self.sched.devices)):
                    await getattr(self, name)()
            await self.flush()
        finally:
            self._open_gates()

    async def launch(self):
        self._submit(self._launch())

    async def copy(self):
        rng = self.rng
        shape = [_length(rng, size) for size in (6, 64)]
        (dst, to), (src, of) = self._slices(shape, shape)
        if rng.random() < 0.2:
            of = src.real()
        elif rng.random() < 0.2:
            to = dst.real()

        def apply():
            dst.data[...] = src.data.copy()

        self._submit(Effect(lambda: self.sched.copy(to, of), apply, [src], [dst]))

    async def fill(self):
        ((dst, to),), value = self._slices(self._shape()), self.rng.randrange(1, 100)

        def apply():
            dst.data[...] = value

        self._submit(Effect(lambda: self.sched.fill(to, 0x01010101 * value), apply, (), [dst]))

    async def download(self):
        ((src, of),) = self._slices(self._shape())
        self._submit(Effect(lambda: self.sched.to_host(of), lambda: src.data.tobytes(), [src]))

    async def on_host(self):
        ((part, _),) = self._slices(self._shape())

        def invert(array):
            array ^= 0xFF if array.dtype == "u1" else -1

        def submit():
            return self.sched.run_on_host(invert, part.real())

        self._submit(Effect(submit, lambda: invert(part.data), [part], [part]))

    async def allocate(self):
        """An array takes its room from the mirrors."""
        with contextlib.suppress(ss.OutOfMemoryError):
            self.sched.zeros(NBYTES // 2, "u1")

    async def hold(self):
        self.gates.append(threading.Event())
        self._idle(self.gates[-1].wait, 0)

    async def fail(self):
        def work():
            raise Planned(bit)

        self._idle(work, bit := self.bits.pop())

    async def cancel(self):
        for entry in self.rng.choices(self.entries[-6:], k=1) if self.entries else ():
            entry.withdrawn |= entry.task.cancel()

    async def drop(self):
        place = self.rng.randrange(len(self.mirrors))
        buffer = self.mirrors[place][0]
        self.mirrors[place] = buffer, self._mirror(buffer)

    async def replay(self):
        """Its tasks are submitted one by one, so a graph of one is easy to model."""
        effect = self._launch(self.rng.choice(self.mirrors))
        with self.sched.capture() as graph:
            effect.submit()
        await self._settle()
        self._submit(effect._replace(submit=lambda: self.sched.replay(graph)))

    async def flush(self):
        await self._settle()
        for buffer, mirror in self.mirrors:
            await mirror.flush()
            assert np.array_equal(buffer.real, buffer.data), "wrong bytes on the host"

    async def _settle(self):
        self._open_gates()
        for entry in self.entries[self.judged :]:
            await entry.observe()
            spoils = [
                one.of(one.buffer.causes) for one in entry.reads if one.buffer.causes is not None
            ]
            if any(one.any() for one in spoils):  # The blame may go to an earlier failure there.
                entry.threats = -1
            judge(entry)
        self.judged = len(self.entries)

    def _launch(self, only=None):
        """Kernels take whole rows, or one tile that they share if they overlap."""
        rng = self.rng
        shape = rng.choice(((1, 64), (2, 64), (4, 16), (2, 32)))
        chosen = []
        for buffer, mirror in self._pick(2, only):
            starts = [n * rng.randrange(size // n) for n, size in zip(shape, SHAPE, strict=True)]
            key = tuple(slice(at, at + n) for at, n in zip(starts, shape, strict=True))
            chosen.append((Part(buffer, INT, SHAPE, key), mirror[key]))
        (dst, to), (src, of) = chosen
        overwrites = rng.random() < 0.3

        def submit():
            if not overwrites:
                return self.lab.mix(to, of, of)
            assign = self.lab.module["assign"]
            return self.sched.launch(assign, ss.overwrite(to), of, to.size, grid=2, block=64)

        def apply():
            a, b = [one.buffer.data.view("u4").reshape(SHAPE)[one.key] for one in (dst, src)]
            a[...] = b if overwrites else 3 * a + 12 * b + 1

        return Effect(submit, apply, [src] if overwrites else [src, dst], [dst])

    def _idle(self, work, raises):
        (dst, to), (src, of) = self._slices(self._shape(), self._shape())
        blind = raises and self.rng.random() < 0.5

        def submit():
            target = ss.overwrite(to) if blind else to
            return self.sched.run_on_host(lambda *_: work() and None, target, ss.read(of))

        self._submit(Effect(submit, lambda: None, [src] if blind else [src, dst], [dst], raises))

    def _submit(self, effect):
        try:
            with self.sched.priority(self.rng.choice(("low", "normal", "high"))):
                self.entries.append(Entry(effect, effect.submit()))
        except ValueError as error:
            assert "the same elements" in str(error)
        except ss.OutOfMemoryError:
            assert self.sched._runtime.states[0].allocator.limit

    def _shape(self):
        return [_length(self.rng, size) for size in (4, 64)]

    def _pick(self, count, only=None):
        return [only] * count if only else self.rng.choices(self.mirrors, k=count)

    def _slices(self, *shapes):
        found = []
        for shape, (buffer, mirror) in zip(shapes, self._pick(len(shapes)), strict=True):
            key = tuple(_slice(self.rng, *pair) for pair in zip(shape, SHAPE, strict=True))
            found.append((Part(buffer, INT, SHAPE, key), mirror[key]))
        return found

    def _mirror(self, buffer):
        return self.sched.mirror(buffer.real.view(INT).reshape(SHAPE))

    def _open_gates(self):
        for gate in self.gates:
            gate.set()


async def run(rig, seeds, **options):
    async with rig.open(**options) as lab:
        for seed in seeds:
            try:
                await Program(lab, random.Random(seed)).run(40)
            except Exception as error:
                error.add_note(f"In the program with seed {seed}.")
                raise


async def test_random_programs_on_mirrors_that_do_not_fit_equal_serial_numpy(rig):
    await run(rig, range(6), memory_limit=NBYTES)


async def test_so_do_those_on_two_devices(rig):
    await run(rig, range(10, 14), devices=2)


@pytest.mark.on("sim", "cuda")
async def test_so_do_those_with_checks_and_no_peer_access(rig):
    rig.deny_peer_access()
    await run(rig, range(20, 24), devices=2, check=True, memory_limit=2 * NBYTES)


def test_a_region_set_finds_what_a_search_of_every_box_does():
    rng, whole = random.Random(0), host_view(np.empty((100, 100), INT), Tracker())

    class Thing:
        def __init__(self):
            starts = rng.randrange(60), rng.randrange(60)
            self.box = tuple((at, at + rng.choice((1, 2, 3, 8, 40))) for at in starts)
            self.place = whole.index(tuple(itertools.starmap(slice, self.box))).access()

    def cells(box):
        return set(itertools.product(*itertools.starmap(range, box)))

    index, things = RegionSet(), [Thing() for _ in range(400)]
    for thing in things:
        index.add(thing, thing.place)
    while things:
        probe, hole = Thing(), things[-1].box
        found = {one for one in things if common(one.box, probe.box)}
        assert set(index.overlapping(probe.place)) == found
        assert index.has(probe.place) == bool(found)
        left = [cell for rest in without([probe.box], hole) for cell in cells(rest)]
        assert sorted(left) == sorted(cells(probe.box) - cells(hole))
        index.discard(things.pop())
    assert not index
