"""Tasks in the order in which they end."""

from __future__ import annotations

from collections import deque
from collections.abc import AsyncIterator, Iterable
from functools import partial
from typing import Generic, TypeVar

from .native import Semaphore
from .task import Task

T = TypeVar("T")


class _Completions(Generic[T]):
    """No generator, so that it needs no closing and goes on after a cancelled wait."""

    def __init__(self, tasks: list[Task[T]]) -> None:
        engines = [task._engine() for task in tasks]
        self._left = len(tasks)
        self._ended: deque[Task[T]] = deque()
        for engine in dict.fromkeys(engines):
            engine.poll()
        if engines:
            self._arrivals = Semaphore(engines[0])
        for task, engine in zip(tasks, engines, strict=True):
            # Neither runs Python code, so no interrupt can strike between them.
            engine.when_finished(task, partial(self._ended.append, task))
            engine.when_finished(task, self._arrivals.release)

    def __aiter__(self) -> _Completions[T]:
        return self

    async def __anext__(self) -> Task[T]:
        if not self._left:
            raise StopAsyncIteration
        self._left -= 1
        try:
            await self._arrivals.acquire()
        except BaseException:
            self._left += 1
            raise
        return self._ended.popleft()


def as_completed(tasks: Iterable[Task[T]]) -> AsyncIterator[Task[T]]:
    """Iterate over tasks as they end, each once. Those that have ended come first, as given."""
    if not isinstance(tasks, Iterable):
        raise TypeError(f"as_completed takes an iterable of tasks, not {type(tasks).__name__}")
    given = list(tasks)
    for task in given:
        if not isinstance(task, Task):
            raise TypeError(f"as_completed takes tasks, not {type(task).__name__}")
    return _Completions(list(dict.fromkeys(given)))
