"""Gathers requests into batches while the device is busy."""

from __future__ import annotations

import inspect
import itertools
import threading
from collections import deque
from collections.abc import Callable, Hashable
from contextlib import suppress
from functools import partial
from typing import Any

from .._calls import Submitter, is_downloaded
from .._containers import transform
from .._engine import Failure, Future, clear_frames, host_step
from .._errors import Error
from .._runtime import (
    Runtime,
    Task,
    collecting,
    context_for_thread,
    entered,
    run_blocking,
    running_loop,
    wait_for_all,
)
from .native import Intake, Request, request_of
from .splitting import split
from .stacking import Stacker


class Batcher(Intake):
    """Call it with a request, from any thread or loop. The task resolves to the request's rows.

    The GIL guards it, and one thread at a time starts batches.
    """

    def __init__(
        self,
        sched: Submitter,
        runtime: Runtime,
        step: Callable[..., Any],
        max_size: int,
        depth: int,
        collate: Callable[[list[Any]], Any] | None,
        key: Callable[[Any], Hashable] | None,
        size: Callable[[Any], int] | None,
        isolate: bool,
    ) -> None:
        super().__init__(runtime, max_size, key, size, collate is None)
        self._sched, self._runtime, self._step = sched, runtime, step
        self._depth, self._collate, self._isolate = depth, collate, isolate
        self._scope, self._context = runtime.scope.bare(), context_for_thread()
        #: The halves of failed batches.
        self._retries: deque[list[Request]] = deque()
        #: Each batch in flight, by its identity.
        self._flights: dict[int, list[Request]] = {}
        self._starting = threading.Lock()
        #: The loop that has been asked to start batches, until it does.
        self._asked: object = None
        #: A worker's job that does, and whether that has yet to begin.
        self._job: Future | None = None
        self._is_due = False
        runtime.batchers.add(self)

    def finish(self) -> None:
        """For closing: return once each request has ended."""
        engine = self._runtime.engine
        self._start_all()
        requests = filter(None, map(request_of, engine.unfinished()))
        ours = [one.task for one in requests if one.intake is self and one.task]
        run_blocking(wait_for_all(engine, ours))

    def _explain(self, request: Request) -> str:
        if request.batch is None:
            return f"waits for a batch; {len(self._flights)} of depth={self._depth} are in flight"
        left = [f"{one._name!r} (#{one._number})" for one in request.batch if not one._finished]
        return (
            f"is in a batch, which waits for {left[0]}"
            if left
            else "is in a batch that is starting"
        )

    # Starting batches

    def _ask(self, off_loop: bool) -> None:
        """Have batches started at the end of this loop's turn, or else on a worker."""
        loop = None if off_loop else running_loop()
        if loop is not None and self._asked is loop:
            return
        runtime = self._runtime
        if loop is not None:
            (getattr(loop, "run_sync_soon", None) or loop.call_soon)(self._start_all)
            self._asked = loop
        elif runtime.engine.fault is None and not (self._job and self._is_due):
            with suppress(Error):  # The scheduler has ended, and its requests with it.
                self._is_due, self._job = True, None
                self._job = runtime.engine.submit(
                    "batching", [host_step(self._start_all, runtime.overseers)]
                )

    def _start_all(self) -> None:
        self._asked, self._is_due = None, False
        while self._can_start() and self._starting.acquire(blocking=False):
            try:
                if self._can_start():
                    batch, unwanted = (
                        (self._retries.popleft(), []) if self._retries else self._take()
                    )
                    if unwanted:
                        self._runtime.engine.cancel(unwanted)
                    if batch:
                        self._context.run(self._runtime.as_admitted, partial(self._start, batch))
            finally:
                self._starting.release()

    def _can_start(self) -> bool:
        return len(self._flights) < self._depth and bool(self._retries or self._has_waiting())

    def _start(self, batch: list[Request]) -> None:
        runtime, name = self._runtime, f"batch of {len(batch)}"
        self._flights[id(batch)] = batch
        self._has_room = False
        if len(self._flights) < self._depth:  # In this order, since another may land meanwhile.
            self._has_room = True
        scope = self._scope.at_priority(max([one.priority for one in batch]))
        tasks: list[Future] = []
        for request in batch:
            request.batch = tasks
        try:
            with entered(runtime, scope), collecting(runtime) as members:
                stacker = Stacker(runtime.scope, name)
                if self._collate is None:
                    given = stacker.stack(
                        batch[0].kind[0], zip(*[one.parts for one in batch], strict=True)
                    )
                else:
                    given = stacker.move(self._collate([one.parts[0] for one in batch]))
                stacker.submit()
                returned = self._step(*given) if isinstance(given, tuple) else self._step(given)
                del given, stacker
                result = transform(returned, self._download, "the result", fresh=True)
                tasks += members.futures()
        except BaseException as error:
            self._land(batch, error=error)
            if isinstance(error, KeyboardInterrupt):
                raise
        else:
            self._follow(batch, tasks, result)

    def _download(self, leaf: Any, _: object) -> Any:
        if inspect.iscoroutine(leaf):
            leaf.close()
            raise TypeError(
                "batched: step submits tasks and returns at once, so it cannot be async"
            )
        is_moved = isinstance(leaf, Task) or is_downloaded(leaf)
        return self._sched.to_host(leaf, name="download") if is_moved else leaf

    # Ending them, on whichever thread hears of it

    def _follow(self, batch: list[Request], tasks: list[Future], result: Any) -> None:
        engine = self._runtime.engine
        if last := next((one for one in reversed(tasks) if not one._finished), None):
            return engine.when_finished(last, partial(self._follow, batch, tasks, result))
        failed = [task for task in tasks if task._failure is not None]
        # The requests report them, so each counts as seen. One at fault has the cause itself.
        errors = [
            engine.failures.error_of(one)
            for one in sorted(failed, key=lambda one: not one._at_fault)
        ]
        if errors:
            return self._land(batch, error=errors[0])
        try:
            parts = split(transform(result, _result_of), len(batch))
        except Exception as error:
            self._land(batch, error=error)
        else:
            self._land(batch, parts)

    def _land(
        self,
        batch: list[Request],
        parts: list[Any] | None = None,
        error: BaseException | None = None,
    ) -> None:
        engine, tasks = self._runtime.engine, [one.task for one in batch]
        if error is not None:
            clear_frames(error)
        if error is not None and self._isolate and len(batch) > 1 and engine.fault is None:
            self._retries += batch[: len(batch) // 2], batch[len(batch) // 2 :]
        else:
            failure = None if error is None else Failure("a batch", error)
            engine.settle(tasks, parts or itertools.repeat(None), failure)
        self._flights.pop(id(batch), None)
        self._has_room = True
        if self._can_start():
            self._ask(off_loop=True)


def _result_of(leaf: Any, _: object) -> Any:
    return leaf.result() if isinstance(leaf, Task) else leaf
