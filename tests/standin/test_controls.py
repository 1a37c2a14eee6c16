"""Holds, faults, counts and modes."""

import ctypes
import subprocess
import sys
import threading
from ctypes import byref, c_void_p
from pathlib import Path

import pytest

from tests.raw import peek

from . import install
from .build import compile_command

SLEEP = "__global__ void nap(unsigned long long nanoseconds) {}"


@pytest.mark.parametrize("vendor", ["cuda", "hip"])
def test_the_source_builds_with_no_warning(vendor, tmp_path):
    install(vendor)
    result = subprocess.run(
        [*compile_command(vendor, tmp_path), "-fsyntax-only"], capture_output=True, text=True
    )
    assert (result.returncode, result.stderr) == (0, "")


def test_fresh_memory_is_garbage_and_runs_out(raw):
    assert 0 not in ctypes.string_at(raw.memory(5 << 20), 5 << 20)
    raw.control.set(memory_size=(5 << 20) + 100)
    assert raw.call("allocate", byref(c_void_p()), 101) == 2
    raw.memory(100)


def test_a_held_stream_stops_only_what_waits_for_it(raw):
    held, waiting, other = raw.stream(), raw.stream(), raw.stream()
    with raw.control.held(held):
        event = raw.mark(held)
        raw.call("wait", waiting, event, 0)
        behind = raw.mark(waiting)
        raw.call("record", event, other)  # the wait keeps to the earlier record
        assert raw.call("sync", event) == 0
        assert raw.call("query", behind) == 600
    assert raw.call("sync", behind) == 0


def test_streams_on_one_hardware_queue_block_each_other(raw):
    raw.control.set(hardware_queues=2)
    held, apart, sharing = raw.stream(), raw.stream(), raw.stream()
    with raw.control.held(held):
        raw.mark(held)
        behind = raw.mark(sharing)
        assert raw.call("sync", raw.mark(apart)) == 0
        assert raw.call("query", behind) == 600
    assert raw.call("sync", behind) == 0


def test_launches_of_one_graph_run_in_order(raw):
    graph = raw.make("instantiate", raw.make("graph_create", 0), 0)
    first, second = raw.stream(), raw.stream()
    with raw.control.held(first):
        raw.call("graph_launch", graph, first)
        raw.call("graph_launch", graph, second)
        assert raw.call("sync", raw.mark(raw.stream())) == 0
        assert raw.control.queued() == 2
    assert raw.call("stream_sync", second) == 0


def test_the_unkind_mode_lets_later_work_overtake(raw):
    memory, last = raw.memory(), set()
    for seed in range(64):
        raw.control.reset("unkind", seed)
        for value, stream in enumerate([raw.stream(), raw.stream()]):
            raw.call("fill", memory, value, 1, stream)
        raw.control.drain()
        last.add(peek(memory))
    assert last == {0, 1}


def test_a_fault_wakes_waiters_drops_work_and_lasts_until_reset(raw):
    stream, memory = raw.stream(), raw.memory()
    before = peek(memory)
    raw.control.hold()
    raw.call("fill", memory, 0, 1, stream)
    waiting = raw.elsewhere("sync", raw.mark(stream))
    raw.control.fault(714)
    assert (waiting.result(), raw.call("stream_query", stream)) == (714, 714)
    raw.control.reset()
    assert (raw.call("stream_sync", stream), peek(memory)) == (0, before)


def test_only_the_nth_call_fails(raw):
    raw.control.clear_counts()
    raw.control.fail_call(2)
    assert [raw.call("allocate", byref(c_void_p()), 4) for _ in range(3)] == [0, 999, 0]
    assert raw.control.calls() == [raw.control.failed_call()] * 3
    assert raw.control.live()["device_memory"] == 2


def test_a_failed_free_still_frees(raw):
    raw.control.fail_call(name=raw.name("free"), code=1)
    assert raw.call("free", raw.memory()) == 1
    assert "device_memory" not in raw.control.live()


def test_calls_are_counted_by_thread(raw):
    raw.call("free", raw.memory())
    raw.elsewhere("free", raw.memory()).result()
    assert raw.control.counts()[raw.name("free")] == 2
    assert raw.control.counts(threading.get_native_id())[raw.name("free")] == 1


def test_leaks_and_touched_devices_count_from_the_last_reset(raw):
    old = raw.stream()
    raw.control.reset()
    raw.bind(1)
    raw.mark(raw.stream())
    raw.call("stream_destroy", old)
    assert (raw.control.live(), raw.control.touched()) == ({"stream": 1, "event": 1}, [1])


def test_instant_mode_copies_at_once_and_runs_no_kernel(raw):
    raw.control.set(mode="instant")
    stream, memory = raw.stream(), raw.memory()
    raw.call("fill", memory, 5, 1, stream)
    raw.launch(stream, raw.kernel("__global__ void clear(int* x) { *x = 0; }", "clear"), memory)
    assert (raw.call("query", raw.mark(stream)), peek(memory)) == (0, 5)


def test_timed_mode_has_one_copy_engine_for_each_direction(raw):
    raw.control.set(mode="timed", bandwidth=1000, move_bytes=False)
    memory, host, streams = raw.memory(), raw.pinned(), [raw.stream() for _ in range(4)]
    nap = raw.kernel(SLEEP, "nap")
    # Everything waits for one long kernel, so the host's own pace has no say in the times.
    raw.control.time_kernel("nap", 1000)
    raw.launch(streams[0], nap, 0)
    raw.control.time_kernel("nap", argument=0)
    start = raw.mark(streams[0])
    for stream in streams[1:]:
        raw.call("wait", stream, start, 0)
    raw.launch(streams[0], nap, 3_000_000)
    raw.call("upload", memory, host, 10, streams[1])
    raw.call("upload", memory, host, 10, streams[2])
    raw.call("download", host, memory, 10, streams[3])
    ends = [raw.mark(stream) for stream in streams]
    assert raw.call("query", start) == 600
    raw.control.skip(1001)
    assert [raw.milliseconds(start, end) for end in ends] == pytest.approx([3, 10, 20, 10])


def run_over_cuda(tmp_path, program, *options):
    install("cuda")
    script = tmp_path / "program.py"
    script.write_text(program)
    command = [sys.executable, "-m", "tests.standin", "cuda", *options, script, "--an-argument"]
    return subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)


def test_a_program_can_switch_modes_with_no_import(tmp_path):
    program = """
import ctypes, sys
driver = ctypes.CDLL("libcuda.so.1")
driver.standin_get.restype = ctypes.c_double
before = driver.standin_get(b"mode")
driver.standin_set(b"mode", ctypes.c_double(3))
print(before, driver.standin_get(b"mode"), sys.argv[1])
"""
    result = run_over_cuda(tmp_path, program, "--mode", "instant")
    assert (result.returncode, result.stdout) == (0, "2.0 3.0 --an-argument\n")


def test_the_last_release_of_a_context_with_live_memory_fails_the_program(tmp_path):
    program = """
from cuda.bindings import driver
driver.cuInit(0)
driver.cuCtxSetCurrent(driver.cuDevicePrimaryCtxRetain(0)[1])
driver.cuMemHostAlloc(100, 1)
driver.cuDevicePrimaryCtxRelease(0)
"""
    result = run_over_cuda(tmp_path, program)
    assert result.returncode == 70
    assert "freed 100 live bytes" in result.stderr
