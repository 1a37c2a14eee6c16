"""The hand-written contenders again, in PyTorch and in CuPy."""

from __future__ import annotations

import importlib
import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamsched import Device
from streamsched._bench import overlap, request
from streamsched._bench.bench import SOURCE, Bench
from streamsched._bench.host_cost import N, checked
from streamsched._bench.measure import Figures, Skip, expect, medians, microseconds_since
from streamsched._bench.peer import Peer

Host = NDArray[Any]


class Framework(ABC):
    """One framework on one GPU, with its own streams. It blocks its thread while it waits."""

    @abstractmethod
    def launches(self, count: int, n: int) -> tuple[float, Host]:
        """Run a chain of saxpy launches and records. Return the microseconds each, and `y`."""

    @abstractmethod
    def request(self, host: Host) -> Host:
        """Return five times an array, through an upload, two kernels and a download."""

    @abstractmethod
    def pipeline(
        self,
        outputs: list[Host],
        ticks: int,
        batches: list[Host],
        consume: Callable[[Host], object],
    ) -> None:
        """Do as `ThreeStreams.run`."""


class Torch(Framework):
    def __init__(self, device: Device, peer: Callable[[], Peer]) -> None:
        self._torch = torch = load("torch", device)
        if not torch.cuda.is_available():
            raise Skip(f"this build of PyTorch does not run on {device}")
        self._device = torch.device("cuda", device.index)
        self._streams = [torch.cuda.Stream(self._device) for _ in range(3)]
        self._peer = peer

    def launches(self, count: int, n: int) -> tuple[float, Host]:
        torch, stream = self._torch, self._streams[0]
        with torch.cuda.stream(stream):
            x, y = torch.ones(n, device=self._device), torch.zeros(n, device=self._device)
            event = stream.record_event()
            stream.synchronize()
            start = time.perf_counter()
            for _ in range(count):
                y.add_(x, alpha=2.0)
                event.record(stream)
            event.synchronize()
            return microseconds_since(start) / count, y.cpu().numpy()

    def request(self, host: Host) -> Host:
        with self._torch.cuda.stream(self._streams[0]):
            x = self._torch.from_numpy(host).to(self._device, non_blocking=True)
            result: Host = (x * 2.0).add_(x, alpha=3.0).cpu().numpy()
        return result

    def pipeline(
        self,
        outputs: list[Host],
        ticks: int,
        batches: list[Host],
        consume: Callable[[Host], object],
    ) -> None:
        # PyTorch has no kernel that takes a set time, so cuda.core puts ours on its stream.
        torch, peer, depth = self._torch, self._peer(), len(outputs)
        upload, compute, download = self._streams
        config, scalar = peer.core.LaunchConfig(grid=1, block=1), np.int64(ticks)
        sources, targets = ([torch.from_numpy(one) for one in side] for side in (batches, outputs))
        ring = [torch.empty_like(target, device=self._device) for target in targets]
        downloaded = [torch.cuda.Event() for _ in ring]
        with peer.bound():
            same = peer.core.Stream.from_handle(compute.cuda_stream)
            for number in range(len(batches) + depth):
                slot = number % depth
                if number >= depth:
                    downloaded[slot].synchronize()
                    consume(outputs[slot])
                if number < len(batches):
                    x = ring[slot]
                    with torch.cuda.stream(upload):
                        x.copy_(sources[number], non_blocking=True)
                    compute.wait_stream(upload)
                    arguments = scalar, x.data_ptr(), np.int32(len(x))
                    peer.core.launch(same, config, peer.kernels["stage"], *arguments)
                    download.wait_stream(compute)
                    with torch.cuda.stream(download):
                        targets[slot].copy_(x, non_blocking=True)
                    downloaded[slot].record(download)


class CuPy(Framework):
    def __init__(self, device: Device, source: str) -> None:
        self._cupy = cupy = load("cupy", device)
        self._device = cupy.cuda.Device(device.index)
        with self._device:
            module = cupy.RawModule(code=source)
            self._saxpy, self._scale, self._stage = map(
                module.get_function, ("saxpy", "scale", "stage")
            )
            self._streams = [cupy.cuda.Stream(non_blocking=True) for _ in range(3)]

    def launches(self, count: int, n: int) -> tuple[float, Host]:
        cupy, saxpy = self._cupy, self._saxpy
        with self._device, self._streams[0] as stream:
            x, y = cupy.ones(n, "float32"), cupy.zeros(n, "float32")
            arguments = np.float32(2), x, y, np.int32(n)
            event = cupy.cuda.Event(disable_timing=True)
            stream.synchronize()
            start = time.perf_counter()
            for _ in range(count):
                saxpy((1,), (n,), arguments)
                event.record(stream)
            event.synchronize()
            return microseconds_since(start) / count, y.get()

    def request(self, host: Host) -> Host:
        cupy, n = self._cupy, host.size
        with self._device, self._streams[0]:
            x, y = cupy.asarray(host), cupy.empty(n, "float32")
            self._scale((1,), (n,), (np.float32(2.0), x, y, np.int32(n)))
            self._saxpy((1,), (n,), (np.float32(3.0), x, y, np.int32(n)))
            result: Host = y.get()
        return result

    def pipeline(
        self,
        outputs: list[Host],
        ticks: int,
        batches: list[Host],
        consume: Callable[[Host], object],
    ) -> None:
        cupy, depth = self._cupy, len(outputs)
        upload, compute, download = self._streams
        with self._device:
            ring = [cupy.empty(output.shape, output.dtype) for output in outputs]
            downloaded = [cupy.cuda.Event(disable_timing=True) for _ in ring]
            for number in range(len(batches) + depth):
                slot = number % depth
                if number >= depth:
                    downloaded[slot].synchronize()
                    consume(outputs[slot])
                if number < len(batches):
                    x = ring[slot]
                    x.set(batches[number], stream=upload)
                    compute.wait_event(upload.record())
                    with compute:
                        self._stage((1,), (1,), (np.int64(ticks), x, np.int32(x.size)))
                    download.wait_event(compute.record())
                    x.get(stream=download, out=outputs[slot], blocking=False)
                    downloaded[slot].record(download)


def load(name: str, device: Device) -> Any:
    try:
        return importlib.import_module(name)
    except ImportError:
        raise Skip(f"the peer, {name}, is not installed for {device}") from None


def framework(bench: Bench, name: str) -> Framework:
    """Return `torch` or `cupy` as a peer, or raise `Skip`."""
    if bench.device.backend == "cpu" or (bench.standin is not None and name != "torch"):
        raise Skip(f"the peer, {name}, needs a real GPU")
    if name == "torch":
        return Torch(bench.device, lambda: bench.peer)
    return CuPy(bench.device, SOURCE.read_text(encoding="utf-8"))


async def launches(bench: Bench, name: str) -> Figures:
    other, count = framework(bench, name), bench.size(2000, 100)
    async with bench.instant() as (sched, module):
        _, submit = await checked(bench, sched, module, "launch")
        with bench.executing():
            expect((other.launches(8, N)[1] == 16).all(), name)

        async def ours() -> float:
            start = time.perf_counter()
            submit(count)
            await sched.join()
            return microseconds_since(start) / count

        async def theirs() -> float:
            return other.launches(count, N)[0]

        return Figures("us", *await medians(bench.size(41, 1), ours, theirs))


async def requests(bench: Bench, name: str) -> Figures:
    other = framework(bench, name)

    async def serve(host: Host) -> Host:
        return other.request(host)

    async with bench.instant() as (sched, module):
        return await request.compare(bench, sched, module, [serve])


async def pipeline(bench: Bench, name: str) -> Figures:
    other = framework(bench, name)
    async with overlap.three_stages(bench) as stages:

        async def theirs(batches: list[Host], consume: Callable[[Host], object]) -> None:
            other.pipeline(stages.outputs, bench.ticks(overlap.STAGE), batches, consume)

        return await stages.compare(stages.from_list, theirs)
