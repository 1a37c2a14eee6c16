"""A small request, from a NumPy array to a NumPy array."""

from __future__ import annotations

import time
from collections.abc import Awaitable, Callable, Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any, Final

import anyio
import numpy as np
from numpy.typing import NDArray

from .. import Module, Scheduler
from .bench import Bench
from .measure import Figures, cpu_microseconds_since, expect, medians
from .peer import Peer, poll

Host = NDArray[Any]
#: Returns five times an array, through an upload, two kernels and a download.
Server = Callable[[Host], Awaitable[Host]]

_N: Final = 1024
_STREAMS: Final = 4


async def request(bench: Bench, at_once: int = 1) -> Figures:
    peer = bench.peer
    async with bench.instant() as (sched, module):
        pinned = await sched.pinned((at_once, 2, _N), "float32")
        with peer.bound(), ExitStack() as resources:
            streams = [peer.device.create_stream() for _ in range(min(at_once, _STREAMS))]
            for stream in streams:
                resources.callback(stream.close)
            servers = [
                _by_hand(peer, streams[client % _STREAMS], pinned[client], resources)
                for client in range(at_once)
            ]
            return await compare(bench, sched, module, servers)


async def compare(
    bench: Bench, sched: Scheduler, module: Module, theirs: Sequence[Server]
) -> Figures:
    """There are as many clients at once as the peer has servers."""
    scale, saxpy = module["scale"], module["saxpy"]
    data, count = np.arange(_N, dtype="float32"), bench.size(200 if len(theirs) == 1 else 20, 2)

    async def ours(host: Host) -> Host:
        x, y = sched.to_device(host), sched.empty(_N, "float32")
        sched.launch(scale, 2.0, x, y, _N, grid=1, block=_N)
        sched.launch(saxpy, 3.0, x, y, _N, grid=1, block=_N)
        return await sched.to_host(y)

    async def client(serve: Server) -> None:
        for _ in range(count):
            await serve(data)

    async def cost(servers: Sequence[Server]) -> float:
        start = time.process_time()
        async with anyio.create_task_group() as clients:
            for serve in servers:
                clients.start_soon(client, serve)
        return cpu_microseconds_since(start) / count / len(servers)

    with bench.executing():
        for serve in (ours, *theirs):
            expect(np.array_equal(await serve(data), 5 * data), "a request")
    our_time, peer_time = await medians(
        bench.size(21, 1), partial(cost, [ours] * len(theirs)), partial(cost, theirs)
    )
    return Figures("us", our_time, peer_time)


def _by_hand(peer: Peer, stream: Any, pinned: Host, resources: ExitStack) -> Server:
    """Everything is made once. A request records one event, at its end, and polls it."""
    source, target = pinned
    buffers = [peer.device.allocate(source.nbytes, stream=stream) for _ in range(2)]
    event = peer.device.create_event()
    for resource in (*buffers, event):
        resources.callback(resource.close)
    launch, config = peer.core.launch, peer.core.LaunchConfig(grid=1, block=_N)
    upload, download = peer.bindings.cuMemcpyHtoDAsync, peer.bindings.cuMemcpyDtoHAsync
    scale, saxpy = peer.kernels["scale"], peer.kernels["saxpy"]
    two, three, n = np.float32(2), np.float32(3), np.int32(_N)
    x, y = (int(buffer.handle) for buffer in buffers)
    first, last = peer.bindings.CUdeviceptr(x), peer.bindings.CUdeviceptr(y)
    inward, outward, nbytes = source.ctypes.data, target.ctypes.data, source.nbytes
    handle = stream.handle

    async def serve(host: Host) -> Host:
        source[...] = host
        upload(first, inward, nbytes, handle)
        launch(stream, config, scale, two, x, y, n)
        launch(stream, config, saxpy, three, x, y, n)
        download(outward, last, nbytes, handle)
        stream.record(event)
        await poll(event)
        result: Host = target.copy()
        return result

    return serve
