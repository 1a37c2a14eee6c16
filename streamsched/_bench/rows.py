"""The benchmark's table: what is measured, against what, and to what target."""

from __future__ import annotations

import operator
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import partial
from typing import Final, Literal

from . import (
    busy,
    cpu_kernels,
    functions,
    graphs,
    overlap,
    priorities,
    request,
    scripts,
    variants,
    waking,
    webgpu,
)
from .bench import Bench
from .host_cost import operation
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
_LAUNCH: Final = "Host cost of a tracked launch, completion included"
_REQUEST: Final = "A lone request: upload 4 KiB, two launches, download"
_BY_HAND: Final = "cuda.core: the same, with a record after each"
_REUSING: Final = "cuda.core: buffers that are made once, and one event that is polled"
_IDEAL: Final = "the ideal makespan"
_SERIAL: Final = "the three in turn"
_SYNC: Final = "the sync of a blocking event"

# fmt: off
ROWS: Final = (
    Row("launch", _LAUNCH, _PAIR,
        Target("at most", 0.4), partial(operation, ours="launch")),
    Row("replay", "Host cost per task, replaying 100 tasks", _PAIR,
        Target("at most", 0.1), partial(operation, ours="replay 100", tasks=100)),
    Row("wake", "Wake-up after a 2 ms kernel", _THREAD,
        Target("at most", 1.0), waking.wake),
    Row("short-await", "Await of a 20 us kernel", "an event, polled at each turn",
        Target("at most", 0.4), waking.short_await),
    Row("idle-cpu", "Share of a core used while awaiting a long kernel", None,
        Target("under", 5, "%"), waking.idle_cpu),
    Row("four-kernels", "Four independent sleeping kernels", "one kernel",
        Target("at most", 1.1), overlap.four_kernels),
    Row("pipeline", "Pipeline of three 2 ms stages, from pinned arrays", "one stream",
        Target("at least", 2.8), overlap.against_one_stream),
    Row("pipeline-by-hand", "The same pipeline", "cuda.core: three streams",
        Target("at least", 0.97), overlap.against_three_streams),
    Row("saxpy", "saxpy on the CPU device", "NumPy",
        Target("at most", 0.7), cpu_kernels.saxpy, "cpu"),
    Row("wake-busy", "Wake-up while the loop runs CPU-bound Python", _THREAD,
        None, waking.wake_while_busy),
    Row("pipeline-busy", "The pipeline while the loop runs CPU-bound Python", "an idle loop",
        Target("at least", 0.85), overlap.while_busy),
    Row("pipeline-generator", "The pipeline fed by a generator", "a list",
        Target("at least", 0.95), overlap.from_generator),
    Row("launch-group", "Host cost of a launch inside group()", _PAIR,
        Target("at most", 0.4), partial(operation, ours="group")),
    Row("launch-varied", "The same with converted scalars, read() and a changing grid", _PAIR,
        Target("at most", 0.8), partial(operation, ours="varied")),
    Row("launch-slices", "The same on two fresh slices", _PAIR,
        Target("at most", 0.8), partial(operation, ours="slices")),
    Row("copy", "Host cost of a copy from pinned memory", _BY_HAND,
        Target("at most", 1.0), partial(operation, ours="copy", theirs="copy")),
    Row("fill", "Host cost of a fill", _BY_HAND,
        Target("at most", 0.5), partial(operation, ours="fill", theirs="fill")),
    Row("replay-one", "Host cost of one replay", "cuGraphLaunch and a record",
        Target("at most", 1.0), partial(operation, ours="replay 1", theirs="replay")),
    Row("launch-uses", "Host cost of a launch with uses=", "one without",
        Target("at most", 2.0), variants.uses),
    Row("fill-dtypes", "Host cost of a fill, for the worst of several dtypes", "float32",
        Target("at most", 2.0), variants.fills),
    Row("copy-beside-mirror", "Host cost of a copy beside an unrelated mirror", "one with none",
        Target("at most", 2.0), variants.copy_beside_a_mirror),
    Row("to-device-dict", "Host cost of uploading a dict of one array", "the array",
        Target("at most", 2.0), variants.upload_a_dict),
    Row("to-host-dict", "Host cost of downloading a dict of one array", "the array",
        Target("at most", 2.0), variants.download_a_dict),
    Row("launch-mirror", "Host cost of a launch on resident mirror slices", "slices of arrays",
        Target("at most", 5.0), variants.mirror_slices),
    Row("request", _REQUEST, _REUSING,
        Target("at most", 0.8), request.request),
    Row("request-64", "The same, 64 at once", _REUSING,
        Target("at most", 0.8), partial(request.request, at_once=64)),
    Row("run-on-host", "Host cost of an awaited run_on_host", "run_in_executor",
        Target("at most", 1.0), functions.on_host),
    Row("run-on-stream", "Host cost of an awaited run_on_stream", "run_in_executor and a record",
        Target("at most", 1.3), functions.on_stream),
    Row("unrelated-busy", "200 unrelated 400 us kernels while Python holds the GIL", _IDEAL,
        Target("at most", 1.3), busy.unrelated),
    Row("chain-busy", "A chain of 3,000 kernels of 15 us while Python holds the GIL", _IDEAL,
        Target("at most", 1.15), busy.chain),
    Row("prefetch", "A loop whose load, upload and step take 2 ms each", _SERIAL,
        Target("at least", 2.8), scripts.prefetching),
    Row("prefetch-refill", "The same from a source that refills one buffer", _SERIAL,
        None, partial(scripts.prefetching, refilled=True)),
    Row("threads", "Host cost of a launch, from four threads at once", "one thread",
        Target("at most", 1.5), scripts.threads),
    Row("block", "Wake-up of ss.block after a 2 ms kernel", _SYNC,
        Target("at most", 1.2), waking.wake_blocked),
    Row("block-long", "The same after a 20 ms kernel", _SYNC,
        None, partial(waking.wake_blocked, kernel=0.02)),
    Row("urgent-copy", "A high-priority upload of 4 KiB behind a low-priority 256 MiB", "the large",
        Target("under", 0.15), priorities.small_copy),
    Row("paced-copy", "That large upload, in pieces", "in one command",
        Target("at most", 1.1), priorities.large_copy),
    Row("replay-values", "Host cost of replaying 100 tasks with two new values", "a plain replay",
        Target("at most", 2.0), graphs.new_values),
    Row("replay-values-all", "The same if every task takes both", "a plain replay",
        None, partial(graphs.new_values, takers=100)),
    Row("temporaries", "Peak memory of a captured chain of 50 temporaries", "one of them",
        Target("at most", 4.0), graphs.temporaries),
    Row("webgpu-burst", "Host cost of a WGSL launch in a burst", "wgpu: one submit for all",
        Target("at most", 0.7), webgpu.launches),
    Row("webgpu-loops", "The same for a kernel that has a loop", "wgpu: one submit for all",
        Target("at most", 0.7), partial(webgpu.launches, loops=True)),
    Row("webgpu-await", "An awaited WGSL launch", "wgpu: a submit and its own async wait",
        Target("at most", 1.0), partial(webgpu.launches, awaited=True)),
)
# fmt: on
