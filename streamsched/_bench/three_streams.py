"""The pipeline as it is written by hand."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .peer import Peer


class ThreeStreams:
    """A stream for each stage, and a ring of buffers and events that is made once.

    It blocks its thread, spins while it waits, and lends each result only until the next.
    """

    def __init__(self, peer: Peer, outputs: list[NDArray[Any]], ticks: int) -> None:
        self._peer = peer
        self._outputs = outputs
        self._ticks = np.int64(ticks)
        device = peer.device
        with peer.bound():
            self._streams = [device.create_stream() for _ in range(3)]
            self._ring = [
                (
                    device.allocate(output.nbytes, stream=self._streams[0]),
                    peer.buffer(output),
                    *[device.create_event() for _ in self._streams],
                )
                for output in outputs
            ]

    async def run(
        self, batches: list[NDArray[Any]], consume: Callable[[NDArray[Any]], object]
    ) -> None:
        peer, depth = self._peer, len(self._ring)
        launch, stage = peer.core.launch, peer.kernels["stage"]
        config, size = peer.core.LaunchConfig(grid=1, block=1), np.int32(batches[0].size)
        upload, compute, download = self._streams
        sources = [peer.buffer(batch) for batch in batches]
        with peer.bound():
            for number in range(len(batches) + depth):
                x, output, uploaded, computed, downloaded = self._ring[number % depth]
                if number >= depth:
                    downloaded.sync()
                    consume(self._outputs[number % depth])
                if number < len(batches):
                    x.copy_from(sources[number], stream=upload)
                    compute.wait(upload.record(uploaded))
                    launch(compute, config, stage, self._ticks, x, size)
                    download.wait(compute.record(computed))
                    x.copy_to(output, stream=download)
                    download.record(downloaded)

    def close(self) -> None:
        with self._peer.bound():
            for resources in (*self._ring, self._streams):
                for resource in resources:
                    resource.close()
