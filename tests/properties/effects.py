"""Random tasks, each as a call to the scheduler and as the same thing in NumPy."""

import zlib
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

import streamsched as ss

from .memory import noise, operands, twins


class Planned(Exception):
    """A failure that a program asked for. Its argument is the bit that stands for it."""


class Effect(NamedTuple):
    #: Takes `after=`, and returns the task.
    submit: Callable
    #: Changes the model, and returns what the task should.
    apply: Callable
    reads: Sequence = ()
    writes: Sequence = ()
    #: The bit of the failure that it raises if it runs.
    raises: int = 0


def launch(rng, lab, buffers):
    first = rng.choice([one for one in buffers if one.device is not None])
    beside = [one for one in buffers if one.device == first.device]
    dst, a, b = operands(rng, first, rng.choice(beside), rng.choice(beside))
    value = rng.randrange(1, 1000)

    def add():
        dst.words[:] += value

    def assign():
        dst.words[:] = a.words

    def mix():
        dst.words[:] = 3 * dst.words + 5 * a.words + 7 * b.words + 1

    def submit_overwrite(**options):
        target = dst.real()
        return lab.sched.launch(
            lab.module["assign"], ss.overwrite(target), a.real(), target.size,
            grid=-(-target.size // 64), block=64, **options,
        )  # fmt: skip

    submit, apply, reads = rng.choice(
        [
            (lambda **options: lab.add(dst.real(), value, **options), add, [dst]),
            (lambda **options: lab.assign(dst.real(), a.real(), **options), assign, [dst, a]),
            (submit_overwrite, assign, [a]),
            (
                lambda **options: lab.mix(dst.real(), a.real(), b.real(), **options),
                mix,
                [dst, a, b],
            ),
        ]
    )
    return Effect(submit, apply, reads, [dst])


def copy(rng, lab, buffers):
    listed = rng.random() < 0.2
    pairs = [
        twins(rng, *rng.choices(buffers, k=2)) for _ in range(rng.randrange(4) if listed else 1)
    ]
    writes, reads = [dst for dst, _ in pairs], [src for _, src in pairs]

    def submit(**options):
        sides = [[part.real() for part in side] for side in (writes, reads)]
        return lab.sched.copy(*(side if listed else side[0] for side in sides), **options)

    def apply():
        for dst, src in pairs:
            dst.data[...] = src.data.copy()

    return Effect(submit, apply, reads, writes)


def fill(rng, lab, buffers):
    (dst,) = twins(rng, rng.choice(buffers))
    size = dst.dtype.itemsize
    # A value that repeats takes another path. No byte is 0 or has its top bit set, so that none
    # is a string's end or part of a NaN.
    element = np.resize(noise(rng, rng.choice((1, 2, 4, size))) % 126 + 1, size)

    def apply():
        dst.data[...] = element

    value = element.view(dst.dtype)[0]
    return Effect(lambda **options: lab.sched.fill(dst.real(), value, **options), apply, (), [dst])


def download(lab, src):
    return Effect(
        lambda **options: lab.sched.to_host(src.real(), **options),
        lambda: src.data.tobytes(),
        [src],
    )


def to_host(rng, lab, buffers):
    return download(lab, *twins(rng, rng.choice([b for b in buffers if b.device is not None])))


def function(rng, lab, buffers):
    """Add a checksum of one host view to another."""
    hosts = [one for one in buffers if one.device is None]
    (src,), (dst,) = twins(rng, rng.choice(hosts)), operands(rng, rng.choice(hosts))

    def digest(words, source):
        checksum = zlib.crc32(source.tobytes())
        words.view("u4")[:] += checksum
        return checksum

    def submit(**options):
        return lab.sched.run_on_host(digest, dst.real(), ss.read(src.real()), **options)

    return Effect(submit, lambda: digest(dst.words, src.data), [dst, src], [dst])


def idler(rng, lab, buffers, work, raises=0):
    """Call `work()` in a task that declares two views, anywhere, and touches neither."""
    (src,), (dst,) = twins(rng, rng.choice(buffers)), twins(rng, rng.choice(buffers))
    blind = raises and rng.random() < 0.5

    def submit(**options):
        target = ss.overwrite(dst.real()) if blind else [dst.real()]
        return lab.sched.run_on_host(lambda *_: work(), target, ss.read(src.real()), **options)

    return Effect(submit, lambda: None, [src] if blind else [src, dst], [dst], raises)


class Remainder:
    """The bytes of a view that a graph has not yet written."""

    def __init__(self, part, written):
        self.buffer = part.buffer
        self._part = part
        self._kept = ~part.of(written)

    def of(self, array):
        return self._part.of(array)[self._kept]


def replay(lab, graph, captured):
    """A graph is one task, which reads only the bytes that it has not first overwritten."""
    reads, fresh = [], {}
    for effect in captured:
        for part in (*effect.reads, *effect.writes):
            fresh.setdefault(part.buffer, np.zeros(part.buffer.data.size, bool))
        reads += [Remainder(part, fresh[part.buffer]) for part in effect.reads]
        for part in effect.writes:
            part.of(fresh[part.buffer])[...] = True

    def apply():
        for effect in captured:
            effect.apply()

    writes = [part for effect in captured for part in effect.writes]
    return Effect(lambda **options: lab.sched.replay(graph, **options), apply, reads, writes)
