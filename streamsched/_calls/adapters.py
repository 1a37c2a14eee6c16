"""What a function's wrappers hide: its library, and its name."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, Final, NamedTuple, TypeVar

from .._arrays import Library, inside
from .._torch import library as torch

_T = TypeVar("_T")
_MAX_WRAPPERS: Final = 64


class Adapter(NamedTuple):
    name: str
    library: Library
    is_ordered: bool
    fn: Callable[..., Any]


def adapt(
    name: str, library: Library, fn: Callable[..., _T], independent: bool
) -> Callable[..., _T]:
    adapter = Adapter(name, library, not independent, fn)

    def adapted(*args: Any, **kwargs: Any) -> _T:
        if (running := inside.running) is None:
            raise TypeError(f"a function from {name} is run by sched.run_on_stream")
        result: _T = running.call.adapt(adapter, args, kwargs)
        return result

    # Not functools.wraps, which would copy a model's whole __dict__ and hide the signature.
    adapted.__name__ = describe(name, fn, type(fn).__name__)[0]
    adapted.__dict__["_adapter"] = adapter
    return adapted


def describe(call: str, fn: Any, nameless: str) -> tuple[str, Adapter | None]:
    """Check a function, and return its name and the adapter that it leads to."""
    if not callable(fn):
        raise TypeError(f"{call} takes a function, not {type(fn).__name__}")
    if inspect.iscoroutinefunction(fn):
        raise TypeError(f"{call} runs its function on a thread, so that cannot be async")
    layers = list(_layers(fn))
    models = filter(None, map(torch.name_of_model, layers))
    names = (one.__name__ for one in layers if isinstance(getattr(one, "__name__", None), str))
    adapters = (getattr(one, "_adapter", None) for one in (*layers, type(layers[-1]).__call__))
    adapter = next((one for one in adapters if type(one) is Adapter), None)
    return next(models, None) or next(names, nameless), adapter


def _layers(fn: Any) -> Iterator[Any]:
    for _ in range(_MAX_WRAPPERS):
        yield fn
        if (fn := fn.func if isinstance(fn, partial) else getattr(fn, "__wrapped__", None)) is None:
            return
