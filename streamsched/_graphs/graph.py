"""What a capture leaves."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from .._engine import Future, Row, Work
from .._errors import DeviceLostError
from .._runtime import Runtime, Scope, Task, entered
from .capture import Capture
from .native import Binding, Recording, dependencies, schedule
from .replay import Replayer


@contextmanager
def capturing(runtime: Runtime) -> Iterator[Graph]:
    runtime.require_usable()
    runtime.refuse_capture("another capture")
    capture = Capture(runtime)
    graph = Graph(runtime, capture)
    try:
        with entered(runtime, runtime.scope.in_capture(capture)):
            yield graph
        capture.finish()
    finally:
        capture.close()
    graph._build(capture)


class Graph(Recording):
    """What `Scheduler.capture` recorded. It keeps its arrays and kernels alive."""

    def __init__(self, runtime: Runtime, capture: Capture) -> None:
        super().__init__(runtime)
        self._tasks = capture.tasks
        self._replayer: Replayer | None = None

    def to_dot(self) -> str:
        """Return the plan as Graphviz text: a box for each stream, and event edges dashed."""
        items = dependencies(self._tasks)
        stream_of = {turn.item: turn.stream for turn in schedule(items, self._width())}
        ids = [f"j{at}" if item.task is None else f"t{item.task}" for at, item in enumerate(items)]
        lines = ["digraph {", "  node [shape=box];"]
        for stream in sorted(set(stream_of.values())):
            places = [place for place in stream_of if stream_of[place] == stream]
            device = self._runtime.states[items[places[0]].device].device
            lines += [f"  subgraph cluster_{stream} {{", f'    label="{device} stream {stream}";']
            lines += [f"    {ids[place]} [{self._looks(items[place].task)}];" for place in places]
            lines.append("  }")
        for place, item in enumerate(items):
            for dep in item.deps:
                style = "" if stream_of[dep] == stream_of[place] else " [style=dashed]"
                lines.append(f"  {ids[dep]} -> {ids[place]}{style};")
        return "\n".join([*lines, "}", ""])

    def __repr__(self) -> str:
        return f"<Graph of {len(self._tasks)} tasks>"

    def _looks(self, place: int | None) -> str:
        if place is None:
            return "shape=point"
        task = self._tasks[place]
        return f"label={_quoted(task.name)}" + ", style=rounded" * (task.step.work == Work.HOST)

    def _build(self, capture: Capture) -> None:
        runtime = self._runtime
        runtime.require_usable()
        try:
            self._replayer = Replayer(runtime, capture, self._width())
        except DeviceLostError as error:
            raise runtime.engine.lose(error) from error

    def _stored(self) -> tuple[Row | None, tuple[Binding, ...]]:
        return self._built().stored()

    def _replay(
        self, scope: Scope, values: Any, after: tuple[Future, ...], name: str
    ) -> Task[None]:
        return self._built().replay(scope, name, values, after)

    def _built(self) -> Replayer:
        if self._replayer is None:
            raise ValueError("the graph's capture has not ended, or ended in an exception")
        return self._replayer

    def _width(self) -> int:
        """Return the streams for each device: one for each compute stream and copy direction."""
        streams = self._runtime.own_streams
        return sum(
            stream.device == 0 and stream.role not in ("copy", "priority") for stream in streams
        )


def _quoted(text: str) -> str:
    escaped = text.replace("\\", "\\\\").replace('"', '\\"').replace("&", "&amp;")
    return '"' + "".join(c if c.isprintable() else " " for c in escaped) + '"'
