"""Copies and fills of every layout, through every path."""

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import streamsched as ss

pytestmark = [pytest.mark.anyio, pytest.mark.one_loop]

LAYOUTS = {
    "transposed": lambda a: a.T,
    "stepped": lambda a: a[::2, ::3],
    "reversed": lambda a: a[::-1, ::-1],
    "fortran": np.asfortranarray,
    "columns": lambda a: a[:, 3:-2],
}
RECORD = np.dtype([("id", "u2"), ("at", "f4", 3), ("tag", "S3")])


async def test_to_device_takes_a_snapshot(lab, sched):
    x, gate = await lab.ints(), lab.gate()
    gate.hold(x)
    for size in (4, 3 << 20):  # In a staging slot, and too big for one.
        for buffer in (np.ones(size, "int32"), np.ones(2 * size, "int32")[::2]):
            with sched.on(sched.streams[0]):
                uploaded = sched.to_device(buffer)
            buffer[:] = 2
            gate.open()
            assert (await sched.to_host(uploaded) == 1).all()


async def test_to_device_refuses_an_array_that_a_task_writes(lab, sched):
    x, host, gate = await lab.ints(1), np.zeros(8, "int32"), lab.gate()
    gate.hold(x)
    download = sched.copy(host[:4], x)
    with pytest.raises(ValueError, match="unfinished task writes"):
        sched.to_device(host)
    sched.to_device(host[4:])
    gate.open()
    await download
    assert await lab.values(sched.to_device(host[:2])) == [2, 1]


@pytest.mark.parametrize("rows", [13, 3001])
async def test_host_arrays_of_any_layout_go_up_and_down(sched, rows, tmp_path):
    values = np.arange(rows * 601, dtype="float32").reshape(rows, 601)
    mapped = np.lib.format.open_memmap(tmp_path / "a.npy", "w+", values.dtype, values.shape)
    pinned = await sched.pinned(values.shape, values.dtype)
    for home in (values.copy(), mapped, pinned):
        for layout in LAYOUTS.values():
            home[:] = values
            host = layout(home)
            device = sched.empty(host.shape, host.dtype)
            await sched.copy(device, host)
            assert_array_equal(await sched.to_host(device), layout(values))
            assert_array_equal(await sched.to_host(sched.to_device(host)), layout(values))
            host[:] = 0
            await sched.copy(host, device)
            assert_array_equal(host, layout(values))


@pytest.mark.parametrize(
    ("to", "of"),
    [
        (np.s_[:4, :5], np.s_[5:9, 2:7]),
        (np.s_[1:], np.s_[:-1]),
        (np.s_[:, :-1], np.s_[:, 1:]),
        (np.s_[::-1], np.s_[:]),
        (np.s_[::2, ::-2, ::3], np.s_[1::2, ::2, 1::3]),
        (np.s_[3, :, 1], np.s_[:, 2, 0]),
        (np.s_[..., ::-1], np.s_[::-1]),
    ],
)
async def test_views_of_one_device_array_copy_as_in_numpy(sched, to, of):
    host = np.arange(20 * 20 * 9, dtype="int16").reshape(20, 20, 9)
    device = sched.to_device(host)
    sched.copy(device[to], device[of])
    host[to] = host[of].copy()
    assert_array_equal(await sched.to_host(device), host)
    assert_array_equal(await sched.to_host(device[to]), host[to])


async def test_two_lists_are_one_task(sched):
    hosts = [np.full(n, n, "uint8") for n in (1, 0, 200)]
    arrays = [sched.empty(host.shape, host.dtype) for host in hosts]
    twins = [sched.empty(host.shape, host.dtype) for host in hosts]
    results = [np.empty_like(host) for host in hosts]
    sched.copy(arrays, hosts)
    sched.copy(twins, arrays)
    await sched.copy(results, twins)
    assert sched.statistics().submitted == 3
    assert [r.tolist() for r in results] == [host.tolist() for host in hosts]


@pytest.mark.parametrize(
    ("dtype", "value"),
    [
        ("bool", True),
        ("int8", -3),
        ("float16", 1.5),
        ("float64", 0.1),
        ("int64", -1),
        ("complex128", 1 - 2j),
        ("M8[s]", np.datetime64("2020-01-02")),
        ("S3", b"ab"),
        (ml_dtypes.bfloat16, 2.5),
        (RECORD, (7, [1, 2, 3], b"xyz")),
    ],
)
async def test_fill_sets_any_dtype_and_nothing_beside(sched, dtype, value):
    for key in (
        np.s_[:],
        np.s_[1:, 1:4],
        np.s_[::-3, 1::2, 1],
        np.s_[0, 0, 1],
        np.s_[::2, ::2, ::2],
    ):
        host = np.zeros((300, 7, 3), dtype)
        device = sched.zeros(host.shape, dtype)
        sched.fill(device[key], value)
        host[key] = np.array(value, dtype)
        assert (await sched.to_host(device)).tobytes() == host.tobytes()


async def test_mistakes_raise_at_the_call_and_enqueue_nothing(rig, lab, sched):
    x = sched.empty(4, "int32")
    frozen = np.zeros(4, "int32")
    frozen.flags.writeable = False
    mistakes = [
        (ValueError, "shape", lambda: sched.copy(x, np.zeros(5, "int32"))),
        (TypeError, "dtype", lambda: sched.copy(x, np.zeros(4, "float32"))),
        (ValueError, "read-only", lambda: sched.copy(frozen, x)),
        (ValueError, "read-only", lambda: sched.run_on_host(len, ss.overwrite(frozen))),
        (TypeError, "not list", lambda: sched.copy(x, [1, 2, 3, 4])),
        (ValueError, "1 destinations for 2", lambda: sched.copy([x], [frozen, frozen])),
        (TypeError, "mask", lambda: sched.to_device(np.ma.masked_less([1, 2], 2))),
        (TypeError, "fixed size", lambda: sched.to_device(np.array([None]))),
        (TypeError, "already", lambda: sched.to_device(x)),
        (TypeError, "already", lambda: sched.to_host(frozen)),
        (ValueError, "cannot hold", lambda: sched.fill(x, 2**31)),
        (ValueError, "cannot hold", lambda: sched.fill(x, np.int64(2**31))),
        (ValueError, "cannot hold", lambda: sched.fill(x, 2.5)),
        (ValueError, "cannot hold", lambda: sched.fill(x.view("float32"), 1e300)),
        (TypeError, "cannot hold", lambda: sched.fill(x.view("float32"), 1j)),
        (TypeError, "is no int32", lambda: sched.fill(x, "3")),
        (ValueError, "negative", lambda: sched.empty((2, -1), "int8")),
        (TypeError, "shape", lambda: sched.empty(2.0, "int8")),
        (TypeError, "after=", lambda: sched.fill(x, 0, after=x)),
        (TypeError, "name=", lambda: sched.fill(x, 0, name=3)),
        (TypeError, "function", lambda: sched.run_on_host(3)),
        (TypeError, "async", lambda: sched.run_on_host(sched.join)),
        (TypeError, "to_host", lambda: np.asarray(x)),
        (TypeError, "sched.fill", lambda: x.__setitem__(0, 1)),
        (ValueError, "cannot hold", lambda: sched.fill(x.view("bool"), 2)),
        (ValueError, "mark", lambda: sched.fill(ss.read(x), 0)),
    ]
    for kind, words, call in mistakes:
        with pytest.raises(kind, match=words):
            call()
    assert sched.statistics().submitted == 0
    sched.fill(ss.overwrite(x), 2.0)
    assert await lab.values(x) == [2] * 4


async def test_arrays_slice_reshape_and_view_without_copying(sched):
    host = np.arange(24, dtype="int32")
    x = sched.to_device(host)
    cube = x.reshape(2, -1, 4)
    assert (cube.shape, cube.ndim, cube.size, cube.nbytes, len(cube)) == ((2, 3, 4), 3, 24, 96, 2)
    assert cube.device == sched.current_device
    sched.fill(cube[1, None, ..., 1:3].view("uint8"), 0)
    host.reshape(2, 3, 4)[1, :, 1:3] = 0
    assert_array_equal(await sched.to_host(x), host)
    assert (await sched.to_host(x[5])).shape == ()
    for kind, call in [
        (IndexError, lambda: x[24]),
        (IndexError, lambda: x[0, 0]),
        (TypeError, lambda: x[[1, 2]]),
        (ValueError, lambda: x.reshape(5, -1)),
        (ValueError, lambda: x[::2].reshape(3, 4)),
        (ValueError, lambda: x[:3].view("int64")),
        (TypeError, lambda: len(x[0])),
    ]:
        with pytest.raises(kind):
            call()
