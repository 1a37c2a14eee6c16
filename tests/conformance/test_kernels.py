"""Compiling, argument checks, and modules."""

import gc

import ml_dtypes
import numpy as np
import pytest

import streamsched as ss
from tests.rig import until

pytestmark = [pytest.mark.anyio, pytest.mark.one_loop]
compiles = pytest.mark.needs("cuda_source")

TYPES = """
#include <cuda_fp16.h>
struct Pair { char tag; double weight; };
typedef const float* Input;
enum Sign { MINUS = -1, PLUS = 1 };
template <class T> __global__ void scale(T* x, T by) { x[threadIdx.x] *= by; }
__global__ void gather(double* out, Pair pair, bool flag, unsigned char byte, long long big,
                       Sign sign, float2 point, __half small, Input maybe) {
    out[0] = pair.tag; out[1] = pair.weight; out[2] = flag; out[3] = byte; out[4] = big;
    out[5] = sign; out[6] = point.y; out[7] = __half2float(small); out[8] = maybe ? *maybe : -1;
}
__global__ void first_lanes(float* out, const float4* in) { out[threadIdx.x] = in[threadIdx.x].x; }
__global__ void reverse(int* x, int n) {
    extern __shared__ int tile[];
    for (int i = threadIdx.x; i < n; i += blockDim.x) tile[i] = x[i];
    __syncthreads();
    for (int i = threadIdx.x; i < n; i += blockDim.x) x[i] = tile[n - 1 - i];
}
"""
TYPE_NAMES = ["scale<float>", "scale<int>", "gather", "first_lanes", "reverse"]

LARGE_STACK = """
__global__ void deep(int* x) {
    int a[4096];
    for (int i = 0; i < 4096; i++) a[i * x[1] % 4096] = i;
    x[0] = a[x[2]];
}"""

GLOBALS = """
__constant__ int weights[2];
__device__ int counter;
__global__ void weigh(int* x) { x[threadIdx.x] *= weights[threadIdx.x % 2]; }
__global__ void count() { atomicAdd(&counter, 1); }
"""


async def test_wrong_arguments_are_refused_by_name_and_the_next_launch_works(lab, sched):
    saxpy = lab.module["saxpy"]
    x, y = sched.to_device(np.ones(4, "float32")), sched.zeros(4, "float32")
    doubles, floats = sched.empty(4, "float64"), r"(const float\*|x: array<f32>)"
    await sched.launch(saxpy, 2, x, y, np.int64(4), grid=1, block=4)
    for kind, words, args in [
        (ValueError, r"argument 4 \((int|n: i32)\) cannot hold", (2.0, x, y, 2**31)),
        (ValueError, "argument 1 .* cannot hold", (1e300, x, y, 4)),
        (TypeError, "argument 4 .* integer", (2.0, x, y, 4.0)),
        (TypeError, rf"argument 2 \({floats}\) got a float64", (2.0, doubles, y, 4)),
        (TypeError, "argument 4 .* missing", (2.0, x, y)),
        (TypeError, "takes 4 arguments", (2.0, x, y, 4, 4)),
        (TypeError, "to_device", (2.0, np.ones(4, "float32"), y, 4)),
        (TypeError, "argument 2", (2.0, 1234, y, 4)),
        (TypeError, "no pointer", (x, x, y, 4)),
        (ValueError, "contiguous", (2.0, x[::2], y, 2)),
    ]:
        with pytest.raises(kind, match=words):
            sched.launch(saxpy, *args, grid=1, block=4)
    sched.launch(saxpy, 0.5, x, y, 4, grid=(1, 1), block=np.array([4]))
    assert await lab.values(y) == [2.5] * 4


async def test_a_launch_past_a_limit_names_it(lab, sched):
    x, limits = await lab.ints(), sched.current_device.limits
    for kind, words, size in [
        (ValueError, "max_grid", {"grid": (1, limits.max_grid[1] + 1)}),
        (ValueError, "max_block", {"block": limits.max_block[0] + 1}),
        (ValueError, "max_threads_per_block", {"block": (limits.max_block[0], 64)}),
        (ValueError, "max_shared_memory", {"shared_memory": limits.max_shared_memory + 1}),
        (ValueError, "below", {"grid": -1}),
        (ValueError, "below", {"block": 0}),
        (ValueError, "dimensions", {"grid": (1, 1, 1, 1)}),
        (TypeError, "integers", {"grid": 1.0}),
    ]:
        sched.launch(lab.module["add"], x, 1, 4, grid=1, block=4)
        with pytest.raises(kind, match=words):
            sched.launch(lab.module["add"], x, 1, 4, **{"grid": 1, "block": 4} | size)


@pytest.mark.on("hip")
async def test_more_threads_than_hip_can_count_are_refused(lab, sched):
    with pytest.raises(ValueError, match="max_threads_per_dimension"):
        sched.launch(lab.module["add"], await lab.ints(), 1, 4, grid=2**22, block=1024)


@compiles
async def test_every_kind_of_parameter_arrives(lab, sched):
    module = await sched.compile_module(TYPES, TYPE_NAMES)
    pair = np.array((5, 0.25), np.dtype([("tag", "i1"), ("weight", "f8")], align=True))[()]
    out, one = sched.empty(9, "float64"), sched.to_device(np.float32([3]))
    for maybe, last in ((None, -1), (one, 3)):
        args = pair, True, 255, -(2**40), -1, (1, 2), 1.5, maybe
        sched.launch(module["gather"], out, *args, grid=1, block=1)
        assert await lab.values(out) == [5, 0.25, 1, 255, -(2**40), -1, 2, 1.5, last]
    packed = np.zeros((), [("tag", "i1"), ("weight", "f8")])[()]
    with pytest.raises(TypeError, match="align=True"):
        sched.launch(module["gather"], out, packed, *args[1:], grid=1, block=1)
    x = sched.to_device(np.arange(12, dtype="float32"))
    sched.launch(module["scale<float>"], x, 0.5, grid=1, block=12)
    sched.launch(module["first_lanes"], one, x[4:], grid=1, block=1)
    assert await lab.values(one) == [2]
    with pytest.raises(ValueError, match="aligned"):
        sched.launch(module["first_lanes"], one, x[1:5], grid=1, block=1)


@compiles
async def test_bfloat16_goes_through_ml_dtypes(sched):
    source = """#include <cuda_bf16.h>
    __global__ void put(__nv_bfloat16* x, __nv_bfloat16 value) { x[1] = value; }"""
    x = sched.zeros(2, ml_dtypes.bfloat16)
    sched.launch(await sched.compile(source, "put"), x, 1.00390625 + 2**-7, grid=1, block=1)
    assert (await sched.to_host(x))[1] == ml_dtypes.bfloat16(1.00390625 + 2**-7)


@compiles
async def test_large_shared_memory_is_opted_into(sched):
    kernel = (await sched.compile_module(TYPES, TYPE_NAMES))["reverse"]
    kernel.cache_config = "shared"
    with pytest.raises(ValueError, match="cache_config"):
        kernel.cache_config = "big"
    assert kernel.cache_config == "shared"
    assert kernel.attributes.max_threads_per_block >= 64
    n = 15_000
    x = sched.to_device(np.arange(n, dtype="int32"))
    sched.launch(kernel, x, n, grid=1, block=64, shared_memory=4 * n)
    assert (await sched.to_host(x) == np.arange(n)[::-1]).all()


@compiles
async def test_a_compile_error_names_the_users_file_and_line(sched, tmp_path):
    path = tmp_path / "mes noyaux é.cu"
    path.write_bytes(b"\xef\xbb\xbf// ok\r\n__global__ void k() {\r\n  oops;\r\n}\r\n")
    with pytest.raises(ss.CompileError, match=r"mes noyaux é\.cu[(:]3"):
        await sched.compile(path, "k")
    path.write_bytes(b"// caf\xe9\r\n__global__ void k() {}\r\n")
    assert await sched.launch(await sched.compile(path, "k"), grid=1, block=1) is None


@compiles
async def test_kernels_are_ordered_against_their_modules_globals(lab, sched):
    module = await sched.compile_module(GLOBALS, ["weigh", "count"])
    x, gate = await lab.ints(1), lab.gate()
    weights = module.symbol("weights", "int32")
    await sched.copy(weights, np.int32([2, 3]))
    held = gate.hold(x)
    sched.launch(module["weigh"], x, grid=1, block=4)
    sched.fill(weights, 10)
    sched.launch(module["weigh"], x, grid=1, block=4)
    sched.launch(module["count"], grid=2, block=3, after=held)
    count = sched.to_host(module.symbol("counter", "int32", mutable=True))
    gate.open()
    assert await lab.values(x) == [40, 30, 20, 30]
    assert (await count).tolist() == [6]
    with pytest.raises(ValueError, match="counter"):
        module.symbol("countre", "int32")
    with pytest.raises(KeyError, match="weigh"):
        module["way"]


@compiles
async def test_sources_link(lab, sched):
    source = "__device__ int twice(int); __global__ void k(int* x) { *x = twice(*x); }"
    module = await sched.compile_module(
        source, ["k"], link=["__device__ int twice(int x) { return 2 * x; }"]
    )
    x = await lab.ints(21, 1)
    sched.launch(module["k"], x, grid=1, block=1)
    assert await lab.values(x) == [42]


@pytest.mark.on("cuda", "hip", "gpu")
async def test_a_loaded_image_takes_numpy_scalars(lab, sched, tmp_path):
    from tests.backends.gpu_support import build

    source = 'extern "C" __global__ void put(int* x, int value) { *x = value; }'
    image = build(sched.current_device.arch, source, "put").image.data
    (tmp_path / "put.bin").write_bytes(image)
    put, x = (await sched.load_module(tmp_path / "put.bin"))["put"], await lab.ints(0, 1)
    for value, words in ((7, "NumPy scalar"), (np.int64(7), "4 bytes")):
        with pytest.raises(TypeError, match=words):
            sched.launch(put, x, value, grid=1, block=1)
    sched.launch(put, x, np.int32(7), grid=1, block=1)
    assert await lab.values(x) == [7]
    with pytest.raises(ss.CompileError):
        await sched.load_module(image[: len(image) // 2])


@pytest.mark.on("cuda", "hip")
async def test_a_module_is_unloaded_once_nothing_uses_it(rig, lab, sched):
    x, gate = await lab.ints(1), lab.gate()
    before = rig.driver.live()["module"]
    kernel = await sched.compile(TYPES, "scale<int>")
    gate.hold(x)
    sched.launch(kernel, x, 3, grid=1, block=4)
    del kernel
    gc.collect()
    assert rig.driver.live()["module"] == before + 1
    gate.open()
    assert await lab.values(x) == [6, 3, 3, 3]
    await until(lambda: rig.driver.live()["module"] == before)


@pytest.mark.on("cuda", "hip", "gpu")
async def test_a_first_launch_with_a_large_stack_does_not_wait_for_held_work(lab, sched):
    deep = await sched.compile(LARGE_STACK, "deep")
    x, gate = await lab.ints([0, 1, 7, 0]), lab.gate()
    held = gate.hold(await lab.ints())
    await sched.launch(deep, x, grid=1, block=1)
    assert await lab.values(x) == [7, 1, 7, 0]
    assert not held.done()


OWN_NAMES = {
    "typedef": "typedef unsigned long uint64_t;\nconstexpr float M_PI = 3.0f;",
    "using": "using uint64_t = unsigned long;\n__device__ const float M_PI{3.0f};",
    "macros": "#define uint64_t unsigned long\n#define M_PI 3.0f",
    "guarded": "typedef unsigned long long uint64_t;\n#ifndef M_PI\n#define M_PI 3.0f\n#endif",
    "in a header": '#include "own.h"',
}


@compiles
@pytest.mark.parametrize("way", OWN_NAMES)
async def test_a_kernel_may_define_the_c_librarys_names_itself(lab, sched, tmp_path, way):
    (tmp_path / "own.h").write_text(OWN_NAMES["typedef"])
    body = "template <class T> __global__ void k(T* x, uint32_t by) { *x = M_PI * by; }"
    (tmp_path / "k.cu").write_text(f"{OWN_NAMES[way]}\n{body}")
    kernel, x = await sched.compile(tmp_path / "k.cu", "k<uint64_t>"), sched.empty(1, "uint64")
    sched.launch(kernel, x, 100, grid=1, block=1)
    assert await lab.values(x) == [300]


@compiles
async def test_a_definition_that_does_not_apply_leaves_ours_in_place(lab, sched):
    unused = "#ifdef _MSC_VER\n#define M_PI 3\ntypedef unsigned __int64 uint64_t;\n#endif\n"
    source = unused + "__global__ void k(uint64_t* x) { *x = M_PI * 100; }"
    x = sched.empty(1, "uint64")
    sched.launch(await sched.compile(source, "k"), x, grid=1, block=1)
    assert await lab.values(x) == [314]
    with pytest.raises(ss.CompileError, match="typo") as caught:
        await sched.compile(source.replace("100", "typo"), "k")
    assert "uint64_t_own" not in str(caught.value)
