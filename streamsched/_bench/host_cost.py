"""What a task costs the host in processor time, completion included."""

from __future__ import annotations

import importlib.util
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Final

import numpy as np
from numpy.typing import NDArray

from .._arrays import Array
from .._backends import GPU_BACKENDS
from .._calls import Kernel, read
from .._scheduler import Scheduler
from .bench import Bench
from .measure import Figures, Skip, cpu_microseconds_since, expect, medians, microseconds_since
from .peer import Peer

_N: Final = 256
_BURST: Final = 2000

#: Submits so many operations.
Burst = Callable[[int], None]


@dataclass(frozen=True)
class _Ours:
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
            sched.launch(saxpy, 2.0, x, y, _N, grid=1, block=_N)

    def group(self, count: int) -> None:
        with self.sched.group():
            self.launch(count)

    def varied(self, count: int) -> None:
        sched, saxpy, x, y = self.sched, self.saxpy, self.x, self.y
        for turn in range(count):
            sched.launch(saxpy, 2, read(x), y, np.int32(_N), grid=1 + turn % 7, block=_N)

    def slices(self, count: int) -> None:
        sched, saxpy, x, y = self.sched, self.saxpy, self.x, self.y
        for turn in range(count):
            first = turn % 8 * 32
            last = first + 32
            sched.launch(saxpy, 2.0, x[first:last], y[first:last], 32, grid=1, block=32)

    def triton(self, count: int) -> None:
        from .triton_kernels import saxpy

        sched, x, y = self.sched, self.x, self.y
        for _ in range(count):
            sched.launch(saxpy, 2.0, x, y, _N, grid=(1,), kwargs={"BLOCK": _N})

    def tuned(self, count: int) -> None:
        from .triton_kernels import tuned_saxpy

        sched, x, y = self.sched, self.x, self.y
        for _ in range(count):
            sched.launch(tuned_saxpy, 2.0, x, y, _N, grid=lambda meta: (-(-_N // meta["BLOCK"]),))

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
    """The same operations, untracked, each with a record."""

    def __init__(self, peer: Peer, host: NDArray[Any]) -> None:
        self._peer = peer
        self._host = peer.buffer(host)

    def cost(self, operation: str) -> float:
        with self._peer.bound():
            stream = self._peer.device.create_stream()
            x, y = (self._peer.device.allocate(4 * _N, stream=stream) for _ in range(2))
            graph = self._graph(y) if operation == "replay" else None
            stream.sync()
            start = time.process_time()
            if graph is None:
                getattr(self, f"_{operation}")(stream, x, y)
            else:
                self._replay(stream, graph[1])
            stream.record().sync()
            cost = cpu_microseconds_since(start) / _BURST
            if graph is not None:
                self._peer.bindings.cuGraphExecDestroy(graph[1])
                self._peer.bindings.cuGraphDestroy(graph[0])
            for resource in (x, y, stream):
                resource.close()
        return cost

    def _launch(self, stream: Any, x: Any, y: Any) -> None:
        launch, config = self._peer.core.launch, self._peer.core.LaunchConfig
        saxpy, float32, int32 = self._peer.kernels["saxpy"], np.float32, np.int32
        for _ in range(_BURST):
            launch(stream, config(grid=1, block=_N), saxpy, float32(2.0), x, y, int32(_N))
            stream.record()

    def _copy(self, stream: Any, x: Any, y: Any) -> None:
        host = self._host
        for _ in range(_BURST):
            y.copy_from(host, stream=stream)
            stream.record()

    def _fill(self, stream: Any, x: Any, y: Any) -> None:
        float32 = np.float32
        for _ in range(_BURST):
            y.fill(float32(2.0), stream=stream)
            stream.record()

    def _graph(self, y: Any) -> tuple[Any, Any]:
        api = self._peer.bindings
        node = api.CUDA_MEMSET_NODE_PARAMS()
        node.dst, node.elementSize, node.width, node.height = int(y.handle), 4, _N, 1
        template = api.cuGraphCreate(0)[1]
        api.cuGraphAddMemsetNode(template, None, 0, node, api.cuCtxGetCurrent()[1])
        status, graph = api.cuGraphInstantiate(template, 0)
        expect(not status, "the peer's graph")
        return template, graph

    def _replay(self, stream: Any, graph: Any) -> None:
        launch, handle = self._peer.bindings.cuGraphLaunch, stream.handle
        for _ in range(_BURST):
            launch(graph, handle)
            stream.record()


async def operation(
    bench: Bench,
    ours: str,
    theirs: str = "launch",
    graph_tasks: int = 0,
    slow_driver: bool = False,
    framework: str | None = None,
) -> Figures:
    """Time a method of `_Ours`, or else replays of so many launches, against one of `_ByHand`."""
    other = None if framework is None else bench.framework(framework)
    async with bench.instant(slow_driver=slow_driver) as (sched, module):
        host = await sched.pinned(_N, "float32")
        host[:] = 2
        with bench.executing():
            x, y = sched.to_device(np.ones(_N, "float32")), sched.zeros(_N, "float32")
            made = _Ours(sched, module["saxpy"], x, y, host)
            submit: Burst = made.replayer(graph_tasks) if graph_tasks else getattr(made, ours)
            submit(8)
            expected = 2 if ours in ("copy", "fill", "slices") else 16 * max(graph_tasks, 1)
            expect((await sched.to_host(y) == expected).all(), f"a burst of {ours}")
            expect(other is None or (other.launches(8, _N)[1] == 16).all(), f"{framework}")
        # Against a launch, a replay counts for each of its tasks.
        count = _BURST // graph_tasks if graph_tasks and theirs == "launch" else _BURST

        async def our_cost() -> float:
            # A framework's peer has only the wall clock.
            start, used = time.perf_counter(), time.process_time()
            submit(count)
            await sched.join()
            return (microseconds_since(start) if other else cpu_microseconds_since(used)) / _BURST

        rounds = bench.size(41, 3)
        try:
            by_hand = None if other else _ByHand(bench.peer, host)
        except Skip as reason:
            return Figures("us", (await medians(rounds, our_cost))[0], skipped=str(reason))

        async def peer_cost() -> float:
            if other is not None:
                return other.launches(_BURST, _N)[0]
            assert by_hand is not None
            return by_hand.cost(theirs)

        ours_each, peer_each = await medians(rounds, our_cost, peer_cost)
    return Figures("us", ours_each, peer_each)


async def triton_launch(bench: Bench, ours: str) -> Figures:
    if bench.device.backend not in GPU_BACKENDS:
        raise Skip(f"Triton's kernels are interpreted on {bench.device}")
    if importlib.util.find_spec("triton") is None:
        raise Skip("Triton is not installed; pip install 'streamsched[triton]'")
    return await operation(bench, ours)
