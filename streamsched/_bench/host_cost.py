"""What a task costs the host in processor time, completion included."""

from __future__ import annotations

import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Final

import numpy as np
from numpy.typing import NDArray

from .. import Array, Kernel, Module, Scheduler, read
from .bench import Bench
from .measure import Figures, Skip, cpu_microseconds_since, expect, host_cost, medians
from .peer import Peer

N: Final = 256

#: Submits so many operations.
Burst = Callable[[int], None]


@dataclass(frozen=True)
class Operations:
    """Each launch adds 2 to all or to an eighth of `y`, and a copy or a fill sets it to 2."""

    sched: Scheduler
    saxpy: Kernel
    #: Ones, zeros at first, and twos in pinned memory.
    x: Array
    y: Array
    host: NDArray[Any]

    def launch(self, count: int) -> None:
        sched, saxpy, x, y = self.sched, self.saxpy, self.x, self.y
        for _ in range(count):
            sched.launch(saxpy, 2.0, x, y, N, grid=1, block=N)

    def group(self, count: int) -> None:
        with self.sched.group():
            self.launch(count)

    def varied(self, count: int) -> None:
        sched, saxpy, x, y = self.sched, self.saxpy, self.x, self.y
        for turn in range(count):
            sched.launch(saxpy, 2, read(x), y, np.int32(N), grid=1 + turn % 7, block=N)

    def slices(self, count: int) -> None:
        sched, saxpy, x, y = self.sched, self.saxpy, self.x, self.y
        for turn in range(count):
            first = turn % 8 * 32
            last = first + 32
            sched.launch(saxpy, 2.0, x[first:last], y[first:last], 32, grid=1, block=32)

    def copy(self, count: int) -> None:
        sched, y, host = self.sched, self.y, self.host
        for _ in range(count):
            sched.copy(y, host)

    def fill(self, count: int) -> None:
        sched, y = self.sched, self.y
        for _ in range(count):
            sched.fill(y, 2.0)

    def replayer(self, tasks: int) -> Burst:
        sched = self.sched
        with sched.capture() as graph:
            self.launch(tasks)

        def replay(count: int) -> None:
            for _ in range(count):
                sched.replay(graph)

        return replay


class _ByHand:
    """The same operations, untracked. All that can be is made once, and each records an event."""

    def __init__(self, peer: Peer, ours: Operations, operation: str) -> None:
        self._peer = peer
        self._submit: Burst = getattr(self, f"_{operation}")
        self._stream, self._event = peer.device.create_stream(), peer.device.create_event()
        self._host = peer.buffer(ours.host)
        self._x, self._y = (peer.device.allocate(4 * N, stream=self._stream) for _ in range(2))
        api, node = peer.bindings, peer.bindings.CUDA_MEMSET_NODE_PARAMS()
        node.dst, node.elementSize, node.width, node.height = int(self._y.handle), 4, N, 1
        node.value = int(np.float32(2).view("uint32"))
        self._template = api.cuGraphCreate(0)[1]
        api.cuGraphAddMemsetNode(self._template, None, 0, node, api.cuCtxGetCurrent()[1])
        self._graph = api.cuGraphInstantiate(self._template, 0)[1]

    def once(self, result: NDArray[Any]) -> None:
        """Leave twos in a pinned array, by one operation."""
        self._x.fill(np.float32(1), stream=self._stream)
        self._y.fill(np.float32(0), stream=self._stream)
        self._submit(1)
        self._y.copy_to(self._peer.buffer(result), stream=self._stream)
        self._stream.sync()

    async def cost(self, count: int) -> float:
        start = time.process_time()
        self._submit(count)
        self._event.sync()
        return cpu_microseconds_since(start) / count

    def close(self) -> None:
        self._peer.bindings.cuGraphExecDestroy(self._graph)
        self._peer.bindings.cuGraphDestroy(self._template)
        for resource in (self._x, self._y, self._event, self._stream):
            resource.close()

    def _launch(self, count: int) -> None:
        peer, stream, event = self._peer, self._stream, self._event
        launch, config = peer.core.launch, peer.core.LaunchConfig(grid=1, block=N)
        saxpy, a, n = peer.kernels["saxpy"], np.float32(2), np.int32(N)
        x, y = int(self._x.handle), int(self._y.handle)
        for _ in range(count):
            launch(stream, config, saxpy, a, x, y, n)
            stream.record(event)

    def _copy(self, count: int) -> None:
        stream, event, y, host = self._stream, self._event, self._y, self._host
        for _ in range(count):
            y.copy_from(host, stream=stream)
            stream.record(event)

    def _fill(self, count: int) -> None:
        stream, event, y, two = self._stream, self._event, self._y, np.float32(2)
        for _ in range(count):
            y.fill(two, stream=stream)
            stream.record(event)

    def _replay(self, count: int) -> None:
        stream, event, graph = self._stream, self._event, self._graph
        launch, handle = self._peer.bindings.cuGraphLaunch, stream.handle
        for _ in range(count):
            launch(graph, handle)
            stream.record(event)


async def checked(
    bench: Bench, sched: Scheduler, module: Module, name: str, kind: type[Operations] = Operations
) -> tuple[Operations, Burst]:
    """Return a burst that has been seen to work: a method's, or `replay N` for N launches."""
    host = await sched.pinned(N, "float32")
    host[:] = 2
    tasks = int(name.partition(" ")[2] or 0)
    with bench.executing():
        x, y = (sched.to_device(np.full(N, value, "float32")) for value in (1, 0))
        made = kind(sched, module["saxpy"], x, y, host)
        submit: Burst = made.replayer(tasks) if tasks else getattr(made, name)
        submit(8)
        expected = 2 if name in ("copy", "fill", "slices") else 16 * max(tasks, 1)
        expect((await sched.to_host(y) == expected).all(), f"a burst of {name}")
    return made, submit


async def operation(
    bench: Bench,
    ours: str,
    theirs: str = "launch",
    tasks: int = 1,
    kind: type[Operations] = Operations,
) -> Figures:
    """Time one of our bursts, whose every call counts for so many tasks, against `_ByHand`."""
    count, rounds = bench.size(2000, 100), bench.size(41, 1)
    async with bench.instant() as (sched, module):
        made, submit = await checked(bench, sched, module, ours, kind)
        our_cost = host_cost(sched, lambda count: submit(count // tasks), count)
        try:
            peer = bench.peer
        except Skip as reason:
            return Figures("us", (await medians(rounds, our_cost))[0], skipped=str(reason))
        result = await sched.pinned(N, "float32")
        with peer.bound():
            by_hand = _ByHand(peer, made, theirs)

        async def peer_cost() -> float:
            with peer.bound():
                return await by_hand.cost(count)

        try:
            with bench.executing(), peer.bound():
                by_hand.once(result)
            expect((result == 2).all(), "the peer")
            ours_each, peer_each = await medians(rounds, our_cost, peer_cost)
        finally:
            with peer.bound():
                by_hand.close()
    return Figures("us", ours_each, peer_each)
