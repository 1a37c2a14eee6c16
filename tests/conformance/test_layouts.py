"""Bytes that one side would read otherwise than the other wrote them."""

import datetime
import re

import ml_dtypes
import numpy as np
import pytest

from streamsched._arrays import dlpack

pytestmark = [pytest.mark.anyio, pytest.mark.one_loop]
compiles = pytest.mark.needs("cuda_source")

STRUCTS = """
struct Point { float x, y; };
struct Cell { int x, y; };
struct Padded { float a; float2 b; double c; };
struct Item { int id; float value; };
struct Nest { Point corners[2]; const float* data; bool on; };
struct Body { float x, y, z; int id; };
struct alignas(16) Column { float x, y, z; };
struct Turn { Column columns[3]; };
struct Pixel { unsigned char r, g, b, a; };
struct Either { int tag; union { int i; float f; }; };
struct Flags { unsigned low : 4, high : 28; float f; };
struct Child : Point { int z; };
class Closed { double x; };
#if defined(__CUDACC_RTC__) && __has_include(<cuda_fp8.h>)
#include <cuda_fp8.h>
#else
struct __nv_fp8_e4m3 { unsigned char bits; };
#endif
template <class T> __global__ void at(T* x) {}
template <class T> __global__ void by(T x) {}
__global__ void last(Padded p, double* out) { *out = p.b.y + p.c; }
"""
TYPES = [*re.findall(r"(?m)^(?:struct|class) (?:alignas\S+ )?(\w+)", STRUCTS), "void"]
NAMES = [*(f"at<{name}>" for name in TYPES), "by<Item>", "by<float2>", "last"]


def aligned(*formats):
    return np.dtype([(f"f{n}", one) for n, one in enumerate(formats)], align=True)


PADDED = np.dtype({"names": ["a", "b", "c"], "formats": ["f4", "2f4", "f8"], "offsets": [0, 8, 16]})
RIGHT = [
    ("Point", "float32", 2), ("Point", "complex64", 1), ("Point", aligned("2f4"), 1),
    ("Point", "uint8", 8), ("Point", "V8", 1), ("Cell", aligned("u4", "i4"), 1),
    ("Padded", PADDED, 1), ("Padded", aligned("f4", "i4", "f4", "f4", "f8"), 1),
    ("Item", aligned("i4", "f4"), 1), ("Nest", aligned("4f4", "u8", "?"), 1),
    ("Nest", aligned((aligned("f4", "f4"), 2), "i8", "u1"), 1), ("Pixel", "uint32", 1),
    ("Either", aligned("i4", "f4"), 1), ("Flags", aligned("u4", "f4"), 1),
    ("Child", aligned("f4", "f4", "i4"), 1), ("Closed", "float64", 1),
    ("__nv_fp8_e4m3", ml_dtypes.float8_e4m3fn, 1), ("__nv_fp8_e4m3", "uint8", 1),
    ("Body", aligned("3f4", "i4"), 1), ("Body", "uint8", 16), ("Column", "float32", 4),
    ("Column", aligned("4f4"), 1), ("Turn", aligned("(3,4)f4"), 1), ("Turn", aligned("12f4"), 1),
    ("Turn", aligned((aligned("3f4", "f4"), 3)), 1), ("Turn", aligned("4f4"), 3),
    ("void", ml_dtypes.float8_e5m2, 1), ("void", "M8[s]", 1),
]  # fmt: skip
WRONG = [
    ("Point", "float64", 2, "float32 at byte 0, and the data float64"),
    ("Point", "int32", 2, "float32 at byte 0, and the data int32"),
    ("Point", ">f4", 2, "byte-swapped"),
    ("Cell", "int64", 2, "int32 at byte 0, and the data int64"),
    ("Padded", aligned("f4", "2f4", "f8"), 1, "float32 at byte 12 and padding at byte 4"),
    ("Item", aligned("f4", "i4"), 1, "int32 at byte 0"),
    ("Item", "float64", 1, "int32 at byte 0"),
    ("Nest", aligned("2f8", "u8", "?"), 1, "float32 at byte 0"),
    ("Body", "float32", 4, "int32 at byte 12, and the data float32"),
    ("Body", "int32", 4, "float32 at byte 0, and the data int32"),
    ("Body", "uint64", 2, "float32 at byte 0, and the data uint64"),
    ("Body", aligned("3f4", "i4")[["f0"]], 1, "int32 at byte 12, and the data only padding"),
    ("Turn", aligned("(3,3)f4", "3f4"), 1, "padding at byte 12"),
    ("Turn", aligned("9f4", "V12"), 1, "padding at byte 12"),
    ("Turn", aligned("9f4", "3f4"), 1, "padding at byte 12"),
    ("Turn", aligned("(2,4)f4", "4f4"), 1, "padding at byte 12"),
    ("Turn", aligned("(4,3)f4"), 1, "padding at byte 12"),
    ("Turn", aligned("3f4", "3f4", "3f4", "3f4"), 1, "padding at byte 12"),
    ("Turn", aligned((aligned("f4", "f4", "f4"), 4)), 1, "padding at byte 12"),
    ("Turn", aligned("3f4"), 4, "padding at byte 12"),
    ("Pixel", "int32", 4, "uint8 at byte 0"),
    ("Pixel", "float32", 1, "uint8 at byte 0"),
    ("__nv_fp8_e4m3", "float16", 1, "float8_e4m3fn"),
    ("__nv_fp8_e4m3", ml_dtypes.float8_e5m2, 1, "float8_e5m2"),
    ("__nv_fp8_e4m3", ml_dtypes.float8_e4m3fnuz, 1, "fnuz"),
]


@compiles
async def test_data_is_compared_with_the_struct_that_will_read_it(lab, sched):
    module = await sched.compile_module(STRUCTS, NAMES)

    def launch(name, *args):
        with sched.capture():  # The checks are the same, and no twin of the kernel is needed.
            sched.launch(module[name], *args, grid=1, block=1)

    for name, dtype, lanes in RIGHT:
        launch(f"at<{name}>", sched.empty((3, lanes), dtype))
    for name, dtype, lanes, words in WRONG:
        with pytest.raises(TypeError, match=words):
            launch(f"at<{name}>", sched.empty((3, lanes), dtype))
    out = sched.empty(1, "float64")
    for name, value, *more in [
        ("by<Item>", aligned("f4", "i4")),
        ("by<float2>", aligned("i4", "i4")),
        ("last", aligned("f4", "2f4", "f8"), out),
    ]:
        with pytest.raises(TypeError, match="the struct has"):
            launch(name, np.zeros((), value)[()], *more)


@compiles
async def test_a_struct_that_the_probe_cannot_open_still_compiles(lab, sched):
    source = """
    struct Tail { int n; };
    namespace std { template <class> struct tuple_size; }
    template <> struct std::tuple_size<Tail> { static constexpr int value = 2; };
    __global__ void k(Tail* tail, int* out) { *out = tail->n; }"""
    kernel, out = await sched.compile(source, "k"), await lab.ints(0, 1)
    sched.launch(kernel, await lab.ints(9, 1), out, grid=1, block=1)
    assert await lab.values(out) == [9]


TABLES = [np.dtype([("x", "i4"), ("y", "i4"), ("z", "i4")]), aligned("i1", "i1", "i4")]


@pytest.mark.parametrize("dtype", TABLES, ids=["packed", "like padding"])
@pytest.mark.parametrize("place", ["host", "pinned", "device"])
async def test_writing_some_fields_leaves_the_others(sched, dtype, place):
    table = await sched.pinned(5, dtype) if place == "pinned" else np.empty(5, dtype)
    table[:] = (1, 2, 3)
    outer = [dtype.names[0], dtype.names[2]]
    some = table[outer].dtype
    whole = sched.to_device(table) if place == "device" else table
    part = whole.view(some) if place == "device" else table[outer]
    sched.fill(part[:1], (4, 5))
    sched.copy(part[1:2], sched.zeros(1, some))
    sched.copy(part[2:4], np.zeros(2, some))
    await sched.join()
    result = await sched.to_host(whole) if place == "device" else table
    assert result.tolist() == [(4, 2, 5), (0, 2, 0), (0, 2, 0), (0, 2, 0), (1, 2, 3)]


async def test_an_array_of_its_own_is_copied_whole_with_its_padding(sched):
    sparse = np.dtype({"names": ["a"], "formats": ["u1"], "offsets": [0], "itemsize": 4})
    x = sched.to_device(np.arange(8, dtype="uint8").view(sparse))
    assert (await sched.to_host(x)).tobytes() == bytes(range(8))


@pytest.mark.on("cpu", "cuda")
@pytest.mark.parametrize(
    ("dtype", "value"),
    [
        (ml_dtypes.float8_e4m3fn, 1000), (ml_dtypes.float8_e4m3fn, np.inf),
        (ml_dtypes.float8_e5m2, 1e6), (ml_dtypes.float4_e2m1fn, 100),
        (ml_dtypes.float4_e2m1fn, np.nan), (ml_dtypes.float8_e8m0fnu, -1),
        (ml_dtypes.bfloat16, np.finfo("float32").min), (ml_dtypes.int4, 100),
        (ml_dtypes.uint4, -1), (ml_dtypes.int4, 1.5), ("M8[ns]", "3000-01-01"),
        ("M8[ns]", np.datetime64("3000")), ("M8[ns]", datetime.datetime(3000, 1, 1)),
        ("m8[ns]", np.timedelta64(200_000, "D")), ("V2", b"abc"),
        ([("a", "u1"), ("b", "f4")], (1.5, 0)), ([("a", "S2")], (b"abc",)),
        ([("a", ml_dtypes.int4, 2)], ((1, 100),)), ("complex64", 1e300j), ("int8", np.int64(300)),
        ("float32", np.ma.masked),
    ],
)  # fmt: skip
async def test_a_fill_refuses_what_its_dtype_cannot_hold(sched, dtype, value):
    with pytest.raises((ValueError, TypeError), match="cannot hold"):
        sched.fill(sched.empty(2, dtype), value)


@pytest.mark.on("cpu")
@pytest.mark.parametrize(
    ("dtype", "value"),
    [
        (ml_dtypes.float8_e4m3fn, 450), (ml_dtypes.float8_e4m3fn, np.nan),
        (ml_dtypes.bfloat16, -np.inf), (ml_dtypes.bfloat16, 0.1), (ml_dtypes.bfloat16, 1e-60),
        (ml_dtypes.int4, -8), ("M8[ns]", "2026-12-29T01:02:03.5"), ("M8[ns]", "NaT"),
        ("M8[ns]", np.datetime64("1900")), ("M8[D]", np.datetime64("2026-01-02T03:04")),
        ("M8[D]", datetime.date(3000, 1, 1)), ("M8[s]", 5), ("m8[ms]", np.timedelta64(-1500, "us")),
        ("m8[us]", datetime.timedelta(seconds=-1.5)), ("m8[s]", np.timedelta64("NaT", "D")),
        ("m8[ns]", 7), ([("a", "u1"), ("b", "f4", 2)], (1, (0.1, 2))),
        ([("a", "u1"), ("b", "f4", 2)], 0),
        ([("a", "S2"), ("b", [("c", "i2")], 2)], (b"a", [(1,), (2,)])),
    ],
)  # fmt: skip
async def test_a_fill_may_round(sched, dtype, value):
    x, expected = sched.empty(2, dtype), np.zeros((), dtype)
    expected[()] = value
    sched.fill(x, value)
    assert (await sched.to_host(x)).tobytes() == expected.tobytes() * 2


class Offer:
    """Another library's array. Its DLPack refuses, as CuPy's does for dates."""

    def __init__(self, array, dtype=None, **changes):
        self.array, self.dtype = array, dtype
        if array.device.backend in ("cpu", "sim"):
            interface = np.from_dlpack(array).__array_interface__
            self.__array_interface__ = interface | {"descr": None} | changes
        else:
            self.__cuda_array_interface__ = array.__cuda_array_interface__ | changes

    def __dlpack_device__(self):
        return self.array.__dlpack_device__()

    def __dlpack__(self, **_):
        raise BufferError("no such dtype")


@pytest.mark.needs("dlpack")
async def test_a_wrap_falls_back_on_the_array_interface_and_keeps_the_dtype(sched):
    x, padded = sched.to_device(np.int64([1, 2])), aligned("u1", "i4")
    await sched.join()
    dates = await sched.to_host(sched.wrap(Offer(x, typestr="<M8[D]")))
    assert dates.tolist() == [datetime.date(1970, 1, 2), datetime.date(1970, 1, 3)]
    assert sched.wrap(Offer(x, typestr="|V8", descr=padded.descr)).dtype == padded
    for dtype in map(np.dtype, (ml_dtypes.bfloat16, ml_dtypes.float8_e5m2)):
        assert sched.wrap(Offer(x, dtype, typestr=dtype.str)).dtype == dtype


@pytest.mark.needs("dlpack")
async def test_an_odd_description_is_refused(lab, sched):
    x = await lab.ints()
    for changes in [
        {"strides": (2**62 - 1,)}, {"strides": (-4,)}, {"shape": (5,)}, {"shape": (0, -1)},
        {"shape": (1,) * 65}, {"shape": (2.0,)}, {"data": (0, False)}, {"strides": (4, 4)},
        {"mask": x}, {"typestr": "<q9"},
    ]:  # fmt: skip
        with pytest.raises(ValueError):
            sched.wrap(Offer(x, **changes))


@pytest.mark.needs("dlpack")
async def test_a_stride_that_was_divided_as_unsigned_is_tracked_as_the_negative_one(lab, sched):
    x, gate = sched.to_device(np.arange(4, dtype="int32")), lab.gate()
    await sched.join()

    class Reversed:
        __dlpack_device__ = x.__dlpack_device__

        def __dlpack__(self, **options):
            capsule = x[::-1].__dlpack__(**options)
            dlpack._open(capsule)[0].strides[0] = 2**62 - 1
            return capsule

    wrapped = sched.wrap(Reversed())
    gate.hold(x[:1])
    download = sched.to_host(wrapped)
    gate.open()
    assert (await download).tolist() == [3, 2, 1, 1]


@pytest.mark.on("cpu")
async def test_a_masked_array_is_refused(sched):
    with pytest.raises(TypeError, match="mask"):
        sched.wrap(np.ma.array([1, 2], mask=[0, 1]))
