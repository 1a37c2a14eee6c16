"""Renders spans, for Perfetto or as a picture."""

from __future__ import annotations

import heapq
import itertools
import json
import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from html import escape
from typing import TYPE_CHECKING, Any, Final, NamedTuple

if TYPE_CHECKING:
    from .._runtime import Stream
    from .trace import Span

# The picture, in pixels.
_WIDTH: Final = 960
_LEFT: Final = 150
_RIGHT: Final = _WIDTH - 24
_TOP: Final = 44
_LANE: Final = 30
_BAR: Final = 20
_LETTER: Final = 7
#: Past this many spans, close neighbours are merged until about this many boxes are left.
_MAX_BOXES: Final = 2000
_MAX_ARROWS: Final = 400

#: Dark enough for white text, and bright enough for a dark page. The last is for all other names.
_COLOURS: Final = ("#2f6fd0", "#c2571a", "#1a8560", "#8a55cc", "#c23d72", "#8a7410", "#6e7781")
_INK: Final = "#3d444d"
# Scoped, since a notebook puts the picture's rules in its own page.
_DARK: Final = (
    "@media (prefers-color-scheme: dark) { .streamsched .page { fill: #0d1117 } "
    ".streamsched .band { fill: #1a2029 } .streamsched .ink { fill: #d1d7e0 } "
    ".streamsched .rule { stroke: #3d444d } .streamsched .edge { stroke: #d1d7e0 } }"
)
#: What XML forbids, or shows as nothing.
_UNWRITABLE: Final = re.compile("[\x00-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]")


class _Track(NamedTuple):
    group: str
    name: str
    #: By start.
    spans: list[Span]


def to_json(spans: Sequence[Span]) -> str:
    """Return Chrome trace JSON: a process per device, a thread per stream, a flow per edge."""
    events: list[dict[str, Any]] = []
    processes: dict[str, int] = {}
    middles: dict[int, dict[str, Any]] = {}
    tracks = _tracks(spans)
    # Perfetto takes a thread whose id is a process's for that process's main thread.
    for tid, track in enumerate(tracks, len(tracks) + 1):
        where = {"pid": processes.setdefault(track.group, len(processes) + 1), "tid": tid}
        events.append({"ph": "M", "name": "thread_name", **where, "args": {"name": track.name}})
        starts = [round(span.start * 1e9) for span in track.spans]
        for span, start, limit in zip(track.spans, starts, [*starts[1:], math.inf], strict=True):
            # Rounding can make neighbours overlap, and Perfetto drops slices that do.
            length = min(round(span.end * 1e9), limit) - start
            name = span.name.encode(errors="backslashreplace").decode()
            events.append(
                {"ph": "X", "name": name, **where, "ts": start / 1e3, "dur": length / 1e3}
            )
            if span.priority != "normal":
                events[-1]["args"] = {"priority": span.priority}
            # A flow attaches to the slice around its time.
            middles[id(span)] = {**where, "ts": (start + length // 2) / 1e3}
    for group, pid in processes.items():
        events.append({"ph": "M", "name": "process_name", "pid": pid, "args": {"name": group}})
    for number, (source, target) in enumerate(_edges(spans), 1):
        flow = {"name": "wait", "cat": "edge", "id": number}
        events.append({"ph": "s", **flow, **middles[id(source)]})
        events.append({"ph": "f", "bp": "e", **flow, **middles[id(target)]})
    return json.dumps({"traceEvents": events}, separators=(",", ":"))


def to_svg(spans: Sequence[Span]) -> str:
    """Return a self-contained picture, whose size does not grow with the number of spans."""
    tracks = _tracks(spans)
    axis = _Axis(spans)
    common = Counter(span.name for span in spans).most_common(len(_COLOURS) - 1)
    colours = {name: colour for (name, _), colour in zip(common, _COLOURS, strict=False)}
    bottom = _TOP + _LANE * len(tracks)
    height = bottom + 60
    devices = ", ".join(dict.fromkeys(span.stream.device.name for span in spans if span.stream))
    title = f"{len(spans):,} spans in {_duration(axis.length)} on {devices or 'the host'}"
    title = title if spans else "No spans: call sched.trace.start() before submitting"

    lanes, boxes, rows = [], [], {}
    grain = axis.length * len(tracks) / _MAX_BOXES if len(spans) > _MAX_BOXES else 0
    for number, track in enumerate(tracks):
        y = _TOP + _LANE * number + _LANE // 2
        lanes += [
            f'<rect class="band" x="{_LEFT}" y="{y - _BAR // 2 - 2}" width="{_RIGHT - _LEFT}" '
            f'height="{_BAR + 4}" fill="#f3f5f7"/>',
            _label(_LEFT - 10, y + 4, f"{track.group} {track.name}", 'text-anchor="end"'),
        ]
        for run in _runs(track.spans, grain):
            boxes.append(_box(run, axis, y, colours))
            if len(run) == 1:
                rows[id(run[0])] = y
    drawn = ((a, b) for a, b in _edges(spans) if id(a) in rows and id(b) in rows)
    arrows = [
        _arrow(axis.x(a.end), rows[id(a)], axis.x(b.start), rows[id(b)])
        for a, b in itertools.islice(drawn, _MAX_ARROWS)
    ]
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" class="streamsched" width="{_WIDTH}" '
            f'height="{height}" viewBox="0 0 {_WIDTH} {height}" role="img" '
            f'aria-label="{_text(title)}" font-family="DejaVu Sans, Verdana, sans-serif" '
            'font-size="11">',
            f"<style>{_DARK}</style>",
            '<marker id="streamsched-tip" viewBox="0 0 6 6" refX="6" refY="3" markerWidth="6" '
            f'markerHeight="6" orient="auto"><path class="ink" d="M0 0L6 3L0 6z" fill="{_INK}"/>'
            "</marker>",
            '<rect class="page" width="100%" height="100%" rx="6" fill="#fff"/>',
            _label(_LEFT, 26, title, 'font-size="13" font-weight="bold"'),
            *lanes,
            *axis.marks(bottom),
            *boxes,
            *arrows,
            *_legend(colours, bottom + 42),
            "</svg>\n",
        ]
    )


def _tracks(spans: Sequence[Span]) -> list[_Track]:
    """Return a track for each stream in use, and as many for the host as overlap needs."""
    streams: defaultdict[Stream, list[Span]] = defaultdict(list)
    host: defaultdict[int, list[Span]] = defaultdict(list)
    ends: list[tuple[float, int]] = []
    for span in sorted(spans, key=lambda span: (span.start, span.end)):
        if span.stream is None:
            row = heapq.heappop(ends)[1] if ends and ends[0][0] <= span.start else len(ends)
            heapq.heappush(ends, (span.end, row))
            host[row].append(span)
        else:
            streams[span.stream].append(span)
    # Uploads come first, so that data flows down the page.
    order = sorted(streams, key=lambda one: (one.device.index, one.kind != "upload", one.id))
    tracks = [_Track(str(one.device), f"{one.kind} {one.id}", streams[one]) for one in order]
    return tracks + [_Track("host", f"functions {row}", host[row]) for row in host]


def _edges(spans: Sequence[Span]) -> Iterator[tuple[Span, Span]]:
    """Yield each event edge whose two ends are still in the trace."""
    numbered = {span._number: span for span in spans}
    return ((numbered[n], span) for span in spans for n in span._waited if n in numbered)


class _Axis:
    """Places times, counting from the first span."""

    def __init__(self, spans: Sequence[Span]) -> None:
        self.origin = min((span.start for span in spans), default=0.0)
        self.length = max((span.end for span in spans), default=0.0) - self.origin
        self._range = max(self.length, 1e-9)

    def x(self, time: float) -> float:
        return _LEFT + (time - self.origin) / self._range * (_RIGHT - _LEFT)

    def marks(self, bottom: int) -> Iterator[str]:
        power = 10.0 ** math.floor(math.log10(self._range / 10))
        step = next(n * power for n in (1, 2, 5, 10, 20) if self._range / (n * power) <= 10)
        for number in range(int(self.length / step) + 1):
            x = self.x(self.origin + number * step)
            yield f'<path class="rule" d="M{x:.1f} {_TOP}V{bottom + 4}" stroke="#d1d9e0"/>'
            yield _label(x, bottom + 17, _duration(number * step), 'text-anchor="middle"')


def _runs(spans: list[Span], grain: float) -> Iterator[list[Span]]:
    """Group neighbours that together last less than `grain`."""
    run: list[Span] = []
    for span in spans:
        if run and (not grain or span.end - run[0].start >= grain):
            yield run
            run = []
        run.append(span)
    yield run


def _box(run: list[Span], axis: _Axis, y: int, colours: dict[str, str]) -> str:
    start, end = run[0].start, run[-1].end
    longest = max(run, key=lambda span: span.end - span.start)
    name = longest.name
    rank = "" if longest.priority == "normal" else f" ({longest.priority} priority)"
    more = f" and {len(run) - 1:,} more" if len(run) > 1 else ""
    x = axis.x(start)
    width = max(axis.x(end) - x - 1, 0.6)  # The gap parts neighbours of one colour.
    when = f"{_duration(end - start)} at {_duration(start - axis.origin)}"
    tip = f"{_cut(name, 120)}{rank}{more}: {when}"
    box = (
        f'<rect x="{x:.1f}" y="{y - _BAR // 2}" width="{width:.1f}" height="{_BAR}" rx="2" '
        f'fill="{colours.get(name, _COLOURS[-1])}"><title>{_text(tip)}</title></rect>'
    )
    letters = int(width - 4) // _LETTER
    if letters < 4 or more:
        return box
    return (
        f'{box}<text x="{x + width / 2:.1f}" y="{y + 4}" text-anchor="middle" fill="#fff" '
        f'pointer-events="none">{_text(_cut(name, letters))}</text>'
    )


def _arrow(x1: float, y1: int, x2: float, y2: int) -> str:
    inset = math.copysign(_BAR / 2, y2 - y1)
    return (
        f'<path class="edge" d="M{x1:.1f} {y1}L{x2:.1f} {y2 - inset:.0f}" stroke="{_INK}" '
        'marker-end="url(#streamsched-tip)"/>'
    )


def _legend(colours: dict[str, str], y: int) -> Iterator[str]:
    x = _LEFT
    for name, colour in colours.items():
        label = _cut(name, 14)
        yield f'<rect x="{x}" y="{y - 9}" width="10" height="10" rx="2" fill="{colour}"/>'
        yield _label(x + 15, y, label, "")
        x += 32 + _LETTER * len(label)


def _label(x: float, y: int, text: str, attributes: str) -> str:
    return f'<text class="ink" x="{x:.1f}" y="{y}" fill="{_INK}" {attributes}>{_text(text)}</text>'


def _cut(name: str, letters: int) -> str:
    """Spell out what cannot be shown, and shorten to fit."""
    name = _UNWRITABLE.sub(lambda match: ascii(match[0])[1:-1], name[: letters + 1])
    return name if len(name) <= letters else f"{name[: letters - 1]}…"


def _text(text: str) -> str:
    return escape(_cut(text, 200))


def _duration(seconds: float) -> str:
    for unit, size in (("s", 1.0), ("ms", 1e-3), ("µs", 1e-6), ("ns", 1e-9)):
        if seconds >= size * 0.99995:
            return f"{float(f'{seconds / size:.4g}'):g} {unit}"
    return "0"
