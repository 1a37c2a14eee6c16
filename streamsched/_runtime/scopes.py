"""Entering and leaving the scopes that tasks are submitted in."""

from __future__ import annotations

import reprlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from .._backends import Device
from .._engine import PRIORITIES
from .._torch import devices
from .native import Collector, Scope
from .runtime import Runtime
from .stream import Stream


def scope_on(runtime: Runtime, place: object) -> Scope:
    scope = runtime.scope
    if place is None:
        return scope
    if isinstance(place, Stream):
        if place not in runtime.streams[: len(runtime.own_streams)]:
            raise ValueError(f"{place!r} belongs to another scheduler")
        return scope.on(runtime.states[runtime.own_streams[place.id].device], place.id)
    place = devices.ours(place)
    if not isinstance(place, Device | str):
        raise TypeError(
            f"on takes a device, its name or one of sched.streams, not {type(place).__name__}"
        )
    for state in runtime.states:
        if str(state.device) in (str(place), f"{place}:0"):
            return scope.on(state)
    raise ValueError(f"{place} is not among this scheduler's devices: {runtime.device_names}")


def scope_at(runtime: Runtime, level: object) -> Scope:
    if not isinstance(level, str) or level not in PRIORITIES:
        kind = ValueError if isinstance(level, str) else TypeError
        raise kind(f'a priority is "high", "normal" or "low", not {reprlib.repr(level)}')
    if level == "high":
        for number in runtime.unused_urgent:
            runtime.engine.streams.set_urgent(number)
            runtime.streams[number]._kind = "priority"
        runtime.unused_urgent = []
    return runtime.scope.at_priority(PRIORITIES.index(level))


@contextmanager
def entered(runtime: Runtime, scope: Scope) -> Iterator[None]:
    outer = runtime.scope
    token = runtime.scopes.set(scope)
    try:
        yield
    finally:
        # A generator's block can end in another async task, or inside a later block.
        in_turn = False
        if runtime.scope is scope:
            with suppress(ValueError):
                runtime.scopes.reset(token)
                in_turn = True
        if not in_turn and scope is not outer:
            scope.abandon(outer)


@contextmanager
def collecting(runtime: Runtime, children: bool = False) -> Iterator[Collector]:
    """Collect the caller's submissions. An exception withdraws those not yet issued."""
    runtime.refuse_capture("group")
    collector = Collector(children)
    try:
        with entered(runtime, runtime.scope.in_group(collector)):
            yield collector
    except GeneratorExit:
        raise  # What its consumer has submitted since the last `yield` is in the group too.
    except BaseException:
        runtime.engine.cancel(collector.futures())
        raise
    finally:
        collector.close()
