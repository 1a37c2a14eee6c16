"""When each task ran, and on which stream."""

from __future__ import annotations

import os
from dataclasses import dataclass, field
from pathlib import Path

from . import timeline
from .context import Context
from .stream import Stream


@dataclass(frozen=True)
class Span:
    """One task's time on one stream, in seconds since the scheduler opened."""

    name: str
    #: `None` for `run_on_host`.
    stream: Stream | None
    start: float
    end: float
    _number: int = field(default=0, repr=False, compare=False)
    #: The numbers of the spans whose events it waited for.
    _waited: tuple[int, ...] = field(default=(), repr=False, compare=False)


class Trace:
    """The newest 100,000 spans of a scheduler. It stays readable after closing."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._tracer = context.engine.issuer.tracer

    def start(self) -> None:
        """Time the tasks that are issued from now on."""
        self._tracer.start()

    def stop(self) -> None:
        self._tracer.active = False

    @property
    def spans(self) -> list[Span]:
        """The finished spans, by start."""
        with self._context.engine.lock:
            records = self._tracer.records()
        streams = self._context.streams
        spans = [
            Span(name, None if lane is None else streams[lane.id], start, end, number, waited)
            for number, name, lane, start, end, waited in records
        ]
        return sorted(spans, key=lambda span: span.start)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write `.json` for Perfetto, or a self-contained `.svg`."""
        render = {".json": timeline.to_json, ".svg": timeline.to_svg}.get(Path(path).suffix.lower())
        if render is None:
            raise ValueError(f"a trace is saved as .json or .svg, not as {os.fspath(path)!r}")
        Path(path).write_text(render(self.spans), encoding="utf-8")

    def _repr_svg_(self) -> str:
        return timeline.to_svg(self.spans)
