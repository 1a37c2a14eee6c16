"""Says why a task has not ended, on request or when nothing moves."""

from __future__ import annotations

import logging
import math
import threading
import time
from collections.abc import Iterator, Sequence
from typing import Final

from .._engine import ANY_STREAM, PRIORITIES, Engine, Future, Stage, Wait, Work, start_thread
from .stream import Stream

#: Of a long chain, so many tasks at each end are shown; and of each task, so many waits.
_ENDS_SHOWN: Final = 8
_WAITS_SHOWN: Final = 4

_logger: Final = logging.getLogger("streamsched")


def explain(task: Future) -> str:
    engine, streams = task._runtime.engine, task._runtime.streams
    engine.poll()
    stages = engine.explain(task)
    if task._finished or not stages:
        engine.poll()
        return f"{_title(task)} {_ending(task)}"
    if (hidden := len(stages) - 2 * _ENDS_SHOWN) > 0:
        head, tail = _lines(stages[:_ENDS_SHOWN], streams), _lines(stages[-_ENDS_SHOWN:], streams)
        return "\n".join([*head, f"... through {hidden:,} more ...", *tail])
    return "\n".join(_lines(stages, streams))


def _title(future: Future) -> str:
    return f"{future._name!r} (#{future._number})" if future._number else repr(future._name)


def _ending(task: Future) -> str:
    failure = task._failure
    if failure is None:
        return "is done" if task._counted else "was captured, not run"
    if failure.withdrawn:
        return f"did not run, since {failure.name!r} was withdrawn"
    return f"has failed, with the error of {failure.name!r}: {failure.summary}"


def _lines(stages: Sequence[Stage], streams: Sequence[Stream]) -> Iterator[str]:
    for stage in stages:
        level = PRIORITIES[stage.priority]
        rank = "" if level == "normal" else f", at {level} priority"
        yield f"{_title(stage.future)} {_state(stage, streams)}{rank}"
        for wait in stage.waits[:_WAITS_SHOWN]:
            yield f"    it waits for {_title(wait.future)}, {_reason(wait)}"
        if (more := len(stage.waits) - _WAITS_SHOWN) > 0:
            yield f"    and for {more:,} more"


def _state(stage: Stage, streams: Sequence[Stream]) -> str:
    if stage.state == "skipped":
        return "will not run, but keeps its place in the order"
    if stage.work == Work.PROMISE:
        payload = stage.future._payload
        return str(payload.call.explain()) if payload and payload.call else "has ended"
    if stage.state == "ready":
        return f"is ready, and needs a {'worker' if stage.work == Work.HOST else 'stream'}"
    if stage.stream == ANY_STREAM:
        return "is running on a worker" if stage.state == "running" else "is held on the host"
    if stage.stream >= len(streams):
        return "stands for the work on another library's stream, which has not ended"
    stream = streams[stage.stream]
    place = f"stream {stream.id} ({stream.device} {stream.kind})"
    if stage.state == "running":
        return f"is running its function, for {place}"
    return f"is {'queued' if stage.waits else 'running'} on {place}"


def _reason(wait: Wait) -> str:
    if wait.reason == "turn":
        return "which is ahead of it there"
    if wait.reason == "order":
        return "which it was put after"
    if wait.reason == "object":
        return "which uses the same object"
    if wait.reason == "lane":
        return "an earlier call of with_torch or with_cupy, since those run in order"
    (start, stop), (first, last) = wait.bytes, wait.whole
    if not first:  # The host's memory and other libraries' are known by address.
        return f"which {wait.reason} {stop - start:,} bytes at {start:#x}"
    span = f"bytes {start - first:,} to {stop - first:,}"
    return f"which {wait.reason} {span} of the array of {last - first:,} at {first:#x}"


class StallWatch:
    """Logs once each time that tasks are unfinished and none has ended for some seconds."""

    def __init__(self, engine: Engine, seconds: float) -> None:
        self._engine = engine
        self._seconds = seconds
        self._closed = threading.Event()
        self._thread: threading.Thread | None = None

    def start(self) -> None:
        self._thread = start_thread("stalls", self._watch)

    def close(self) -> None:
        self._closed.set()
        if self._thread is not None:
            self._thread.join()

    def _watch(self) -> None:
        engine = self._engine
        engine.threads.adopt()
        ended, due = -1, 0.0
        while not self._closed.wait(min(max(self._seconds / 4, 0.001), 1)):
            engine.poll()
            now = engine.submitted - engine.pending if engine.pending else -1
            if now != ended:
                ended, due = now, time.monotonic() + self._seconds
            elif engine.pending and time.monotonic() >= due:
                due = math.inf
                self._report()

    def _report(self) -> None:
        if tasks := self._engine.unfinished():
            text = "no task has ended for %g s. Of %d unfinished, the newest is:\n%s"
            _logger.warning(text, self._seconds, len(tasks), explain(tasks[-1]))
