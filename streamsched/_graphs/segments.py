"""Turns captured tasks into the driver's graphs, or into stored plans."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any, Final, NamedTuple

from .._arrays import Array
from .._backends import HOST, Command, Copy, GraphNode, Launch, Replay
from .._calls import Parameter, is_array
from .._containers import leaves
from .._engine import Program, Step, Work, host_step
from .._kernels import FIRST_ARGUMENT, Launcher
from .._runtime import Runtime
from .capture import Captured
from .native import Turn, dependencies, schedule

#: Commands in one stored plan. With its waits and records it fits what the issue window leaves.
_MAX_PLANNED: Final = 112
#: Graphs take turns at so many sets of streams, each of which can cost threads or hardware queues.
_SETS: Final = 4
_graphs: Final = itertools.count()


class Segment(NamedTuple):
    step: Step
    #: The tasks whose launches are the step's own commands, which differ from replay to replay.
    patched: Sequence[int] = ()
    #: The task that is planned again for each replay, in place of the step.
    live: int | None = None


def is_live(task: Captured) -> bool:
    """Whether more than the arguments of a launch may differ between replays."""
    if task.calls or not task.placeholders:
        return task.calls
    if not isinstance(task.planner, Launcher) or not task.step.commands:
        return True
    (launch,) = task.step.commands
    assert isinstance(launch, Launch)
    sized = any(
        isinstance(leaf, Parameter) for leaf in leaves(task.arguments[: FIRST_ARGUMENT - 1])
    )
    defaults = [one.default for one in task.placeholders if isinstance(one, Parameter)]
    borrowed = any(is_array(one) and not isinstance(one, Array) for one in defaults)
    return sized or borrowed or launch.cooperative or launch.cluster is not None


class Segments:
    """Owns a graph's driver objects. Immutable once built.

    Device work becomes a native graph where the driver can run it so, and otherwise a stored plan
    on streams that only graphs use. Host jobs and live tasks cut the graph into segments.
    """

    def __init__(self, runtime: Runtime, tasks: Sequence[Captured], width: int) -> None:
        self._backend = runtime.backend
        self._tasks = tasks
        self._width = width
        self._runtime = runtime
        self._set = next(_graphs) % _SETS
        self.row: list[Segment] = []
        apart = [is_live(task) or task.step.work == Work.HOST for task in tasks]
        for alone, run in itertools.groupby(range(len(tasks)), apart.__getitem__):
            places = list(run)
            if alone:
                self.row += map(self._by_itself, places)
            else:
                self.row += self._on_device(places[0], places[-1] + 1)

    def _by_itself(self, place: int) -> Segment:
        task = self._tasks[place]
        step = host_step(task.step.function, task.step.limiter)
        return Segment(step, live=place if is_live(task) else None)

    def _on_device(self, start: int, stop: int) -> Iterator[Segment]:
        backend, tasks = self._backend, self._tasks[start:stop]
        varies = any(task.placeholders for task in tasks)
        if backend.has_graphs and (backend.updates_graphs or not varies) and _fit_one_graph(tasks):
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

    def _native(self, start: int, stop: int) -> Segment:
        backend, tasks = self._backend, self._tasks[start:stop]
        device = tasks[0].step.device
        nodes: list[GraphNode] = []
        ends: list[list[int]] = []
        patched: dict[int, int] = {}
        for item in dependencies(tasks, start):
            before = [end for dep in item.deps for end in ends[dep]]
            commands = () if item.task is None else tasks[item.task].step.commands
            meeting: list[Command | None] = [None] if len(before) > 1 else []
            for command in commands or meeting:
                nodes.append((command, before))
                before = [len(nodes) - 1]
            ends.append(before)
            if item.task is not None and tasks[item.task].placeholders:
                patched[start + item.task] = before[0]
        with self._runtime.engine.bound(device):
            graph = backend.create_graph(device, nodes)
            self._runtime.own(self, device, partial(backend.destroy_graph, graph))
        if not patched:
            return Segment(Step(commands=[Replay(graph)], device=device))
        slots = [(graph.handle, graph.nodes[node]) for node in patched.values()]
        verbs = [*((Program.UPDATE, 0, at) for at in range(len(slots))), (Program.RUN, 0, 0)]
        program = Program(backend.native, [(device, None)], [Replay(graph)], verbs, slots)
        return self._with_launches(Step(program=program, device=device, weight=1), list(patched))

    def _planned(self, start: int, stop: int) -> Segment:
        backend, tasks = self._backend, self._tasks[start:stop]
        items = dependencies(tasks, start)
        turns = schedule(items, self._width)
        devices = {turn.stream: items[turn.item].device for turn in turns}
        streams: list[tuple[int, Any]] = [(devices[0], None)]
        streams += [(devices[at], self._stream(devices[at], at)) for at in range(1, len(devices))]
        work = [() if item.task is None else tasks[item.task].step.commands for item in items]
        varying = [
            at
            for at, item in enumerate(items)
            if item.task is not None and tasks[item.task].placeholders
        ]
        commands, instructions = _assemble(turns, work, varying)
        load = Counter(stream for _, stream, _ in instructions)
        program = Program(backend.native, streams, commands, instructions)
        step = Step(program=program, device=devices[0], weight=max(load.values(), default=0))
        return self._with_launches(step, [start + (items[at].task or 0) for at in varying])

    def _with_launches(self, step: Step, patched: list[int]) -> Segment:
        step.commands = [self._tasks[place].step.commands[0] for place in patched]
        return Segment(step, patched)

    def _stream(self, device: int, place: int) -> Any:
        streams, key = self._runtime.graph_streams, (self._set, device, place)
        with self._runtime.engine.bound(device):
            if key not in streams:
                fresh = self._backend.create_stream(device)
                if streams.setdefault(key, fresh) is not fresh:  # Another thread was first.
                    self._backend.destroy_stream(fresh)
        return streams[key]


def _assemble(
    turns: list[Turn], work: list[Sequence[Command]], varying: list[int]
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
        if turn.item in varying:
            instructions.append((Program.RUN_OWN, turn.stream, varying.index(turn.item)))
        for command in () if turn.item in varying else work[turn.item]:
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
