"""Spans, and the files that are made of them."""

import collections
import itertools
import json
import re
import sys
import threading
import xml.etree.ElementTree as ET

import numpy as np
import pytest

import streamsched as ss
from streamsched._trace import Span, timeline, trace
from streamsched.testing import CostModel, Simulator
from tests import kernels
from tests.examples.support import ROOT, python
from tests.support import require_module

pytestmark = [pytest.mark.anyio, pytest.mark.one_loop]

SVG = "{http://www.w3.org/2000/svg}"
#: Each name, and how a picture shows it.
NAMES = {
    'say "it\'s" \\ done': 'say "it\'s" \\ done',
    "<script>&amp;]]></title>": "<script>&amp;]]></title>",
    "café 卷积 🚀": "café 卷积 🚀",
    "nul\0 bell\a\nline \ufffe": r"nul\x00 bell\x07\nline \ufffe",
    "lone \udcff": r"lone \udcff",
}


def events_of(text, phase):
    return [event for event in json.loads(text)["traceEvents"] if event["ph"] == phase]


def tooltips(text):
    return [title.text for title in ET.fromstring(text).iter(f"{SVG}title")]


def streams(count):
    device = Simulator().devices[0]
    return [ss.Stream(number, device, "compute", None) for number in range(count)]


async def test_each_task_gets_a_span_on_its_stream(rig):
    async with rig.open(trace=True) as lab:
        sched = lab.sched
        x = sched.to_device(np.zeros(4, "int32"))
        with sched.on(sched.streams[1]):
            add = lab.add(x, 1, name="bump")
        download = sched.to_host(x)
        host = sched.run_on_host(lambda: None, after=download, name="finish")
    spans = {span.name: span for span in sched.trace.spans}
    assert sorted(spans) == ["bump", "finish", "to_device", "to_host"]
    assert (spans["bump"].stream, spans["finish"].stream) == (sched.streams[1], None)
    for task in (add, download, host):
        assert task.elapsed >= 0
        assert task.elapsed == pytest.approx(spans[task.name].end - spans[task.name].start)
    chain = [spans[name] for name in ("to_device", "bump", "to_host")]
    assert all(a.end <= b.start + 1e-6 for a, b in itertools.pairwise(chain))
    assert min(span.start for span in spans.values()) >= 0


async def test_nothing_is_recorded_unless_tracing_is_on(lab, sched):
    x = await lab.ints()
    before = sched.statistics().event_records
    early = lab.add(x, 1)
    await early
    assert sched.statistics().event_records == before + 1
    assert sched.trace.spans == []

    sched.trace.start()
    gate = lab.gate()
    traced = gate.hold(x)
    sched.trace.stop()
    late = lab.add(x, 1)
    assert traced.elapsed is None
    gate.open()
    await sched.run_on_host(lambda _: None, x)
    assert [span.name for span in sched.trace.spans] == ["gate"]
    assert early.elapsed is late.elapsed is None
    assert traced.elapsed >= 0


async def test_times_come_from_the_devices_clock():
    sim = Simulator(cost=CostModel(kernel_duration=0.75))
    async with ss.Scheduler(sim, trace=True) as sched:
        add, x = await sched.compile(kernels.SOURCE, "add"), sched.empty(1, "int32")
        tasks = [sched.launch(add, x, 1, 1, grid=1, block=1) for _ in range(5)]
    assert [task.elapsed for task in tasks] == pytest.approx([0.75] * 5, abs=1e-4)
    starts = [span.start for span in sched.trace.spans]
    assert starts == pytest.approx([0, 0.75, 1.5, 2.25, 3], abs=1e-4)


async def test_only_the_newest_spans_are_kept(monkeypatch):
    monkeypatch.setattr(trace, "MAX_SPANS", 10)
    async with ss.Scheduler("cpu", trace=True) as sched:
        x = sched.empty(1, "int32")
        for number in range(50):
            sched.fill(x, 0, name=str(number))
    assert [int(span.name) for span in sched.trace.spans] == list(range(40, 50))


async def test_each_device_task_is_one_nvtx_range(monkeypatch):
    nvtx, opened, ended = require_module("nvtx"), [], []
    start_range, end_range = nvtx.start_range, nvtx.end_range

    def start(message, domain):
        opened.append((message, domain))
        return message, start_range(message, domain=domain)

    def end(token):
        ended.append(token[0])
        end_range(token[1])

    monkeypatch.setattr(nvtx, "start_range", start)
    monkeypatch.setattr(nvtx, "end_range", end)
    async with ss.Scheduler("cpu") as sched:
        x = sched.zeros(1, "int32")
        sched.trace.start()
        sched.fill(x, 1, name="café")
        sched.run_on_stream(lambda *_: None, x, name="foreign")
    assert opened == [("café", "streamsched"), ("foreign", "streamsched")]
    assert ended == ["café", "foreign"]


async def test_tracing_needs_no_nvtx(monkeypatch):
    monkeypatch.setitem(sys.modules, "nvtx", None)
    async with ss.Scheduler("cpu", trace=True) as sched:
        sched.zeros(1, "int32")
    assert [span.name for span in sched.trace.spans] == ["zeros"]


async def test_an_event_edge_is_an_arrow_between_two_tracks(rig):
    async with rig.open() as lab:
        sched, a, b = lab.sched, await lab.ints(), await lab.ints()
        sched.trace.start()
        gate = lab.gate()
        with sched.on(sched.streams[0]):
            gate.hold(a, name="producer")
        with sched.on(sched.streams[1]):
            lab.assign(b, a, name="consumer")
            lab.assign(b, a, name="implied")
    text = timeline.to_json(sched.trace.spans)
    slices = {event["name"]: event for event in events_of(text, "X")}
    (start,), (finish,) = events_of(text, "s"), events_of(text, "f")
    assert start["id"] == finish["id"]
    for flow, around in ((start, slices["producer"]), (finish, slices["consumer"])):
        assert (flow["pid"], flow["tid"]) == (around["pid"], around["tid"])
        assert around["ts"] <= flow["ts"] <= around["ts"] + around["dur"]
    labels = {event["args"]["name"] for event in events_of(text, "M")}
    assert labels == {str(sched.current_device), "compute 0", "compute 1"}
    assert len(ET.fromstring(sched.trace._repr_svg_()).findall("*[@class='edge']")) == 1


async def test_host_functions_that_overlap_get_a_track_each():
    async with ss.Scheduler("cpu", trace=True) as sched:
        barrier = threading.Barrier(2)
        both = [sched.run_on_host(barrier.wait, 60) for _ in range(2)]
        sched.run_on_host(lambda: None, after=both)
    tracks = [event["tid"] for event in events_of(timeline.to_json(sched.trace.spans), "X")]
    assert sorted(collections.Counter(tracks).values()) == [1, 2]


async def test_any_name_stays_text_in_both_files(tmp_path):
    async with ss.Scheduler(Simulator(cost=CostModel()), trace=True) as sched:
        x = sched.empty(1 << 20, "int32")
        for name in NAMES:
            await sched.fill(x, 0, name=name)
    sched.trace.save(tmp_path / "trace.json")
    sched.trace.save(str(tmp_path / "trace.SVG"))

    slices = events_of((tmp_path / "trace.json").read_bytes(), "X")
    assert [event["name"] for event in slices] == [*list(NAMES)[:-1], r"lone \udcff"]
    picture = (tmp_path / "trace.SVG").read_bytes()
    assert [tip.rpartition(":")[0] for tip in tooltips(picture)] == list(NAMES.values())
    tags = {element.tag.removeprefix(SVG) for element in ET.fromstring(picture).iter()}
    assert tags == {"svg", "style", "marker", "path", "rect", "text", "title"}
    with pytest.raises(ValueError, match=r"\.json or \.svg"):
        sched.trace.save(tmp_path / "trace.png")


def test_boxes_line_up_with_the_axis():
    (stream,) = streams(1)
    spans = [Span("a", stream, 7.0, 7.002), Span("b", stream, 7.006, 7.0101)]
    root = ET.fromstring(timeline.to_svg(spans))
    ticks = {text.text: float(text.get("x")) for text in root.iter(f"{SVG}text")}
    boxes = [float(box.get("x")) for box in root.findall(f"{SVG}rect[{SVG}title]")]
    assert boxes == [ticks["0"], ticks["6 ms"]]
    assert tooltips(timeline.to_svg(spans)) == ["a: 2 ms at 0", "b: 4.1 ms at 6 ms"]


def test_slices_of_one_stream_never_overlap_through_rounding():
    (stream,) = streams(1)
    spans = [Span("a", stream, 0, 1.0002e-3), Span("b", stream, 1e-3, 2e-3, 2, (404,))]
    text = timeline.to_json(spans)
    assert [(one["ts"], one["dur"]) for one in events_of(text, "X")] == [(0, 1000), (1000, 1000)]
    assert events_of(text, "s") == []


def test_an_empty_or_instant_trace_still_renders():
    assert events_of(timeline.to_json([]), "X") == []
    assert "No spans" in "".join(ET.fromstring(timeline.to_svg([])).itertext())
    assert tooltips(timeline.to_svg([Span("now", None, 1.0, 1.0)])) == ["now: 0 at 0"]


@pytest.mark.parametrize("idle", [0, 3600], ids=["dense", "with a pause"])
def test_a_picture_of_100_000_spans_is_small_and_loses_none(idle):
    lanes, name, spans = streams(8), "long name " * 1000, []
    for n in range(100_000):
        start = n * 1e-5 + idle * (n > 50_000)
        spans.append(Span(name, lanes[n % 8], start, start + 9e-6, n + 1, (n,)))
    picture = timeline.to_svg(spans)
    assert len(picture) < 1 << 20
    more = [re.search(r"and ([\d,]+) more|$", tip)[1] or "0" for tip in tooltips(picture)]
    assert sum(1 + int(count.replace(",", "")) for count in more) == 100_000


def test_the_readmes_picture_shows_three_stages_overlapping(tmp_path):
    python(ROOT / "docs" / "timeline.py", tmp_path / "timeline.svg")
    for path in (tmp_path / "timeline.svg", ROOT / "docs" / "timeline.svg"):
        boxes = ET.parse(path).findall(f"{SVG}rect[{SVG}title]")
        assert len(boxes) == 3 * 8
        lefts, widths = ([float(box.get(key)) for box in boxes] for key in ("x", "width"))
        assert sum(widths) / (max(lefts) + max(widths) - min(lefts)) > 2.2
