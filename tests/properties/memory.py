"""Real arrays paired with their serial model, and random views of both."""

from typing import NamedTuple

import numpy as np

#: Every dtype below divides a sixteenth of this.
SMALL = 1536
#: Large enough for more commands than one node takes, and for gathering on the host.
MEDIUM = 16 * SMALL
#: Larger than a staging slot.
LARGE = 4096 * SMALL

BYTE, INT = np.dtype("u1"), np.dtype("i4")
DTYPES = (
    BYTE, INT, INT, INT, *map(np.dtype, ("i2", "f8", "c16", "S3", [("a", "u2"), ("b", "u2", 5)])),
)  # fmt: skip


class Buffer:
    """`real` is a flat array of bytes, on the device with this number or else on the host."""

    def __init__(self, real, contents, device=None):
        self.real = real
        self.device = device
        self.data = contents.copy()
        #: For each byte, one bit for the failure that has spoiled it. `None` until one has.
        self.causes = None

    def flat(self, dtype=BYTE, start=0, stop=None):
        return Part(self, dtype, (self.data.size // dtype.itemsize,), (slice(start, stop),))


class Part(NamedTuple):
    """A view. It holds no real array, so that dropping a buffer's is enough to free it."""

    buffer: Buffer
    dtype: np.dtype
    parent: tuple
    key: tuple
    fortran: bool = False

    def real(self):
        array = self.buffer.real.view(self.dtype)
        array = array.reshape(self.parent[::-1]).T if self.fortran else array.reshape(self.parent)
        return array[self.key]

    def of(self, flat):
        """Select from something with an item for each byte. The bytes of an element go last."""
        if not self.fortran:
            return flat.reshape(*self.parent, -1)[self.key]
        return np.moveaxis(flat.reshape(*self.parent[::-1], -1).T, 0, -1)[self.key]

    @property
    def data(self):
        return self.of(self.buffer.data)

    @property
    def words(self):
        """The model of a flat view of ints, as the kernels compute with it."""
        return self.buffer.data.view("u4")[self.key]


def noise(rng, nbytes):
    return np.frombuffer(bytearray(rng.randbytes(nbytes)), BYTE)


def twins(rng, *buffers):
    """Return strided views of one random shape and dtype, one for each buffer."""
    dtype, nbytes = rng.choice(DTYPES), buffers[0].data.size
    count, side = nbytes // dtype.itemsize, 4 if nbytes == SMALL else 16
    parent = rng.choice([(count,), (2 * side, count // side // 2), (side, side, count // side**2)])
    shape = [_length(rng, size) for size in parent]
    parts = []
    for buffer in buffers:
        key = tuple([_slice(rng, *pair) for pair in zip(shape, parent, strict=True)])
        parts.append(Part(buffer, dtype, parent, key, buffer.device is None and rng.random() < 0.2))
    return parts


def operands(rng, *buffers):
    """Return flat views of ints. The first is equal to or apart from the others, or they race."""
    count = buffers[0].data.size // INT.itemsize
    length = _length(rng, count)
    starts = [_start(rng, count - length, length) for _ in buffers]
    for place, buffer in enumerate(buffers):
        if buffer is buffers[0] and abs(starts[place] - starts[0]) < length:
            starts[place] = starts[0]
    return [one.flat(INT, at, at + length) for one, at in zip(buffers, starts, strict=True)]


def _length(rng, size):
    if rng.random() < 0.01:
        return 0
    return rng.choice((size, size // 2, size // 4, rng.randint(1, size)))


def _start(rng, last, length):
    """Favour tiles, which touch without overlapping, or are the same."""
    start = rng.randint(0, last)
    return start - start % length if length and rng.random() < 0.5 else start


def _slice(rng, length, size):
    if not length:
        return slice(0, 0)
    step = rng.choice((1, 1, 1, 1, 1, 2, 3, -1, -2))
    if (length - 1) * abs(step) >= size:
        step //= abs(step)
    span = (length - 1) * abs(step) + 1
    start = _start(rng, size - span, span)
    if step > 0:
        return slice(start, start + span, step)
    return slice(start + span - 1, start - 1 if start else None, step)
