"""Kernels that share a module's variables."""

import threading

import numpy as np
import pytest

import streamsched as ss
from streamsched._compile import Image
from tests.backends.gpu_support import build

pytestmark = [pytest.mark.anyio, pytest.mark.one_loop, pytest.mark.needs("cuda_source")]

USERS = """
__global__ void bump(const int* after) { state() += 1; }
__global__ void look(int* out) { *out = state(); }
"""
STATES = {
    "plain": "__device__ int n; __device__ int& state() { return n; }",
    "static": "namespace a { static __device__ int n; } __device__ int& state() { return a::n; }",
    "local": "__device__ __noinline__ int& state() { static int n; return n; }",
    "template": "template <class T> __device__ T n; __device__ int& state() { return n<int>; }",
    "pointer": "__device__ int n, *p = &n; __device__ int& state() { return *p; }",
}
MIXED = """
__constant__ int weights[2] = {2, 3};
__device__ const int steps[2] = {5, 7};
__device__ int table[2] = {11, 13};
__device__ int other;
__global__ void constants(int* x) { *x += weights[*x & 1] + steps[*x & 1]; }
__global__ void lookup(int* x) { *x += table[*x & 1]; }
__global__ void change(int* x) { table[0] = *x; }
__global__ void apart(int* x) { *x = ++other; }
"""


def launch(sched, kernel, *args, **options):
    return sched.launch(kernel, *args, grid=1, block=1, **options)


@pytest.fixture
async def mixed(sched):
    return await sched.compile_module(MIXED, ["constants", "lookup", "change", "apart"])


@pytest.mark.parametrize(
    ("state", "how"),
    [*((state, "plain") for state in STATES), ("plain", "check"), ("plain", "graph")],
)
async def test_a_reader_of_a_global_follows_its_writer(rig, state, how):
    async with rig.open(check=how == "check") as lab:
        sched = lab.sched
        module = await sched.compile_module(STATES[state] + USERS, ["bump", "look"])
        x, seen, gate = await lab.ints(), await lab.ints(0, 6), lab.gate()

        def six_times():
            for turn in range(6):
                launch(sched, module["bump"], x)
                launch(sched, module["look"], seen[turn:][:1])

        if how == "graph":
            with sched.capture() as graph:
                six_times()
        gate.hold(x)
        sched.replay(graph) if how == "graph" else six_times()
        gate.open()
        assert await lab.values(seen) == [1, 2, 3, 4, 5, 6]


async def test_so_does_one_that_is_only_left_its_address(lab, sched):
    source = """
    __device__ int n; __device__ int* where;
    __global__ void point() { where = &n; }
    __global__ void bump(const int* after) { *where += 1; }
    __global__ void look(int* out) { *out = n; }"""
    module = await sched.compile_module(source, ["point", "bump", "look"])
    x, seen, gate = await lab.ints(), await lab.ints(0, 1), lab.gate()
    await launch(sched, module["point"])
    gate.hold(x)
    launch(sched, module["bump"], x)
    launch(sched, module["look"], seen)
    gate.open()
    assert await lab.values(seen) == [1]


@pytest.mark.on("cuda", "hip")
async def test_so_does_a_kernel_of_a_loaded_image(lab, sched):
    image = build(sched.current_device.arch, STATES["plain"] + USERS, "bump", "look").image
    module = await sched.load_module(image.data)
    x, seen, gate = await lab.ints(), await lab.ints(0, 1), lab.gate()
    gate.hold(x)
    launch(sched, module["bump"], x)
    launch(sched, module["look"], seen)
    gate.open()
    assert await lab.values(seen) == [1]


@pytest.mark.on("cuda")
@pytest.mark.parametrize("how", ["plain", "check", "graph"])
async def test_so_does_a_kernel_of_a_compressed_fatbin(rig, how, monkeypatch):
    # The stand-in unpacks no fatbin, so it gets a cubin of which as little is known.
    monkeypatch.setattr(
        "streamsched._backends.cuda.backend.read_cuda_image", lambda data: Image(data, (), (), True)
    )
    async with rig.open(check=how == "check") as lab:
        sched = lab.sched
        image = build(sched.current_device.arch, STATES["plain"] + USERS, "bump", "look").image
        module = await sched.load_module(image.data)
        x, seen, gate = await lab.ints(), await lab.ints(0, 1), lab.gate()
        with pytest.raises(ss.DependencyError):  # No fill could put the module back in use.
            await launch(sched, module["bump"], None, after=sched.run_on_host(lambda: 1 / 0))
        with sched.capture() as graph:
            launch(sched, module["bump"], x)
        gate.hold(x)
        sched.replay(graph) if how == "graph" else launch(sched, module["bump"], x)
        launch(sched, module["look"], seen)
        gate.open()
        assert await lab.values(seen) == [1]
        assert not await overtakes(lab, module["bump"], module["look"])


async def overtakes(lab, first, second):
    """Return whether a launch is issued while an earlier one waits on the host."""
    sched, release = lab.sched, threading.Event()
    x, y = await lab.ints(), await lab.ints()
    launch(sched, first, x, after=sched.run_on_host(release.wait, 60))
    issued = not launch(sched, second, y).cancel()
    release.set()
    await sched.join()
    return issued


async def test_constants_are_only_read(lab, mixed):
    await lab.sched.copy(mixed.symbol("weights", "int32"), np.int32([1, 1]))
    assert not await overtakes(lab, mixed["lookup"], mixed["lookup"])
    mixed.symbol("table", "int32", mutable=False)
    mixed.symbol("other", "int32", mutable=False)
    assert await overtakes(lab, mixed["lookup"], mixed["lookup"])
    assert await overtakes(lab, mixed["constants"], mixed["constants"])


@pytest.mark.not_on("hip", "gpu")  # hiprtc does not tell.
async def test_a_kernel_uses_only_the_globals_that_it_can_reach(lab, mixed):
    assert await overtakes(lab, mixed["change"], mixed["apart"])
    assert not await overtakes(lab, mixed["change"], mixed["lookup"])
    mixed.symbol("other", "int32", mutable=True)
    assert not await overtakes(lab, mixed["change"], mixed["apart"])


async def test_a_failure_spoils_a_global_and_a_withdrawal_does_not(lab, sched, mixed):
    x, release = await lab.ints(), threading.Event()
    held = sched.run_on_host(release.wait, 60)
    with sched.capture() as graph:
        launch(sched, mixed["change"], sched.zeros(1, "int32"))
    assert launch(sched, mixed["change"], sched.zeros(1, "int32"), after=held).cancel()
    assert sched.replay(graph, after=held).cancel()
    release.set()
    launch(sched, mixed["lookup"], x)
    assert (await lab.values(x))[0] == 11
    launch(sched, mixed["change"], x, after=sched.run_on_host(lambda: 1 / 0))
    with pytest.raises(ss.DependencyError):
        await launch(sched, mixed["lookup"], await lab.ints())


async def test_a_check_catches_a_write_to_a_global_that_was_declared_read_only(rig):
    async with rig.open(check=True) as lab:
        module = await lab.sched.compile_module(MIXED, ["change"])
        await launch(lab.sched, module["change"], await lab.ints(1))
        module.symbol("table", "int32", mutable=False)
        with pytest.raises(ss.HazardError, match="the global table"):
            await launch(lab.sched, module["change"], await lab.ints(2))
