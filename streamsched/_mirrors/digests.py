"""`check=True`: notices a change to a mirrored array that no task has made."""

from __future__ import annotations

import zlib
from functools import partial

import numpy as np

from .._engine import FENCE, OBSERVE, Access, RegionSet, Step, host_step
from .._errors import HazardError
from .._memory import View, raw
from .._runtime import Runtime


class _Digest:
    """Of some host memory that a device has a copy of. Only jobs that hold its bytes change it."""

    def __init__(self, view: View) -> None:
        self.view = view
        self.value: int | None = None

    def renew(self) -> bool:
        """Return whether the memory has changed."""
        before, self.value = self.value, zlib.crc32(np.ascontiguousarray(raw(self.view)).data)
        return before not in (None, self.value)


class Digests:
    """The stage's lock guards it. Without `check=True` it stays empty."""

    def __init__(self, runtime: Runtime) -> None:
        self._limiter = runtime.overseers
        self._all: RegionSet[_Digest] = RegionSet()

    def guard(self, name: str, view: View) -> Step:
        """Return a step that goes before a task which counts on a device's copy of a view."""
        place = view.access()
        if all(one.view.access().region != place.region for one in self._all.overlapping(place)):
            self._all.add(_Digest(view), place)
        return self._step(self._all.overlapping(place), OBSERVE, name)

    def around(self, place: Access, steps: list[Step]) -> list[Step]:
        """Return a write-back's steps, between a check and taking note of its change."""
        if not (digests := self._all.overlapping(place) if self._all else ()):
            return steps
        return [self._step(digests, FENCE, "flush"), *steps, self._step(digests, FENCE, None)]

    def forget(self, place: Access) -> None:
        for digest in self._all.overlapping(place) if self._all else ():
            self._all.discard(digest)

    def _step(self, digests: list[_Digest], mode: int, name: str | None) -> Step:
        accesses = tuple(one.view.access(mode) for one in digests)
        step = host_step(partial(_compare, digests, name), self._limiter, accesses)
        step.harmless = step.unordered = True
        return step


def _compare(digests: list[_Digest], name: str | None) -> None:
    changed = [digest.renew() for digest in digests]
    if name is not None and any(changed):
        raise HazardError(
            f"{name}: the host changed a mirrored array that a device has a copy of; "
            "change it in a task, such as run_on_host, or else make a new mirror"
        )
