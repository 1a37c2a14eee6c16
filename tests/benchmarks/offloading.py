"""`interop.offload`, against the offloading of diffusers and accelerate."""

from __future__ import annotations

import functools
import time
from contextlib import nullcontext
from typing import Any

from streamsched._bench.bench import Bench
from streamsched._bench.measure import Figures, expect, medians
from streamsched.interop import offload, torch_device

from .frameworks import framework, load
from .model import slow_bus

_LAYERS, _UPLOAD_SECONDS, _RUN_SECONDS = 12, 11e-3, 10e-3


@functools.cache
def _layer(torch: Any) -> Any:
    # One operator, so that the weight is in use for as long as the layer runs.
    @torch.library.custom_op(
        "benchmark::layer", mutates_args=(), schema="(Tensor x, Tensor w) -> Tensor"
    )
    def run(x: Any, w: Any) -> Any:
        torch.cuda._sleep(round(_RUN_SECONDS * 1e9))
        return x + w[-1:]

    class Layer(torch.nn.Module):
        def __init__(self, weight: Any) -> None:
            super().__init__()
            self.weight = torch.nn.Parameter(weight, requires_grad=False)

        def forward(self, x: Any) -> Any:
            return run(x, self.weight)

    return Layer


async def passes(bench: Bench, room: int, peer: str) -> Figures:
    nbytes = bench.size(64 << 20, 1 << 16)
    framework(bench, "torch")
    with slow_bus(bench, nbytes, _UPLOAD_SECONDS) if bench.standin else nullcontext():
        torch, place = load("torch", bench.device), torch_device(bench.device)
        weights = [torch.full((nbytes // 4,), at + 1.0) for at in range(_LAYERS)]

        def model() -> Any:
            blocks = torch.nn.Sequential(*map(_layer(torch), weights))
            return torch.nn.Sequential(blocks)  # diffusers looks for such a child.

        async def milliseconds(one: Any) -> float:
            count, start = bench.size(3, 1), time.perf_counter()
            for _ in range(count):
                one(x)
            torch.cuda.synchronize(place)
            return 1000 * (time.perf_counter() - start) / count

        with bench.executing():
            ours, theirs = offload(model(), bench.device, memory_limit=room * nbytes), model()
            if peer == "diffusers":
                load("diffusers.hooks", bench.device).apply_group_offloading(
                    theirs, place, num_blocks_per_group=1, use_stream=True
                )
            elif peer == "accelerate":
                load("accelerate", bench.device).cpu_offload(theirs, place)
            else:
                theirs.to(place)
            x = torch.zeros(1, device=place)
            for one in (ours, theirs) * 2:  # Both learn the order from a first pass.
                expect(one(x).item() == sum(range(_LAYERS + 1)), "an offloaded model")
        contenders = [functools.partial(milliseconds, one) for one in (ours, theirs)]
        return Figures("ms", *await medians(bench.size(7, 1), *contenders))
