"""Triton's kernels, on PyTorch's tensors and streams."""

import functools

import pytest

from . import edges
from .edges import SIZE
from .torch import Torch

pytestmark = edges.MARKS
globals().update(edges.TESTS)

_BLOCK = 1024


@functools.cache
def kernels():
    global tl  # Triton looks for a kernel's names among its module's.
    import triton
    import triton.language as tl

    # Each specialisation would be another module to load, perhaps beside held work.
    @triton.jit(do_not_specialize=["value"])
    def fill(dst, value, BLOCK: tl.constexpr):
        tl.store(dst + tl.program_id(0) * BLOCK + tl.arange(0, BLOCK), value)

    @triton.jit
    def copy(dst, src, BLOCK: tl.constexpr):
        at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
        tl.store(dst + at, tl.load(src + at))

    return fill[(SIZE // _BLOCK,)], copy[(SIZE // _BLOCK,)]


class Triton(Torch):
    def fill(self, array, value):
        kernels()[0](array, value, _BLOCK)

    def copy(self, dst, src):
        kernels()[1](dst, src, _BLOCK)


@pytest.fixture
def library(backend):
    edges.framework("triton")
    return Triton(backend)
