"""What a WGSL launch costs, beside the same launch through bare `wgpu`."""

from __future__ import annotations

import struct
import time
from typing import Any, Final

import numpy as np

from .. import Scheduler
from .._backends.webgpu import WebgpuPlatform
from .bench import Bench
from .measure import Figures, Skip, cpu_microseconds_since, expect, medians, microseconds_since

_N: Final = 256
_SAXPY: Final = """
@group(0) @binding(0) var<uniform> a: f32;
@group(0) @binding(1) var<storage, read> x: array<f32>;
@group(0) @binding(2) var<storage, read_write> y: array<f32>;
@group(0) @binding(3) var<uniform> n: u32;

@compute @workgroup_size(256)
fn saxpy(@builtin(global_invocation_id) id: vec3u) {
    %s { y[i] += a * x[i]; }
}"""
_ONE_EACH: Final = "let i = id.x; if i < n"
_STRIDING: Final = "for (var i = id.x; i < n; i += 256)"


class _Bare:
    """It does the least that it can: it binds the arguments once, and a burst is one submit."""

    def __init__(self, device: Any, source: str) -> None:
        self._device = device
        stage = {"module": device.create_shader_module(code=source)}
        self._pipeline = device.create_compute_pipeline(layout="auto", compute=stage)
        values = struct.pack("f", 2), np.ones(_N, "f4"), np.zeros(_N, "f4"), struct.pack("I", _N)
        usage = "STORAGE|UNIFORM|COPY_SRC"
        self._buffers = [device.create_buffer_with_data(data=one, usage=usage) for one in values]
        self._group = device.create_bind_group(
            layout=self._pipeline.get_bind_group_layout(0),
            entries=[{"binding": at, "resource": one} for at, one in enumerate(self._buffers)],
        )

    def launch(self, count: int) -> None:
        encoder = self._device.create_command_encoder()
        commands = encoder.begin_compute_pass()
        commands.set_pipeline(self._pipeline)
        commands.set_bind_group(0, self._group)
        for _ in range(count):
            commands.dispatch_workgroups(1)
        commands.end()
        self._device.queue.submit([encoder.finish()])

    def result(self) -> Any:
        return np.frombuffer(self._device.queue.read_buffer(self._buffers[2]), "float32")


async def launches(bench: Bench, awaited: bool = False, loops: bool = False) -> Figures:
    """A burst is timed on the processor's clock, and awaited launches on the wall's."""
    platform = bench.device._platform
    if not isinstance(platform, WebgpuPlatform):
        raise Skip("it needs --device webgpu")
    source, device = _SAXPY % (_STRIDING if loops else _ONE_EACH), platform.gpu(bench.device).device
    bare, count, rounds = _Bare(device, source), bench.size(1000, 50), bench.size(21, 3)
    clock, since = (
        (time.perf_counter, microseconds_since)
        if awaited
        else (time.process_time, cpu_microseconds_since)
    )
    async with Scheduler(bench.device) as sched:
        saxpy = await sched.compile(source, "saxpy")
        x, y = sched.to_device(np.ones(_N, "float32")), sched.zeros(_N, "float32")

        async def ours() -> float:
            start = clock()
            for _ in range(count):
                task = sched.launch(saxpy, 2.0, x, y, _N, grid=1, block=_N)
                if awaited:
                    await task
            await sched.join()
            return since(start) / count

        async def peer() -> float:
            start = clock()
            for _ in range(count if awaited else 1):
                bare.launch(1 if awaited else count)
                await device.queue.on_submitted_work_done_async()
            return since(start) / count

        ours_each, peer_each = await medians(rounds, ours, peer)
        total = 2 * count * (rounds + 1)
        expect((await sched.to_host(y) == total).all(), "a WGSL launch")
    expect((bare.result() == total).all(), "bare wgpu")
    return Figures("us", ours_each, peer_each)
