"""Turns captured tasks into the steps that each replay submits."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, Final

from .._backends import HOST, Command, Copy, GraphNode, Launch, Replay
from .._calls import Captured
from .._engine import (
    FENCE,
    INCIDENTAL,
    PROVISIONAL,
    READS,
    WRITES,
    Access,
    Program,
    Step,
    Tracker,
    Work,
    host_step,
)
from .._runtime import Runtime
from .plan import Turn, dependencies, schedule

#: Commands in one stored plan. With its waits and records it fits what the issue window leaves.
_MAX_PLANNED: Final = 112


class Segments:
    """Owns a graph's driver objects, arrays and kernels. Immutable once built.

    Device work becomes a native graph where the driver has them, and otherwise a stored plan on
    streams of its own. Staged copies and other host jobs cut the graph into segments.
    """

    def __init__(self, runtime: Runtime, tasks: Sequence[Captured], width: int) -> None:
        self._backend = runtime.backend
        self._tasks = tasks
        self._width = width
        self._releases = runtime.own(self)
        # Replays share the graph's streams and buffers, so they go one at a time.
        self.accesses = (*_footprint(tasks), Tracker().whole(FENCE))
        self.steps: list[Step] = []
        runs = itertools.groupby(range(len(tasks)), lambda at: tasks[at].step.work == Work.HOST)
        for on_host, run in runs:
            places = list(run)
            if on_host:
                steps = [tasks[place].step for place in places]
                self.steps += [host_step(step.function, step.limiter) for step in steps]
            else:
                self.steps += self._on_device(places[0], places[-1] + 1)

    def _on_device(self, start: int, stop: int) -> Iterator[Step]:
        if self._backend.has_graphs and _fit_one_graph(self._tasks[start:stop]):
            yield self._native(start, stop)
            return
        weight = 0
        for place in range(start, stop):
            commands = max(len(self._tasks[place].step.commands), 1)
            if weight and weight + commands > _MAX_PLANNED:
                yield self._planned(start, place)
                start, weight = place, 0
            weight += commands
        yield self._planned(start, stop)

    def _native(self, start: int, stop: int) -> Step:
        backend, tasks = self._backend, self._tasks[start:stop]
        device = tasks[0].step.device
        nodes: list[GraphNode] = []
        ends: list[list[int]] = []
        for item in dependencies(tasks, start):
            before = [end for dep in item.deps for end in ends[dep]]
            commands = () if item.task is None else tasks[item.task].step.commands
            meeting: list[Command | None] = [None] if len(before) > 1 else []
            for command in commands or meeting:
                nodes.append((command, before))
                before = [len(nodes) - 1]
            ends.append(before)
        with backend.bound(device):
            graph = backend.create_graph(device, nodes)
            self._own(device, partial(backend.destroy_graph, graph))
        return Step(commands=[Replay(graph)], device=device)

    def _planned(self, start: int, stop: int) -> Step:
        backend, tasks = self._backend, self._tasks[start:stop]
        items = dependencies(tasks, start)
        turns = schedule(items, self._width)
        devices = {turn.stream: items[turn.item].device for turn in turns}
        streams: list[tuple[int, Any]] = [(devices[0], None)]
        for device in [devices[stream] for stream in range(1, len(devices))]:
            with backend.bound(device):
                streams.append((device, backend.create_stream(device)))
                self._own(device, partial(backend.destroy_stream, streams[-1][1]))
        work = [() if item.task is None else tasks[item.task].step.commands for item in items]
        commands, instructions = _assemble(turns, work)
        load = Counter(stream for _, stream, _ in instructions)
        program = Program(backend.native, streams, commands, instructions)
        return Step(program=program, device=devices[0], weight=max(load.values(), default=0))

    def _own(self, device: int, destroy: Callable[[], None]) -> None:
        backend = self._backend

        def release() -> None:
            with backend.bound_to_release(device):
                destroy()

        self._releases.append(release)


def _assemble(
    turns: list[Turn], work: list[Sequence[Command]]
) -> tuple[list[Command], list[tuple[int, int, int]]]:
    """Return a program whose streams fork from the replay's own, and join it again."""
    commands: list[Command] = []
    instructions: list[tuple[int, int, int]] = []
    events = itertools.count()

    def record(stream: int) -> int:
        instructions.append((Program.RECORD, stream, 0))
        return next(events)

    # A stream that starts with a wait is forked already, and one waited for is joined.
    firsts = {turn.stream: turn for turn in reversed(turns) if turn.stream}
    if forks := [stream for stream, turn in firsts.items() if not turn.waits]:
        fork = record(0)
        instructions += [(Program.WAIT, stream, fork) for stream in forks]
    ends: dict[int, int] = {}
    for turn in turns:
        instructions += [(Program.WAIT, turn.stream, ends[item]) for item in turn.waits]
        for command in work[turn.item]:
            instructions.append((Program.RUN, turn.stream, len(commands)))
            commands.append(command)
        if turn.records:
            ends[turn.item] = record(turn.stream)
    for stream, last in {turn.stream: turn for turn in turns if turn.stream}.items():
        if not last.records:
            end = record(stream)
            instructions.append((Program.WAIT, 0, end))
    return commands, instructions


def _fit_one_graph(tasks: Sequence[Captured]) -> bool:
    commands = [command for task in tasks for command in task.step.commands]
    devices = {task.step.device for task in tasks}
    for command in commands:
        if isinstance(command, Copy):
            devices |= {command.dst_device, command.src_device} - {HOST}
        elif isinstance(command, Launch) and not command.fits_graph:
            return False
    return bool(commands) and len(devices) == 1


def _footprint(tasks: Sequence[Captured]) -> list[Access]:
    """Return what a graph touches, in order. It does not read what it has first written itself."""
    found: list[Access] = []
    known: dict[object, int] = {}
    written: set[int] = set()
    for task in tasks:
        for access in sorted(task.step.accesses, key=lambda access: not access.mode & READS):
            incidental = access.mode & INCIDENTAL
            key = access.tracker, access.region, incidental
            earlier = known.get(key, 0)
            mode = access.mode & ~earlier & ~(READS if earlier & WRITES else 0)
            known[key] = earlier | access.mode
            if mode:
                provisional = PROVISIONAL if access.tracker in written else 0
                found.append(access.with_mode(mode | provisional | incidental))
            if access.mode & WRITES:
                written.add(access.tracker)
    return found
