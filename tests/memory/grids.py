"""Random NumPy views, which stand in for device memory."""

import numpy as np


def address(array):
    return array.__array_interface__["data"][0]


def parent(rng, ndim, longest=7):
    """Return an array whose bytes are `array.base`."""
    shape = [rng.randint(1, longest) for _ in range(ndim)]
    dtype = np.dtype(rng.choice(("u1", "u2", "V3", "u4", "u8", "V12")))
    return np.zeros(np.prod(shape) * dtype.itemsize, "u1").view(dtype).reshape(shape)


def rectangle(rng, array):
    key = []
    for length in array.shape:
        start, last = sorted((rng.randrange(length), rng.randrange(length)))
        key.append(slice(None) if rng.random() < 0.25 else slice(start, last + 1))
    return array[tuple(key)]


def strided(rng, array):
    """Return a view that is not empty, with steps, flips and turns."""
    steps = [slice(None, None, rng.choice((1, 1, 2, 3, -1, -2))) for _ in array.shape]
    return rectangle(rng, array)[tuple(steps)].transpose(rng.sample(range(array.ndim), array.ndim))


def bytes_of(view):
    """Return the set of addresses that a view touches."""
    starts = np.array([address(view)])
    for length, stride in zip((*view.shape, view.itemsize), (*view.strides, 1), strict=True):
        starts = np.add.outer(starts, np.arange(length) * stride).ravel()
    return set(starts.tolist())
