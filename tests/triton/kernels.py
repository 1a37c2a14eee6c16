"""Kernels that several tests share, since each new one is compiled for each vendor."""

import pytest

from tests import standin
from tests.support import require_module

triton = require_module("triton")
tl = triton.language

MARKS = [pytest.mark.anyio, pytest.mark.one_loop, pytest.mark.not_on("opencl", "webgpu")]
N = 48


@triton.jit
def axpy(y, x, a, n, BLOCK: tl.constexpr = 32):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(y + at, tl.load(y + at, at < n) + a * tl.load(x + at, at < n), at < n)


def blocks(meta):
    return (triton.cdiv(meta["n"], meta["BLOCK"]),)


def add(sched, y, x, kernel=axpy, **options):
    """Add twice `x` to `y`."""
    return sched.launch(kernel, y, x, 2, N, grid=blocks, **options)


def tuned(*sizes, **options):
    return triton.autotune([triton.Config({"BLOCK": size}) for size in sizes], ["n"], **options)


def stand_in(rig):
    """Return the control of the stand-in, also in a rehearsal."""
    return rig.driver or standin.rehearsed() or pytest.skip("only a stand-in shows its launches")
