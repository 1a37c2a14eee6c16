"""What is known of whatever a user's batches come from."""

from __future__ import annotations

import sys
import traceback
import weakref
from collections.abc import AsyncIterable, Iterable, Iterator
from types import FunctionType, TracebackType
from typing import Any, Final

import numpy as np

from .._containers import PLAIN
from .._torch import loaders, prefetching


def check_batches(batches: object) -> None:
    if not isinstance(batches, Iterable | AsyncIterable) and not hasattr(batches, "__getitem__"):
        raise TypeError(f"batches is an iterable, not {type(batches).__name__}")


def is_listed(batches: object) -> bool:
    """Whether pulling runs none of the user's code."""
    return type(batches) in (list, tuple) or isinstance(batches, np.ndarray)


def refills(batches: Any) -> bool:
    """Whether pulling a batch may change the one before."""
    return not (is_listed(batches) or loaders.has_workers(batches) or loaders.stacks(batches))


def is_alone(holder: Any) -> bool:
    """Whether nothing else holds any part of `holder.batch`, so that nobody can refill it."""
    parts: list[Any] = [holder.batch] if sys.getrefcount(holder.batch) == 2 else [object()]
    for part in parts:
        if type(part) in (dict, list, tuple):
            items = part.values() if type(part) is dict else part
            counts = _counts(items)
            inner = [
                (one, n) for one, n in zip(items, counts, strict=True) if type(one) not in PLAIN
            ]
            if any(n != _HELD_ONCE for _, n in inner):
                return False
            parts += [one for one, _ in inner]
        elif not _owns_memory(part):
            return False
    return True


def _counts(items: Iterable[object]) -> list[int]:
    return list(map(sys.getrefcount, items))


_HELD_ONCE: Final = _counts([object()])[0]


def _owns_memory(leaf: Any) -> bool:
    if weakref.getweakrefcount(leaf):
        return False
    if type(leaf) is not np.ndarray:
        return isinstance(leaf, np.number) or prefetching.is_alone(leaf)
    if type(leaf.base) is np.ndarray and sys.getrefcount(leaf.base) == 2:
        return _owns_memory(leaf.base)
    return bool(leaf.flags.owndata)


def not_the_end(error: BaseException, culprit: str) -> BaseException:
    """The caller's loop would take a `StopAsyncIteration` for the end of the batches."""
    if not isinstance(error, StopAsyncIteration | StopIteration):
        return error
    wrapper = RuntimeError(f"{culprit} raised {type(error).__name__}")
    wrapper.__cause__ = error
    return wrapper


def cut_loose(error: BaseException) -> None:
    """Give an error, and those behind it, a traceback with the same lines but no variables.

    Since Python 3.12 its own frames hold all their callers, and so the loop and its source.
    """
    errors, seen = [error], {id(sys.exception())}
    while errors:
        if id(one := errors.pop()) not in seen:
            seen.add(id(one))
            entries, one.__traceback__ = list(traceback.walk_tb(one.__traceback__)), None
            for frame, line in reversed(entries):
                file, name = frame.f_code.co_filename, frame.f_code.co_name
                code = _never_started.__code__.replace(
                    co_filename=file, co_name=name, co_firstlineno=line or 0
                )
                blank = FunctionType(code, {})().gi_frame
                one.__traceback__ = TracebackType(one.__traceback__, blank, 0, line or 0)
            errors += filter(None, [one.__cause__, one.__context__])
            errors += one.exceptions if isinstance(one, BaseExceptionGroup) else ()


def _never_started() -> Iterator[None]:
    yield
