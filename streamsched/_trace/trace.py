"""When each task ran, and on which stream."""

from __future__ import annotations

import importlib.util
import os
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, Final

from .._engine import ANY_STREAM, PRIORITIES, Future
from .._runtime import Runtime, Stream
from . import timeline

MAX_SPANS: Final = 100_000

#: The NVTX ranges that are open.
_ranges: Final[dict[Future, Any]] = {}


@dataclass(frozen=True)
class Span:
    """One task's time on one stream, in seconds since the scheduler opened."""

    name: str
    #: `None` for `run_on_host`.
    stream: Stream | None
    start: float
    end: float
    #: That of its task, or of a later one that needed it.
    priority: str = field(default="normal", kw_only=True)
    _number: int = field(default=0, repr=False, compare=False)
    #: The numbers of the spans whose events it waited for.
    _waited: tuple[int, ...] = field(default=(), repr=False, compare=False)


class Trace:
    """The newest 100,000 spans of a scheduler. It stays readable after closing."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime

    def start(self) -> None:
        """Time the tasks that are issued from now on."""
        profiled = importlib.util.find_spec("nvtx") and importlib.import_module("nvtx")
        self._runtime.engine.tracing.start(
            MAX_SPANS, partial(_annotate, profiled) if profiled else None
        )

    def stop(self) -> None:
        self._runtime.engine.tracing.stop()

    @property
    def spans(self) -> list[Span]:
        """The finished spans, by start."""
        streams = self._runtime.streams
        spans = []
        for number, name, on, start, end, waited, level in self._runtime.engine.tracing.spans():
            stream = None if on == ANY_STREAM else streams[on]
            spans.append(Span(name, stream, start, end, number, waited, priority=PRIORITIES[level]))
        return sorted(spans, key=lambda span: span.start)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write `.json` for Perfetto, or a self-contained `.svg`."""
        render = {".json": timeline.to_json, ".svg": timeline.to_svg}.get(Path(path).suffix.lower())
        if render is None:
            raise ValueError(f"a trace is saved as .json or .svg, not as {os.fspath(path)!r}")
        Path(path).write_text(render(self.spans), encoding="utf-8")

    def _repr_svg_(self) -> str:
        return timeline.to_svg(self.spans)


def _annotate(nvtx: Any, future: Future, begins: bool) -> None:
    """A range around a task's driver calls lets a profiler project it onto the device's work."""
    if begins:
        label = future._name.encode(errors="replace").decode()
        _ranges[future] = nvtx.start_range(label, domain="streamsched")
    elif future in _ranges:
        nvtx.end_range(_ranges.pop(future))
