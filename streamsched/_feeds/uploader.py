"""A prefetcher's uploads: into PyTorch's own tensors, and into arrays that outlive their pass."""

from __future__ import annotations

from functools import partial
from typing import Any

from numpy.typing import NDArray

from .._arrays import outlive_closing, view_of_host
from .._backends import GPU_BACKENDS
from .._calls import Mover, copyable
from .._containers import transform
from .._engine import READ, Future, Tracker, host_step
from .._memory import View
from .._runtime import Runtime, Scope, collecting, raise_first, wait_for_all
from .._torch import moving, prefetching
from .feeder import Pulled
from .sources import not_the_end
from .uploads import SMALL, upload_lent


class Upload(Mover):
    """One batch on its way. One thread starts it, and then any may wait for it."""

    def __init__(self, runtime: Runtime, is_lent: bool, stream: Any) -> None:
        super().__init__(runtime.scope, "prefetch")
        self.device = runtime.states[0].device
        self._runtime, self._is_lent = runtime, is_lent
        self._tensors = prefetching.Batch(self.device, stream)
        self._pairs: list[tuple[View, NDArray[Any]]] = []
        #: What plans it in the background, if anything does; and what that has submitted.
        self._job: list[Future] = []
        self._readers: list[Future] = []
        self._tasks: list[Future] = []

    def start_soon(self, pulled: Pulled, limiter: int) -> None:
        step = host_step(partial(self.start, pulled), limiter)
        self._job.append(self._runtime.engine.submit("prefetch", [step]))

    def start(self, pulled: Pulled) -> None:
        runtime = self._runtime
        try:
            with self._tensors:
                pulled.batch = self.move(pulled.batch)
            with collecting(runtime) as tasks:
                self._submit(runtime.scope)
            self._tasks = tasks.futures()
        except Exception as error:
            pulled.batch, pulled.error = None, not_the_end(error, "moving a batch")
        finally:
            self._pairs = []
            del pulled  # An error's traceback holds this frame.

    def _submit(self, scope: Scope) -> None:
        runtime, small = self._runtime, None
        for target, host in self._pairs:
            source = view_of_host(runtime, host)
            if source.nbytes <= SMALL:
                self.snapshot(small := small or runtime.row("upload"), target, source)
            elif self._is_lent:
                self._readers += upload_lent(scope, target, source)
            else:
                steps = runtime.copier.plan_copy([(target, source)], "upload", 0)
                runtime.submit_steps(scope, "upload", steps)
        if small is not None:
            runtime.submit(small, scope)

    async def until_read(self) -> None:
        await self._wait_for(self._job)
        await self._wait_for(self._readers)

    async def until_done(self) -> None:
        await self._wait_for(self._job)
        await self._wait_for(self._tasks)

    def hand_over(self, batch: Any) -> Any:
        """On the consumer's thread, once it is done."""
        raise_first(self._runtime.engine, self._job + self._tasks)
        linked = self._tensors.hand_over()
        return transform(batch, lambda leaf, _: linked.get(id(leaf), leaf)) if linked else batch

    async def _wait_for(self, futures: list[Future]) -> None:
        if not all(future._finished for future in futures):
            await wait_for_all(self._runtime.engine, futures)

    # As a mover

    def takes_whole(self, container: Any) -> bool:
        return moving.moves_itself(container)

    def upload(self, leaf: Any, source: NDArray[Any], label: object) -> Any:
        array = self.place(copyable(self._runtime, self.call, label, source, READ), label)
        self._pairs.append((array._view, source))
        return outlive_closing(array)

    def move_tensor(self, tensor: Any, label: object) -> Any:
        moved, source = self._tensors.place(tensor, f"prefetch: {label}")
        if self.device.backend in GPU_BACKENDS and source.size:
            layout = moved.data_ptr(), source.shape, None, source.dtype
            self._pairs.append((View(*layout, 0, Tracker(), moved), source))
        return moved

    def move_whole(self, value: Any, label: object) -> Any:
        return self._tensors.move(value, f"prefetch: {label}")
