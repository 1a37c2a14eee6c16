"""Test images, and SciPy's answer for them."""

import numpy as np

from tests.support import require_module

Image = require_module("PIL.Image")
ndimage = require_module("scipy.ndimage")


def picture(height=37, width=53, seed=0):
    """Return 8-bit grey blobs, whose edges are of every strength."""
    noise = np.random.default_rng(seed).standard_normal((height, width))
    return np.clip(128 + 400 * ndimage.gaussian_filter(noise, 2), 0, 255).astype("uint8")


def assert_edges(path, grey):
    """`grey` is the input, from 0 to 1."""
    taps = np.array([1, 4, 6, 4, 1]) / 16
    smooth = ndimage.correlate(np.float64(grey), np.outer(taps, taps), mode="nearest")
    magnitude = np.hypot(*(ndimage.sobel(smooth, axis, mode="nearest") for axis in (0, 1)))
    with Image.open(path) as image:
        assert (image.format, image.mode, image.size) == ("PNG", "L", grey.shape[::-1])
        np.testing.assert_allclose(image, np.minimum(magnitude, 1) * 255, atol=0.51, err_msg=path)
