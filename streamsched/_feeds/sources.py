"""What is known of whatever a user's batches come from."""

from __future__ import annotations

from collections.abc import AsyncIterable, Iterable
from typing import Any

import numpy as np

from .._torch import loaders


def check_batches(batches: object) -> None:
    if not isinstance(batches, Iterable | AsyncIterable) and not hasattr(batches, "__getitem__"):
        raise TypeError(f"batches is an iterable, not {type(batches).__name__}")


def is_listed(batches: object) -> bool:
    """Whether pulling runs none of the user's code."""
    return type(batches) in (list, tuple) or isinstance(batches, np.ndarray)


def refills(batches: Any) -> bool:
    """Whether pulling a batch may change the one before."""
    return not (is_listed(batches) or loaders.has_workers(batches) or loaders.stacks(batches))


def not_the_end(error: BaseException, culprit: str) -> BaseException:
    """The caller's loop would take a `StopAsyncIteration` for the end of the batches."""
    if not isinstance(error, StopAsyncIteration | StopIteration):
        return error
    wrapper = RuntimeError(f"{culprit} raised {type(error).__name__}")
    wrapper.__cause__ = error
    return wrapper
