"""Small programs that show whether a device works. Each returns whether its result was right."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from typing import Final

import numpy as np

from .._arrays import Array
from .._kernels import Kernel
from .._scheduler import Scheduler

_N: Final = 1 << 16
_SOURCE: Final = """
__global__ void accumulate(int* total, const int* x) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    total[i] += x[i];
}"""
_WGSL: Final = """
@group(0) @binding(0) var<storage, read_write> total: array<i32>;
@group(0) @binding(1) var<storage, read> x: array<i32>;

@compute @workgroup_size(256)
fn accumulate(@builtin(global_invocation_id) id: vec3u) { total[id.x] += x[id.x]; }"""
_VALUES: Final = np.arange(_N, dtype="int32")


async def copies(sched: Scheduler) -> bool:
    x, y, pinned = sched.empty(_N, "int32"), sched.empty(_N, "int32"), await sched.pinned(_N, "i4")
    sched.copy(x, _VALUES)
    sched.copy(y, x)
    await sched.copy(pinned, y)
    return np.array_equal(pinned, _VALUES) and np.array_equal(await sched.to_host(y), _VALUES)


async def kernel(sched: Scheduler) -> bool:
    accumulate, x, total = await _prepare(sched)
    _launch(sched, accumulate, total, x)
    return np.array_equal(await sched.to_host(total), _VALUES)


async def edge(sched: Scheduler) -> bool:
    """One stream reads what another has a backlog of writes to."""
    accumulate, x, total = await _prepare(sched)
    seen, backlog = sched.zeros(_N, "int32"), 100
    with sched.on(sched.streams[0]):
        for _ in range(backlog):
            _launch(sched, accumulate, total, x)
    with sched.on(sched.streams[1]):
        _launch(sched, accumulate, seen, total)
    return np.array_equal(await sched.to_host(seen), backlog * _VALUES)


async def graph(sched: Scheduler) -> bool:
    accumulate, x, total = await _prepare(sched)
    with sched.capture() as captured:
        _launch(sched, accumulate, total, x)
        _launch(sched, accumulate, total, x)
    for _ in range(3):
        sched.replay(captured)
    return np.array_equal(await sched.to_host(total), 6 * _VALUES)


CHECKS: Final[dict[str, Callable[[Scheduler], Awaitable[bool]]]] = {
    "copies": copies,
    "a kernel": kernel,
    "a cross-stream edge": edge,
    "a graph": graph,
}


async def _prepare(sched: Scheduler) -> tuple[Kernel, Array, Array]:
    source = _WGSL if sched.current_device.backend == "webgpu" else _SOURCE
    accumulate = await sched.compile(source, "accumulate")
    return accumulate, sched.to_device(_VALUES), sched.zeros(_N, "int32")


def _launch(sched: Scheduler, accumulate: Kernel, total: Array, x: Array) -> None:
    sched.launch(accumulate, total, x, grid=_N // 256, block=256)
