"""Kernels that fault, each in a process of its own, and a device that runs out of memory."""

import json
import sys

import anyio
import numpy as np
import pytest

import streamsched as ss
from tests import standin
from tests.rig import Rig

from .support import python

pytestmark = [pytest.mark.anyio, pytest.mark.one_loop]

FAULTS = {
    "trap": "__trap();",
    "assertion": "assert(x == nullptr);",
    "wild address": "*(volatile int*)(unsigned long long)(x[1] + 8) = 1;",
    "misaligned address": "*(volatile int*)((char*)x + x[1] + 1) = 1;",
}


async def fault(backend, name):
    """Print how the tasks behind a faulting kernel ended."""
    source = f"#include <cassert>\n__global__ void bad(int* x) {{ {FAULTS[name]} }}"
    async with Rig(backend).open() as lab:
        sched, x, gate = lab.sched, await lab.ints(), lab.gate()
        bad = await sched.compile(source, "bad")
        gate.hold(x)
        tasks = [sched.launch(bad, x, grid=1, block=1, name="culprit")]
        tasks += [lab.add(x, 1) for _ in range(20)]
        tasks += [sched.to_host(x), sched.run_on_host(int, after=tasks[0])]
        gate.open()
        with anyio.fail_after(30):
            for task in tasks:
                with pytest.raises(ss.DeviceLostError):
                    await task
        with pytest.raises(ss.DeviceLostError):
            sched.empty(1, "int8")
    print(json.dumps({"suspects": sched.fault.suspects, "cause": str(sched.fault.__cause__)}))


@pytest.mark.needs("cuda_source")
@pytest.mark.parametrize("name", FAULTS)
def test_a_fault_fails_every_task_and_the_process_ends_cleanly(backend, name, record_property):
    if name == "misaligned address" and (not backend.startswith("cuda") or standin.rehearsed()):
        pytest.skip("only NVIDIA's hardware refuses a misaligned int")
    found = json.loads(python("-m", __name__, backend, name, device=backend).splitlines()[-1])
    record_property("fault", name)
    record_property("reported as", found["cause"])
    assert "culprit" in found["suspects"]


async def test_after_those_the_device_works_in_another_process(lab):
    x = await lab.ints(1)
    lab.add(x, 1)
    assert await lab.values(x) == [2] * 4


async def test_more_than_the_device_has_is_refused_and_work_goes_on(lab, sched):
    with pytest.raises(ss.OutOfMemoryError):
        sched.empty(1024 * sched.current_device.total_memory, "uint8")
    assert await lab.values(await lab.ints(3)) == [3] * 4


def fill_up(sched):
    """Return arrays that leave no room for another sixteenth of the device's memory."""
    size, arrays = sched.current_device.total_memory // 16, []
    with pytest.raises(ss.OutOfMemoryError):
        while len(arrays) <= 16:
            arrays.append(sched.empty(size, "uint8"))
    assert len(arrays) >= 4, "another process has most of the device's memory"
    return arrays


@pytest.mark.on("gpu")
async def test_a_full_device_gives_its_cache_back_for_a_larger_array(lab, sched):
    arrays = fill_up(sched)
    size = (len(arrays) - 1) * arrays[0].nbytes
    arrays.clear()
    whole = sched.empty(size, "uint8")
    sched.fill(whole[-4:], 7)
    assert await lab.values(whole[-4:]) == [7] * 4


@pytest.mark.on("gpu")
async def test_a_full_device_reuses_an_array_that_held_work_still_reads(lab, sched):
    host, gate, small = await sched.pinned(4, "uint8"), lab.gate(), await lab.ints()
    arrays = fill_up(sched)
    sched.fill(arrays[-1][:4], 1)
    sched.copy(host, arrays[-1][:4], after=gate.hold(small))
    size = arrays.pop().nbytes
    again = sched.empty(size, "uint8")
    sched.fill(again[:4], 2)
    gate.open()
    assert await lab.values(again[:4]) == [2] * 4
    assert host.tolist() == [1] * 4


@pytest.mark.on("gpu")
async def test_an_array_past_4_gib_is_filled_and_copied_to_its_end(lab, sched):
    size = (1 << 32) + 4096
    if sched.current_device.total_memory < 3 * size:
        pytest.skip("needs 12 GiB on the device")
    x, y = sched.empty(size, "uint8"), sched.zeros(size, "uint8")
    sched.fill(x, 5)
    sched.copy(x[-2:], np.uint8([6, 7]))
    sched.copy(y, x)
    assert await lab.values(y[-4:]) == [5, 5, 6, 7]
    assert await lab.values(y[:: size // 2]) == [5, 5]


if __name__ == "__main__":
    anyio.run(fault, *sys.argv[1:])
