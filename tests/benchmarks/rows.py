"""The wheel's rows, and those that need the suite's drivers, the simulator or another package."""

from dataclasses import replace
from functools import partial

from streamsched._bench import rows
from streamsched._bench.measure import Skip
from streamsched._bench.rows import Row, Target

from . import (
    batching,
    frameworks,
    growth,
    loader,
    mirrors,
    model,
    offloading,
    scaling,
    stencil,
    stream_choice,
    triton_launches,
)

_WHEEL = {row.name: row for row in rows.ROWS}
_PAIR = _WHEEL["launch"].against
_RULE = "inherit a predecessor's stream, else round-robin"
_TENTH = "a tenth as many"
_IN_TURN = "the two in turn"
_MODEL = "Host cost of a request through a PyTorch model that does nothing"
_EXECUTOR = "run_in_executor, .to() and .cpu()"
_BATCHED = "the batched package"
_LOOP = "A DataLoader under prefetch, with equal load, upload and step times"
_PASS = "A pass through 12 offloaded layers, with room for "
_GROUPS = "diffusers' group offload with streams"
_SERIAL = "the three in turn"
_SIDE = "a side stream over DataLoader(pin_memory=True)"
_BESIDE_FRAMEWORKS = (
    ("launch", "{}: launch and record", frameworks.launches),
    ("request", "{}: the same, blocking", frameworks.requests),
    ("pipeline", "{}: three streams", frameworks.pipeline),
)


def _over_a_slow_driver(row):
    async def measure(bench):
        if bench.standin is None:
            raise Skip("it slows a stand-in driver down, and this is none")
        bench.standin.set("command_seconds", 2e-6)
        bench.standin.set("record_seconds", 0.25e-6)
        try:
            return await row.measure(bench)
        finally:
            bench.standin.set("command_seconds", 0)
            bench.standin.set("record_seconds", 0)

    what = f"{row.what}, with a driver that takes 2 us a command"
    return replace(row, name=f"{row.name}-2us", what=what, target=None, measure=measure)


# fmt: off
ROWS = (
    *rows.ROWS,
    *[_over_a_slow_driver(_WHEEL[name]) for name in ("launch", "request")],
    Row("makespan-worst", "Makespan of 24 task graphs, the worst", _RULE,
        Target("at most", 1.25), stream_choice.worst_makespan, "simulator"),
    Row("makespan-mean", "Makespan of 24 task graphs, geometric mean", _RULE,
        Target("at most", 0.97), stream_choice.mean_makespan, "simulator"),
    Row("p99", "p99 of 200 us requests among 2% of 20 ms ones", _RULE,
        Target("at most", 0.1), stream_choice.tail_latency, "simulator"),
    Row("pending", "Cost per task with many pending tasks", _TENTH,
        Target("at most", 1.3), scaling.pending_tasks),
    Row("slices", "Cost per task with many live slices of one array", _TENTH,
        Target("at most", 1.3), scaling.live_slices),
    Row("memory", "Memory per pending task", None,
        Target("under", 500, "bytes"), scaling.task_memory),
    Row("stencil", "A shared-memory stencil on the CPU device", "PoCL",
        Target("at most", 1.2), stencil.stencil, "cpu"),
    Row("launch-triton", "Host cost of a repeated Triton launch", _PAIR,
        Target("at most", 1.0), partial(triton_launches.launches, ours="triton")),
    Row("launch-tuned", "The same, autotuned and with a function for its grid", _PAIR,
        Target("at most", 1.0), partial(triton_launches.launches, ours="tuned")),
    Row("model", _MODEL + ", on the CPU device", _EXECUTOR,
        Target("at most", 1.3), model.model_request, "cpu"),
    Row("model-torch", _MODEL, _EXECUTOR,
        Target("at most", 1.2), partial(model.model_request, on_gpu=True)),
    Row("overlap-torch", "Requests with equal upload, model and download times", _EXECUTOR,
        Target("at least", 2.7), model.overlapped_requests),
    Row("weights-torch", "The loop's longest stall while 1 GiB goes up, borrowed", None,
        Target("under", 10, "ms"), model.loading_stall),
    Row("workers-torch", _LOOP + ", with workers", _SERIAL,
        Target("at least", 2.8), partial(loader.training, ours="workers", peer="in turn")),
    Row("background-torch", _LOOP + ", with background=True", _SERIAL,
        Target("at least", 2.8), partial(loader.training, ours="background", peer="in turn")),
    Row("by-hand-torch", _LOOP + ", with workers", _SIDE,
        Target("at least", 1.0), partial(loader.training, ours="workers", peer="by hand")),
    Row("next-torch", "The consumer's time for each batch of that loop", _SIDE,
        Target("at most", 1.0),
        partial(loader.training, ours="workers", peer="by hand", figure="cost")),
    Row("batch-rate", "Requests from 64 clients to an MLP of 3.5M parameters", _BATCHED,
        Target("at least", 1.1), batching.throughput, "cpu"),
    Row("batch-lone", "Latency of a lone request to it", _BATCHED,
        Target("at most", 0.2), partial(batching.lone, peer="theirs"), "cpu"),
    Row("batch-extra", "That latency, less an unbatched call's", None,
        Target("at most", 0.1, "ms"), partial(batching.lone, peer="unbatched"), "cpu"),
    Row("batch-cost", "Host cost of a request in full batches", _BATCHED,
        Target("at most", 0.5), batching.host_cost, "cpu"),
    Row("batch-urgent", "p99 of high-priority requests behind 10,000 low ones", None,
        Target("at most", 4, "batches"), batching.urgent, "cpu"),
    Row("batch-torch", "Requests from 128 clients, with three equal stages", _BATCHED,
        Target("at least", 2.5), batching.overlapped),
    Row("room-2-torch", _PASS + "two", _GROUPS,
        Target("at most", 1.0), partial(offloading.passes, room=2, peer="diffusers")),
    Row("room-6-torch", _PASS + "six", _GROUPS,
        Target("at most", 0.9), partial(offloading.passes, room=6, peer="diffusers")),
    Row("accelerate-torch", _PASS + "six", "accelerate.cpu_offload",
        Target("at most", 0.55), partial(offloading.passes, room=6, peer="accelerate")),
    Row("room-12-torch", _PASS + "all", "the model on the device",
        Target("at most", 1.05), partial(offloading.passes, room=12, peer="resident")),
    Row("urgent", "A high-priority request of 200 us behind 100 kernels of 50 ms", "one of those",
        Target("under", 0.1), stream_choice.urgent_request, "simulator"),
    Row("mirror-cholesky", "Bytes moved by a Cholesky of four times memory_limit", "Belady's rule",
        Target("at most", 1.5), mirrors.cholesky_traffic, "simulator"),
    Row("mirror-overlap", "Its makespan, when transfers and kernels take about as long", _IN_TURN,
        Target("under", 1.0), mirrors.cholesky_overlap, "simulator"),
    Row("mirror-fits", "Bytes moved by the same when it fits", "each tile, once each way",
        Target("at most", 1.0), mirrors.fitting_traffic, "simulator"),
    *[
        Row(f"grow-{pattern.__name__.replace('_', '-')}", pattern.__doc__.rstrip("."), _TENTH,
            Target("at most", 15.0), partial(growth.tenfold, pattern=pattern),
            "cpu" if pattern in growth.ON_THE_CPU else "device")
        for pattern in growth.SIZES
    ],
    *[
        Row(f"{name}-{package}", _WHEEL[name].what, against.format(title),
            None, partial(measure, name=package))
        for package, title in (("torch", "PyTorch"), ("cupy", "CuPy"))
        for name, against, measure in _BESIDE_FRAMEWORKS
    ],
)
# fmt: on
