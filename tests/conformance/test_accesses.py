"""Arrays that a task reaches through a container, a table, an address or a declaration."""

import collections
import dataclasses
import gc
import threading
import types
import weakref

import numpy as np
import pytest

import streamsched as ss
from tests.indirect import Kernels, pair
from tests.rig import FUNCTION_CALLS

pytestmark = [pytest.mark.anyio, pytest.mark.one_loop]
compiles = pytest.mark.needs("cuda_source")

Point = collections.namedtuple("Point", "x y")


@dataclasses.dataclass(frozen=True, slots=True)
class Batch:
    image: object
    name: str = "first"


#: How to put an array in, and how to get it out again.
CONTAINERS = {
    "dict": (lambda x: {"image": x}, lambda c: c["image"]),
    "dataclass": (Batch, lambda c: c.image),
    "namedtuple": (lambda x: Point(1, x), lambda c: c.y),
    "defaultdict": (lambda x: collections.defaultdict(list, image=x), lambda c: c["image"]),
    "UserDict": (lambda x: collections.UserDict(image=x), lambda c: c["image"]),
    "proxy": (lambda x: types.MappingProxyType({0: x}), lambda c: c[0]),
    "nested": (lambda x: [{"a": (Batch([x]),)}], lambda c: c[0]["a"][0].image[0]),
}


@pytest.fixture
async def kernels(sched):
    return await Kernels.compile(sched)


@pytest.mark.parametrize("kind", CONTAINERS)
async def test_a_function_follows_the_writers_of_what_is_in_its_containers(lab, sched, kind):
    put, get = CONTAINERS[kind]
    x, host, gate = await lab.ints(5), np.zeros(4, "int32"), lab.gate()
    gate.hold(x)
    sched.copy(host, x)
    plain, marked = put(host), put(ss.read(host))
    tasks = [
        sched.run_on_host(lambda given: (given, int(get(given)[0])), one)
        for one in (plain, ss.read(plain), marked)
    ]
    gate.open()
    results = [await task for task in tasks]
    assert [value for _, value in results] == [6, 6, 6]
    assert results[0][0] is results[1][0] is plain
    assert type(results[2][0]) is type(marked)
    assert get(marked) is not host, "the caller's container was changed"


async def test_a_mark_on_a_container_covers_its_arrays_unless_they_have_their_own(lab, sched):
    a, b, release = np.zeros(1), np.zeros(1), threading.Event()
    sched.run_on_host(lambda _: release.wait(60), ss.read({"a": a, "b": ss.overwrite(b)}))
    await sched.run_on_host(np.sum, ss.read(a))
    second = sched.run_on_host(np.sum, ss.read(b))
    assert second.cancel()
    release.set()


@pytest.mark.on("cpu")
async def test_cycles_and_shared_containers_survive_the_marks_coming_off(sched):
    host, shared, loop = np.zeros(1), [], {}
    shared.append(ss.read(host))
    loop.update(again=(loop, shared), shared=shared)
    given = await sched.run_on_host(lambda one: one, loop)
    assert given["again"][0] is given
    assert given["again"][1] is given["shared"]
    assert given["shared"][0] is host


@pytest.mark.on("cpu")
async def test_walking_leaves_no_garbage_that_would_keep_an_array(sched):
    host = np.zeros(1)
    alive = weakref.ref(host)
    gc.disable()
    try:
        await sched.run_on_host(len, {"a": [[ss.read(host)]]})
        del host
        await sched.join()
        assert alive() is None
    finally:
        gc.enable()


async def test_an_error_gives_the_path_and_a_foreign_array_in_a_mapping_is_not_overlooked(sched):
    frozen = np.broadcast_to(0, 2)
    with pytest.raises(ValueError, match=r'argument 1\["mask"\]\[1\]\.image is read-only'):
        sched.run_on_host(print, {"mask": [0, Batch(ss.overwrite(frozen))]})
    foreign = types.SimpleNamespace(__cuda_array_interface__={})
    with pytest.raises(ValueError, match=r'argument 1\["theirs"\]\[0\]'):
        sched.run_on_host(len, {"theirs": [foreign]})


@pytest.mark.parametrize("call", FUNCTION_CALLS)
async def test_uses_declares_what_a_function_reaches_through_a_closure(lab, sched, call):
    x, host, gate = await lab.ints(5), np.zeros(4, "int32"), lab.gate()
    gate.hold(x)
    sched.copy(host, x)
    task = getattr(sched, call)(lambda *_: int(host[0]), uses=[ss.read(host)])
    sched.fill(host, 0)
    gate.open()
    assert await task == 6
    for wrong in ([3], "x"):
        with pytest.raises(TypeError, match="uses"):
            getattr(sched, call)(print, uses=wrong)


ROUTES = {
    "table": lambda k, to, x: k.gather(to, [x, None], 2),
    "marked table": lambda k, to, x: k.scatter((to,), ss.read(x), 1),
    "struct": lambda k, to, x: k.by_struct(pair(to.address, x.address)),
    "uses": lambda k, to, x: k.by_number(to.address, x.address, uses=[to, ss.read(x)]),
}


@compiles
@pytest.mark.parametrize("how", ["plain", "check", "graph"])
@pytest.mark.parametrize("route", ROUTES)
async def test_a_kernel_is_ordered_on_the_arrays_that_it_reaches_by_address(rig, route, how):
    async with rig.open(check=how == "check") as lab:
        sched, kernels = lab.sched, await Kernels.compile(lab.sched)
        x, to = (await lab.ints(5, 8))[4:], await lab.ints()
        if how == "graph":
            with sched.capture() as graph:
                ROUTES[route](kernels, to, x)
        gate = lab.gate()
        gate.hold(x)
        sched.replay(graph) if how == "graph" else ROUTES[route](kernels, to, x)
        sched.fill(x, -1)
        result = sched.to_host(to)
        gate.open()
        assert (await result).tolist() == [6, 5, 5, 5]


@compiles
async def test_a_graph_keeps_the_arrays_behind_its_addresses(lab, sched, kernels):
    x, y, to = await lab.ints(5), await lab.ints(7), await lab.ints()
    with sched.capture() as graph:
        kernels.by_struct(pair(to.address, x.address))
        kernels.gather(to, [y], 1)
    del x, y
    others = [await lab.ints(-1) for _ in range(4)]
    kernels.gather(others[0], others[1:], 3)
    sched.replay(graph)
    assert await lab.values(to) == [22] * 4


@compiles
@pytest.mark.needs("independent_streams")
async def test_a_table_of_const_pointers_only_reads(lab, sched, kernels):
    x, held, free, gate = await lab.ints(2), await lab.ints(), await lab.ints(), lab.gate()
    gate.hold(held)
    kernels.gather(held, [x], 1)
    await kernels.gather(free, [x], 1)
    assert await lab.values(free) == [2] * 4


@compiles
async def test_a_tables_entries_are_checked_like_arguments(lab, sched, kernels):
    x, before = await lab.ints(), sched.statistics().submitted
    for entry, kind, words in [
        (x.view("float32"), TypeError, r"argument 2 .*\[1\] got a float32"),
        (x[::2], ValueError, "strided"),
        (np.zeros(4, "int32"), TypeError, "not pinned"),
        (7, TypeError, "not int"),
    ]:
        with pytest.raises(kind, match=words):
            kernels.gather(x, [x, entry], 2)
    with pytest.raises(TypeError, match="takes a device array"):
        kernels.gather([x], [x], 1)
    assert sched.statistics().submitted == before
    await kernels.gather(x, [], 0)


@compiles
async def test_addresses_choose_the_device_when_nothing_else_does(rig):
    if len(rig.devices) < 2:
        pytest.skip("needs two devices")
    async with rig.open(devices=2) as lab:
        sched, kernels = lab.sched, await Kernels.compile(lab.sched)
        near = await lab.ints()
        with sched.on(sched.devices[1]):
            far = await lab.ints(2)
        sched.trace.start()
        await kernels.by_struct(pair(far.address, far.address))
        assert sched.trace.spans[-1].stream.device == far.device
        with pytest.raises(ValueError, match="one device"):
            kernels.gather(near, [far], 1)


@compiles
@pytest.mark.parametrize("check", [False, True])
async def test_a_kernel_takes_pinned_arrays_in_order(rig, check):
    async with rig.open(check=check) as lab:
        sched, kernels = lab.sched, await Kernels.compile(lab.sched)
        x, pinned, gate = await lab.ints(5), await sched.pinned((3, 4), "int32"), lab.gate()
        pinned[:] = 0
        gate.hold(x)
        lab.assign(pinned[0], x)
        kernels.gather(pinned[1], [pinned[0]], 1)
        kernels.by_struct(pair(pinned[2].ctypes.data, pinned[1].ctypes.data))
        last = sched.run_on_host(np.ndarray.tolist, pinned[2])
        gate.open()
        assert await last == [6, 5, 5, 5]


@compiles
async def test_a_check_watches_tables_and_uses(rig):
    async with rig.open(check=True) as lab:
        kernels, x, to = await Kernels.compile(lab.sched), await lab.ints(1), await lab.ints()
        with pytest.raises(ss.HazardError, match=r"argument 1 .*\[0\], which it declared read"):
            await kernels.scatter(ss.read([to]), x, 1)
        lab.sched.fill(to, 0)
        with pytest.raises(ss.HazardError, match=r"uses\[0\], which it declared read-only"):
            await kernels.by_number(to.address, x.address, uses=ss.read([to, x]))


@pytest.mark.on("sim")
@pytest.mark.parametrize("route", ROUTES)
async def test_the_simulators_judge_knows_of_them(lab, sched, kernels, route, monkeypatch):
    x, to, told = await lab.ints(), await lab.ints(), []
    audit = lab.rig.sim._platform.audit
    issue = audit.issue
    monkeypatch.setattr(audit, "issue", lambda *args: (told.extend(args[2]), issue(*args)))
    await ROUTES[route](kernels, to, x)
    assert (to.address, True) in {(access.start, access.writes) for access in told}
    assert x.address in {access.start for access in told}


async def test_an_address_is_that_of_the_first_element(lab):
    x = await lab.ints(0, (2, 4))
    assert (x[1, 2:].address - x.address, x[::-1].address - x.address, x[:0].address) == (24, 16, 0)
