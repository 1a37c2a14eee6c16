"""The benchmark's table: what is measured, against what, and to what target."""

from __future__ import annotations

import operator
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import partial
from typing import Final, Literal

from . import cpu_kernels, host_cost, overlap, request, scaling, stream_choice, waking
from .bench import Bench
from .measure import Figures

_RELATIONS: Final = {"at most": operator.le, "at least": operator.ge, "under": operator.lt}


@dataclass(frozen=True)
class Target:
    relation: Literal["at most", "at least", "under"]
    bound: float
    #: `x` for a ratio to the peer.
    unit: str = "x"

    def is_met(self, value: float) -> bool:
        return bool(_RELATIONS[self.relation](value, self.bound))


@dataclass(frozen=True)
class Row:
    name: str
    what: str
    against: str | None
    target: Target | None
    measure: Callable[[Bench], Awaitable[Figures]]
    runs_on: Literal["device", "simulator", "cpu"] = "device"


_PAIR: Final = "cuda.core: launch and record"
_THREAD: Final = "a thread that sleeps on an event"
_RULE: Final = "inherit a predecessor's stream, else round-robin"
_TENTH: Final = "a tenth as many"
_LAUNCH: Final = "Host cost of a tracked launch, completion included"
_REQUEST: Final = "A lone request: upload 4 KiB, two launches, download"
_BESIDE_FRAMEWORKS: Final = (
    ("launch", _LAUNCH, "{}: launch and record", host_cost.launch),
    ("request", _REQUEST, "{}: the same, blocking", request.request),
    ("pipeline", "The pipeline", "{}: three streams", overlap.against_framework),
)

# fmt: off
ROWS: Final = (
    Row("launch", _LAUNCH, _PAIR,
        Target("at most", 3.0), host_cost.launch),
    Row("replay", "Host cost per task, replaying 100 tasks", _PAIR,
        Target("at most", 0.1), host_cost.replay),
    Row("wake", "Wake-up after a 2 ms kernel", _THREAD,
        Target("at most", 1.0), waking.wake),
    Row("short-await", "Await of a 20 us kernel", _THREAD,
        Target("at most", 0.4), waking.short_await),
    Row("idle-cpu", "Share of a core used while awaiting a long kernel", None,
        Target("under", 5, "%"), waking.idle_cpu),
    Row("four-kernels", "Four independent sleeping kernels", "one kernel",
        Target("at most", 1.1), overlap.four_kernels),
    Row("pipeline", "Pipeline of three 2 ms stages, from pinned arrays", "one stream",
        Target("at least", 2.8), overlap.against_one_stream),
    Row("pipeline-by-hand", "The same pipeline", "cuda.core: three streams",
        Target("at least", 0.97), overlap.against_three_streams),
    Row("makespan-worst", "Makespan of 16 task graphs, the worst", _RULE,
        Target("at most", 1.1), stream_choice.worst_makespan, "simulator"),
    Row("makespan-mean", "Makespan of 16 task graphs, geometric mean", _RULE,
        Target("at most", 1.0), stream_choice.mean_makespan, "simulator"),
    Row("p99", "p99 of 200 us requests among 2% of 20 ms ones", _RULE,
        Target("at most", 0.1), stream_choice.tail_latency, "simulator"),
    Row("saxpy", "saxpy on the CPU device", "NumPy",
        Target("at most", 1.0), cpu_kernels.saxpy, "cpu"),
    Row("pending", "Cost per task with many pending tasks", _TENTH,
        Target("at most", 1.3), scaling.pending_tasks),
    Row("slices", "Cost per task with many live slices of one array", _TENTH,
        Target("at most", 1.3), scaling.live_slices),
    Row("memory", "Memory per pending task", None,
        Target("under", 1000, "bytes"), scaling.task_memory),
    Row("wake-busy", "Wake-up while the loop runs CPU-bound Python", _THREAD,
        None, waking.wake_while_busy),
    Row("pipeline-busy", "The pipeline while the loop runs CPU-bound Python", "an idle loop",
        None, overlap.while_busy),
    Row("pipeline-generator", "The pipeline fed by a generator", "a list",
        None, overlap.from_generator),
    Row("stencil", "A shared-memory stencil on the CPU device", "PoCL",
        None, cpu_kernels.stencil, "cpu"),
    Row("request", _REQUEST, "cuda.core: the same, with a record after each",
        None, request.request),
    *[
        Row(f"{name}-{framework}", what, against.format(title),
            None, partial(measure, framework=framework))
        for framework, title in (("torch", "PyTorch"), ("cupy", "CuPy"))
        for name, what, against, measure in _BESIDE_FRAMEWORKS
    ],
)
# fmt: on
