"""Stands for a loader, and has its batches on the device before the loop wants them."""

from __future__ import annotations

import copy
import weakref
from collections.abc import AsyncIterable, Iterable, Mapping
from typing import Any, Generic, TypeVar, overload

from numpy.typing import NDArray

from ._arrays import Array
from ._backends import resolve
from ._calls import values
from ._feeds import Pass, Settings, check_batches
from ._runtime import run_blocking
from ._scheduler import Scheduler
from ._torch import devices

T = TypeVar("T")
K = TypeVar("K")


@overload
def prefetch(
    batches: Iterable[NDArray[Any]] | AsyncIterable[NDArray[Any]],
    device: Any = "auto",
    *,
    depth: int = 2,
    background: bool | None = None,
) -> Prefetcher[Array]: ...
@overload
def prefetch(
    batches: Iterable[Mapping[K, NDArray[Any]]] | AsyncIterable[Mapping[K, NDArray[Any]]],
    device: Any = "auto",
    *,
    depth: int = 2,
    background: bool | None = None,
) -> Prefetcher[Mapping[K, Array]]: ...
@overload
def prefetch(
    batches: Iterable[T] | AsyncIterable[T],
    device: Any = "auto",
    *,
    depth: int = 2,
    background: bool | None = None,
) -> Prefetcher[T]: ...
def prefetch(
    batches: Any, device: Any = "auto", *, depth: int = 2, background: bool | None = None
) -> Prefetcher[Any]:
    """Wrap a loader, so that its batches are loaded and uploaded up to `depth` ahead.

    Each is what `.to(device)` on its leaves would give, with NumPy arrays as `Array`s. `background`
    says whether another thread may pull from the source. By default, only where that is safe.
    """
    check_batches(batches)
    depth = values.count("depth", depth)
    if background is not None and not isinstance(background, bool):
        raise TypeError(f"background is True, False or None, not {type(background).__name__}")
    chosen = resolve(devices.preferred(device))[0]
    return Prefetcher(
        Settings(batches, lambda: Scheduler(chosen, streams=1)._open(), chosen, depth, background)
    )


class Prefetcher(Generic[T]):
    """Each `for` is a pass over the source, whose attributes it has."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        #: The one that `next` takes from, and all that may be under way.
        self._own: Pass[T] | None = None
        self._passes: weakref.WeakSet[Pass[T]] = weakref.WeakSet()

    def __len__(self) -> int:
        return len(self._settings.batches)

    def __bool__(self) -> bool:
        return True

    def __iter__(self) -> Pass[T]:
        run_blocking((new := self._pass()).start())
        return new

    def __aiter__(self) -> Pass[T]:
        return self._pass()

    def __next__(self) -> T:
        self._own = self._own or self._pass()
        return next(self._own)

    async def __anext__(self) -> T:
        self._own = self._own or self._pass()
        return await anext(self._own)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(f"a prefetcher has no attribute {name!r}")
        found = getattr(self._settings.batches, name)
        return {"state_dict": self._state_dict, "load_state_dict": self._load}.get(name, found)

    def __setattr__(self, name: str, value: Any) -> None:
        if name.startswith("_"):
            super().__setattr__(name, value)
        else:
            setattr(self._settings.batches, name, value)

    def __repr__(self) -> str:
        return (
            f"<Prefetcher of a {type(self._settings.batches).__name__}, on {self._settings.device}>"
        )

    def _pass(self) -> Pass[T]:
        """An iterator has only one at a time."""
        for old in self._passes if self._settings.is_iterator else ():
            if not old.is_over:
                return old
        new: Pass[T] = Pass(self._settings)
        self._passes.add(new)
        return new

    def _state_dict(self) -> Any:
        if (state := self._settings.state) is None:
            return self._settings.batches.state_dict()
        if isinstance(state, Exception):
            raise copy.copy(state)
        return copy.deepcopy(state)

    def _load(self, *args: Any, **kwargs: Any) -> Any:
        for old in self._passes:
            old.stop()
        self._own = None
        self._settings.forget()
        return self._settings.batches.load_state_dict(*args, **kwargs)
