"""Our choice of streams against the usual rule, on the simulator's virtual clock."""

from __future__ import annotations

import itertools
import random
import statistics
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager
from typing import Final, NamedTuple

import anyio

from streamsched import Kernel, Scheduler, Stream, Task
from streamsched._bench.bench import Bench
from streamsched._bench.measure import Figures, expect
from streamsched.testing import CostModel, Simulator

from . import workloads

_STREAMS: Final = 4
SOURCE: Final = "__global__ void work(double seconds) {}"
COST: Final = CostModel(kernel_duration=lambda name, grid, block, arguments: arguments[0])

_SHAPES: Final[dict[str, Callable[[random.Random], workloads.Dag]]] = {
    "cholesky": lambda _: workloads.cholesky(),
    "wavefront": lambda _: workloads.wavefront(),
    "fork-join": lambda _: workloads.fork_join(),
    "random layers": workloads.random_layers,
    "independent": lambda _: workloads.independent(),
    "reduction tree": lambda _: workloads.reduction_tree(),
}
_SHORT_REQUEST: Final = 200e-6
_LONG_REQUEST: Final = 20e-3
_BULK: Final = 50e-3
_LONG_SHARE: Final = 0.02
_LOAD: Final = 0.2
_KERNELS_A_REQUEST: Final = 2


class _Ours:
    """Leaves the choice to the scheduler."""

    def __init__(self, sched: Scheduler, kernel: Kernel) -> None:
        self.sched = sched
        self._kernel = kernel

    def submit(self, seconds: float, after: Sequence[Task[None]]) -> Task[None]:
        return self.sched.launch(self._kernel, seconds, grid=1, block=1, after=after)


class _Rival(_Ours):
    """Inherits a predecessor's stream, else takes the next in turn.

    Only a predecessor that still ends its stream is inherited from, or a fork would never spread.
    The scheduler does all the rest as usual, so only the choice differs.
    """

    def __init__(self, sched: Scheduler, kernel: Kernel) -> None:
        super().__init__(sched, kernel)
        self._turns = itertools.cycle(one for one in sched.streams if one.kind == "compute")
        self._tails: dict[Stream, Task[None]] = {}

    def submit(self, seconds: float, after: Sequence[Task[None]]) -> Task[None]:
        ends = {tail: stream for stream, tail in self._tails.items()}
        inherited = [ends[task] for task in after if task in ends]
        stream = inherited[-1] if inherited else next(self._turns)
        with self.sched.on(stream):
            task = self._tails[stream] = super().submit(seconds, after)
        return task


@asynccontextmanager
async def _simulated(rule: type[_Ours]) -> AsyncIterator[tuple[Simulator, _Ours]]:
    sim = Simulator(cost=COST)
    async with Scheduler(sim, streams=_STREAMS) as sched:
        yield sim, rule(sched, await sched.compile(SOURCE, "work"))


async def _makespan(rule: type[_Ours], dag: workloads.Dag, durations: Sequence[float]) -> float:
    async with _simulated(rule) as (sim, chooser):
        tasks: list[Task[None]] = []
        with sim.hold():  # However slow the host is, no virtual time passes.
            for deps, seconds in zip(dag, durations, strict=True):
                tasks.append(chooser.submit(seconds, [tasks[dep] for dep in deps]))
        await chooser.sched.join()
        expect(sim.now >= sum(durations) / _STREAMS, "a task graph")
        return sim.now


class _Race(NamedTuple):
    """Two makespans of one graph, in milliseconds. Races sort by their ratio."""

    ratio: float
    ours: float
    rival: float


async def _races(bench: Bench) -> dict[str, list[_Race]]:
    """Return the races of each case, sorted. A case with any chance in it is drawn many times."""
    cases: dict[str, list[_Race]] = bench.memo.setdefault("races", {})
    if cases:
        return cases
    rng = random.Random(0)
    shapes = _SHAPES.items()
    for (name, shape), micros, spread in itertools.product(shapes, (20, 1000), (0, 0.5)):
        races = []
        for _ in range(bench.size(9, 1) if spread or shape is workloads.random_layers else 1):
            dag = shape(rng)
            durations = [micros * 1e-6 * rng.uniform(1 - spread, 1 + spread) for _ in dag]
            ours, rival = [1e3 * await _makespan(rule, dag, durations) for rule in (_Ours, _Rival)]
            races.append(_Race(ours / rival, ours, rival))
        cases[f"{name}, {micros} us{', uneven' if spread else ''}"] = sorted(races)
    return cases


async def worst_makespan(bench: Bench) -> Figures:
    cases = await _races(bench)
    typical = {name: races[len(races) // 2] for name, races in cases.items()}
    details = {name: race.ratio for name, race in typical.items()}
    details["worst single draw"] = max(races[-1].ratio for races in cases.values())
    worst = max(typical.values())
    return Figures("ms", worst.ours, worst.rival, details=details)


async def mean_makespan(bench: Bench) -> Figures:
    cases = (await _races(bench)).values()
    typical = [races[len(races) // 2] for races in cases]
    ours = statistics.geometric_mean(race.ours for race in typical)
    return Figures("ms", ours, statistics.geometric_mean(race.rival for race in typical))


async def tail_latency(bench: Bench) -> Figures:
    count = bench.size(5000, 1000)
    ours, rival = [await _short_p99(rule, count) for rule in (_Ours, _Rival)]
    return Figures("ms", 1e3 * ours, 1e3 * rival, details={"requests": count})


async def _short_p99(rule: type[_Ours], count: int) -> float:
    """Serve requests that arrive at random, and return the 99th percentile of the short ones."""
    mean = _LONG_SHARE * _LONG_REQUEST + (1 - _LONG_SHARE) * _SHORT_REQUEST
    rng, latencies = random.Random(0), []

    async with _simulated(rule) as (sim, chooser):

        async def serve(arrival: float, seconds: float) -> None:
            last: list[Task[None]] = []
            for _ in range(_KERNELS_A_REQUEST):
                last = [chooser.submit(seconds / _KERNELS_A_REQUEST, last)]
            await last[0]
            if seconds == _SHORT_REQUEST:
                latencies.append(sim.now - arrival)

        # A foreign stream serves as a timer. It rings late by the latencies of any other work.
        timer, lag = sim.stream(), COST.launch_latency + COST.wake_latency
        due = 0.0
        async with anyio.create_task_group() as requests:
            for _ in range(count):
                due += rng.expovariate(_LOAD * _STREAMS / mean)
                if due > sim.now:
                    timer.delay(max(due - sim.now - lag, 0))
                    await chooser.sched.record(timer)
                seconds = _LONG_REQUEST if rng.random() < _LONG_SHARE else _SHORT_REQUEST
                requests.start_soon(serve, due, seconds)
    expect(min(latencies) >= _SHORT_REQUEST, "a request")
    return statistics.quantiles(latencies, n=100)[-1]


async def urgent_request(bench: Bench) -> Figures:
    sim = Simulator(cost=COST)
    async with Scheduler(sim) as sched:
        work = await sched.compile(SOURCE, "work")
        with sim.hold():
            for _ in range(100):
                sched.launch(work, _BULK, grid=1, block=1)
            with sched.priority("high"):
                urgent = sched.launch(work, _SHORT_REQUEST, grid=1, block=1)
            # The clock would run on while the loop wakes, so the trace tells when it ended.
            sched.trace.start()
            with sched.priority("high"):
                sched.launch(work, 0.0, grid=1, block=1, after=urgent, name="end")
        await sched.join()
    (end,) = [span.end + COST.wake_latency for span in sched.trace.spans if span.name == "end"]
    expect(end >= _SHORT_REQUEST, "the request")
    return Figures("ms", 1e3 * end, 1e3 * _BULK)
