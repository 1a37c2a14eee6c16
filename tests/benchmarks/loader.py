"""A training loop over a `DataLoader`, with equal load, upload and step times."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any

import anyio

from streamsched import prefetch
from streamsched._bench.bench import Bench
from streamsched._bench.measure import Figures, expect, medians

from .frameworks import load
from .model import SECONDS, slow_bus

_Batch = dict[str, Any]
_SIZE = 1 << 15
#: Batches that are not timed, since workers take a while to start.
_WARM = 8


class _Samples:
    def __init__(self, torch: Any, count: int) -> None:
        self._torch, self._count = torch, count

    def __len__(self) -> int:
        return self._count

    def __getitem__(self, at: int) -> _Batch:
        ready = time.perf_counter() + SECONDS
        sample = {key: self._torch.full((_SIZE,), float(at)) for key in "xyz"}
        time.sleep(max(ready - time.perf_counter(), 0))
        return sample


def _by_hand(torch: Any, loader: Iterable[_Batch], target: Any) -> Iterator[_Batch]:
    side, ready = torch.cuda.Stream(target), None
    for batch in loader:
        with torch.cuda.stream(side):
            upcoming = {key: one.to(target, non_blocking=True) for key, one in batch.items()}
            uploaded = side.record_event()
        if ready is not None:
            yield ready
        stream = torch.cuda.current_stream(target)
        stream.wait_event(uploaded)
        for one in upcoming.values():
            one.record_stream(stream)
        ready = upcoming
    yield ready


async def training(bench: Bench, ours: str, peer: str, figure: str = "rate") -> Figures:
    with slow_bus(bench, 3 * 4 * _SIZE):
        torch = load("torch", bench.device)
        target = torch.device("cuda", bench.device.index)

        def feed(kind: str, count: int) -> Iterable[_Batch]:
            loader = partial(torch.utils.data.DataLoader, _Samples(torch, count), batch_size=None)
            if kind == "workers":
                return prefetch(loader(num_workers=2), bench.device)
            if kind == "background":
                return prefetch(loader(), bench.device, background=True)
            if kind == "by hand":
                return _by_hand(torch, loader(num_workers=2, pin_memory=True), target)
            return ({key: one.to(target) for key, one in batch.items()} for batch in loader())

        def measure(kind: str) -> float:
            count, fetching = bench.size(100, 2), 0.0
            batches = iter(feed(kind, _WARM + count))
            for at in range(-_WARM, count):
                if not at:
                    start, fetching = time.perf_counter(), 0.0
                before = time.thread_time()
                batch = next(batches)
                fetching += time.thread_time() - before
                torch.cuda._sleep(round(SECONDS * 1e9))
                torch.cuda.current_stream(target).synchronize()  # As reading the loss does.
                del batch
            return (
                count / (time.perf_counter() - start)
                if figure == "rate"
                else 1e6 * fetching / count
            )

        def check(kind: str) -> None:
            with bench.executing():
                expect([batch["z"][-1].item() for batch in feed(kind, 3)] == [0, 1, 2], kind)

        contenders: list[Callable[[], Any]] = []
        for kind in ours, peer:
            await anyio.to_thread.run_sync(check, kind)
            contenders.append(partial(anyio.to_thread.run_sync, measure, kind))
        figures = await medians(bench.size(5, 1), *contenders)
    return Figures("batches/s" if figure == "rate" else "us", *figures)
