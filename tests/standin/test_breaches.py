"""Each rule that the stand-ins enforce can fail. The fixtures refuse any breach not taken here."""

import ctypes
from ctypes import byref, c_float, c_int, c_void_p

import pytest

from tests.raw import UNTIMED, peek


def test_a_call_with_no_context_is_refused(raw_cuda):
    raw_cuda.call("cuCtxSetCurrent", 0)
    assert raw_cuda.call("allocate", byref(c_void_p()), 4) == 201
    assert raw_cuda.breaches() == ["context"]


def test_work_under_another_devices_context_is_refused(raw):
    stream, memory = raw.stream(), raw.memory()
    raw.bind(1)
    assert raw.call("fill", memory, 0, 1, stream) == 400
    assert raw.breaches() == ["context"]


def test_a_record_stays_on_one_device_and_a_wait_may_cross(raw):
    event = raw.mark(raw.stream())
    raw.bind(1)
    stream = raw.stream()
    assert raw.call("wait", stream, event, 0) == 0
    assert raw.call("record", event, stream) == 400
    assert raw.breaches() == ["context"]


def test_a_blocking_stream_is_a_breach_and_follows_the_legacy_stream(raw):
    blocking, free = raw.make("stream_create", 0), raw.stream()
    assert raw.breaches() == ["blocking stream"]
    with raw.control.held(raw.control.LEGACY):
        raw.mark(0)
        stuck = raw.mark(blocking)
        assert raw.call("sync", raw.mark(free)) == 0
        assert raw.call("query", stuck) == 600
    assert raw.call("sync", stuck) == 0


@pytest.mark.parametrize("kind", ["stream", "event"])
def test_a_destroyed_handle_is_refused(raw, kind):
    handles = {"event": raw.event(), "stream": raw.stream()}
    assert raw.call(f"{kind}_destroy", handles[kind]) == 0
    assert raw.call("record", handles["event"], handles["stream"]) == 400
    assert raw.breaches() == ["handle"]


def test_an_unrecorded_event_counts_as_complete(raw):
    event = raw.event()
    assert (raw.call("query", event), raw.call("wait", raw.stream(), event, 0)) == (0, 0)
    assert raw.breaches() == ["unrecorded"] * 2


def test_elapsed_time_needs_timed_and_finished_events(raw):
    stream = raw.stream()
    timed, untimed = raw.mark(stream), raw.mark(stream, UNTIMED)
    raw.control.drain()
    with raw.control.held():
        assert raw.call("elapsed", byref(c_float()), timed, untimed) == 400
        assert raw.call("elapsed", byref(c_float()), timed, raw.mark(stream)) == 600
    assert raw.breaches() == ["elapsed"] * 2


def test_waiting_for_an_event_without_blocking_sync_is_a_spin(raw):
    with raw.control.held():
        waiting = raw.elsewhere("sync", raw.mark(raw.stream(), UNTIMED))
    assert waiting.result() == 0
    assert raw.breaches() == ["spin"]


def test_a_host_callback_is_refused(raw):
    assert raw.call("callback", raw.stream(), 0, 0) == 801
    assert raw.breaches() == ["callback"]


def test_a_pageable_copy_blocks_until_its_stream_gets_there(raw):
    stream, memory, host = raw.stream(), raw.memory(), c_int()
    with raw.control.held():
        raw.call("fill", memory, 7, 1, stream)
        copy = raw.elsewhere("download", byref(host), memory, 4, stream)
        assert not copy.done()
    assert (copy.result(), host.value) == (0, 7)
    assert raw.breaches() == ["pageable"]


def test_memory_that_is_not_portable_is_pageable_on_another_device(raw):
    host = raw.make("allocate_host", 4, 0)
    raw.bind(1)
    raw.call("upload", raw.memory(), host, 4, raw.stream())
    assert raw.breaches() == ["pageable"]


def test_a_full_queue_blocks_the_next_command(raw):
    stream, memory = raw.stream(), raw.memory()
    with raw.control.held():
        for value in range(1000):
            raw.call("fill", memory, value, 1, stream)
        assert raw.breaches() == []
        last = raw.elsewhere("fill", memory, 1000, 1, stream)
        assert not last.done()
    assert last.result() == 0
    raw.control.drain()
    assert (peek(memory), raw.breaches()) == (1000, ["queue"])


def test_frees_and_pinned_allocations_wait_for_the_device(raw):
    memory, host = raw.memory(), raw.pinned()
    with raw.control.held():
        raw.mark(raw.stream())
        calls = [
            raw.elsewhere("free", memory),
            raw.elsewhere("free_host", host),
            raw.elsewhere("allocate_host", byref(c_void_p()), 4, 1),
        ]
        assert not any(call.done() for call in calls)
    assert [call.result() for call in calls] == [0, 0, 0]


def test_a_free_waits_for_the_other_device_only_on_hip(raw):
    memory = raw.memory()
    raw.control.set(patience=0)
    with raw.control.held():
        raw.bind(1)
        raw.mark(raw.stream())
        raw.call("free", memory)
    assert raw.breaches() == ["hidden wait"] * raw.hip


@pytest.mark.parametrize(
    ("kind", "mistake"),
    [
        ("bounds", lambda raw, s, a, b: raw.call("fill", a + 4, 0, 64, s)),
        ("bounds", lambda raw, s, a, b: raw.call("copy", a, b + 1, 256, s)),
        ("bounds", lambda raw, s, a, b: raw.copy_2d(s, a, b, 128, 4, 3)),
        ("alignment", lambda raw, s, a, b: raw.call("fill", a + 2, 0, 1, s)),
        ("overlap", lambda raw, s, a, b: raw.call("copy", a, a + 8, 9, s)),
        ("overlap", lambda raw, s, a, b: raw.copy_2d(s, a, a + 35, 32, 4, 2)),
        ("pitch", lambda raw, s, a, b: raw.copy_2d(s, a, b, 4, 8, 2)),
        ("pitch", lambda raw, s, a, b: raw.copy_2d(s, a, b, 2**31, 8, 2)),
        ("memory", lambda raw, s, a, b: raw.call("upload", a, b, 4, s)),
        ("memory", lambda raw, s, a, b: raw.call("allocate", byref(c_void_p()), 0)),
        ("memory", lambda raw, s, a, b: raw.call("free", a) or raw.call("free", a)),
        ("memory", lambda raw, s, a, b: raw.call("free_host", a)),
        ("freed memory", lambda raw, s, a, b: raw.call("free", a) or raw.call("fill", a, 0, 1, s)),
        ("freed memory", lambda raw, s, a, b: raw.call("free", b) or raw.call("copy", a, b, 4, s)),
    ],
)
def test_a_misuse_of_memory_is_refused(raw, kind, mistake):
    assert mistake(raw, raw.stream(), raw.memory(), raw.memory()) == 1
    assert raw.breaches() == [kind]


def test_interleaved_rows_do_not_overlap(raw):
    memory = raw.memory()
    assert raw.copy_2d(raw.stream(), memory, memory + 16, 32, 16, 8) == 0


def test_peer_access_must_be_enabled_and_is_one_way(raw):
    raw.control.set(peer_access=False)
    assert raw.call("enable_peer", raw.contexts[1], 0) != 0
    raw.control.set(peer_access=True)
    near = raw.memory()
    assert [raw.call("enable_peer", raw.contexts[1], 0) for _ in range(2)] == [0, 704]
    raw.bind(1)
    far = raw.memory()
    assert raw.call("copy", far, near, 4, raw.stream()) == 1
    assert raw.breaches() == ["peer"]
    raw.bind(0)
    assert raw.call("copy", far, near, 4, raw.stream()) == 0


@pytest.mark.parametrize("relaxed", [False, True])
def test_a_query_breaks_another_threads_capture_unless_relaxed(raw, relaxed):
    stream, event = raw.stream(), raw.mark(raw.stream())
    raw.control.drain()
    assert raw.elsewhere("begin_capture", stream, 0).result() == 0
    mode = c_int(2 if relaxed else 0)
    raw.call("capture_mode", byref(mode))
    queried = raw.call("query", event)
    raw.call("capture_mode", byref(mode))
    ended = raw.call("end_capture", stream, byref(c_void_p()))
    assert (queried, ended, raw.breaches()) == ((0, 0, []) if relaxed else (900, 901, ["capture"]))


def test_two_threads_in_one_graph_are_caught(raw):
    raw.control.set(mode="unkind")
    graph, node = raw.make("graph_create", 0), byref(c_void_p())
    while not raw.control.breaches():
        other = raw.elsewhere("add_empty_node", node, graph, 0, 0)
        raw.call("add_empty_node", node, graph, 0, 0)
        other.result()
    assert raw.breaches() == ["graph"]


def test_a_call_that_is_not_modelled_names_itself(raw_cuda):
    entry = c_void_p()
    raw_cuda.call("cuGetProcAddress_v2", b"cuCtxCreate", byref(entry), 13000, 0, None)
    assert ctypes.CFUNCTYPE(c_int)(entry.value)() == 801
    assert "cuCtxCreate" in raw_cuda.control.take_breaches()[0]


def test_hip_leaves_not_ready_as_the_threads_last_error(raw_hip):
    with raw_hip.control.held():
        raw_hip.call("query", raw_hip.mark(raw_hip.stream()))
    assert raw_hip.control.last_error() == 600
    assert [raw_hip.call("hipGetLastError") for _ in range(2)] == [600, 0]


@pytest.mark.parametrize("what", ["event", "stream"])
def test_a_hip_sync_blocks_other_threads(raw_hip, what):
    raw, stream = raw_hip, raw_hip.stream()
    with raw.control.held():
        event = raw.mark(stream)
        if what == "event":
            calls = raw.elsewhere("sync", event), raw.elsewhere("query", event)
        else:
            calls = raw.elsewhere("stream_sync", stream), raw.elsewhere("record", event, stream)
        assert not any(call.done() for call in calls)
    assert [call.result() for call in calls] == [0, 0]
    assert raw.breaches() == ["sync lock"]
