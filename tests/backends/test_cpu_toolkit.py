"""The toolkit's functions and headers on the CPU device, against NumPy and SciPy."""

from fractions import Fraction

import numpy as np
import pytest

from ..support import require_module
from .host import load_with, run

SOURCE = r"""
#include <cuComplex.h>
#include <cuda/atomic>
#include <cuda/std/algorithm>
#include <cuda/std/array>
#include <cuda/std/bit>
#include <cuda/std/cmath>
#include <cuda/std/complex>
#include <cuda/std/cstdint>
#include <cuda/std/functional>
#include <cuda/std/limits>
#include <cuda/std/tuple>
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <type_traits>

#define PUT(...) { \
    std::remove_pointer_t<decltype(out)> row[] = {__VA_ARGS__}; \
    memcpy((char*)out + threadIdx.x * sizeof row, row, sizeof row); }

__global__ void special(const double* in, double* out) {
    double x = in[threadIdx.x], far = 40 * x - 5, three[] = {x, 2, 3};
    PUT(erfinv(x), erfinv(-x), erfcinv(x), erfcinv(2 - x), normcdfinv(x), erfcx(far),
        cyl_bessel_i0(far), cyl_bessel_i1(far), j0(far), y1(x), jn(3, far), norm(3, three),
        rnorm3d(x, 2., 3.))
}

__global__ void directed(const float* in, double* out) {
    float x = in[threadIdx.x];
    PUT(__fdiv_rd(x, 3), __fdiv_ru(x, 3), __fdiv_rz(x, 3), __half2float(__float2half_rd(x)),
        __half2float(__float2half_ru(x)), __half2float(__float2half_rz(x)))
}

__global__ void packed(const unsigned* in, unsigned* out) {
    unsigned x = in[threadIdx.x], y = in[threadIdx.x ^ 1];
    PUT(unsigned(__dp4a(int(x), int(y), 5)), __dp4a(x, y, 5u), __dp2a_hi(x, y, 0u), __vsadu4(x, y),
        __vaddss4(x, y), __vsubus4(x, y), __vcmpgts4(x, y), __vmaxs2(x, y))
}

template <class T, class T2, class Raw> __global__ void pairs(float* out) {
    T2 a(1.5f, -2), b = {T(4), T(NAN)}, fused = __hfma2(a, a, __lowhigh2highlow(a));
    Raw raw = a.x;
    raw.x |= 0x8000;
    volatile T kept;
    kept = a.y;
    ++a;
    PUT(__low2float(fused), __high2float(fused), T(raw), T(Raw(kept)), a.x, __h2div(a, b).x,
        __hmax2(a, b).y, __hmax2_nan(a, b).y, float(__hlt2_mask(a, b)), __hltu2(a, b).y,
        __hadd_sat(a.x, a.x), float(a == a), float(a != a), float(half(__nv_bfloat16(a.x))))
}

__global__ void complexes(const cuDoubleComplex* in, cuda::std::complex<double>* out) {
    cuDoubleComplex a = in[threadIdx.x], b = in[threadIdx.x ^ 1];
    cuDoubleComplex c = cuCdiv(cuCfma(a, cuConj(b), a), b);
    cuda::std::complex<double> x(cuCreal(a), cuCimag(a)), y(b.x, b.y);
    PUT({c.x, c.y}, cuCabs(a), x / y - 2.0 * conj(x), exp(x), sqrt(x), pow(x, y), cos(x), sin(x))
}

using namespace cuda::std;
static_assert(is_same_v<make_unsigned_t<const int64_t>, const uint64_t> && is_signed_v<float>);
static_assert(std::is_same<decay_t<const int(&)[2]>, const int*>::value && !is_unsigned_v<half>);
static_assert(is_same_v<common_type_t<char, long, float>, float> && !is_integral_v<int*>);
static_assert(is_convertible_v<int, half> && !is_convertible_v<int, int*>);
static_assert(cuda::std::numeric_limits<cuda::std::uint8_t>::max() == 255);

__global__ void standard(int* out) {
    array<int, 3> values = {1, 2, 3};
    auto [first, second] = make_tuple(values.back(), 2.5);
    pair<int, int> both = make_pair(4, 5);
    tie(values[0], values[1]) = tuple(both.second, both.first);
    swap(values[0], values[2]);
    for (int i : {0, 1, 2}) out[i] = values[i];
    out[3] = plus<>()(first, 2 * second) + clamp(9, 0, 1) + cuda::std::sqrtf(4);
    out[4] = bit_ceil(5u) + 10 * countr_zero(bit_cast<unsigned>(1.0f));
    cuda::atomic_ref<int, cuda::thread_scope_block> turn(out[5]);
    while (turn.load(cuda::memory_order_acquire) != blockDim.x - 1 - threadIdx.x) {}
    ++turn;
}
"""

PAIRS = "pairs<half, half2, __half_raw>", "pairs<nv_bfloat16, nv_bfloat162, __nv_bfloat16_raw>"
NAMES = "special", "directed", "packed", *PAIRS, "complexes", "standard"


@pytest.fixture(scope="module", params=["system", "ziglang"])
def kernels(request):
    library = load_with(request.param, SOURCE, *NAMES)
    yield library.functions
    library.unload()


def columns(kernel, x, count, dtype):
    out = np.zeros((x.size, count), dtype)
    run(kernel, x, out, block=x.size)
    return out.T


def test_special_functions_match_scipy(kernels):
    s = require_module("scipy.special")
    x = np.array([1e-300, 1e-12, 1e-3, 0.1, 0.3, 0.5, 0.51, 0.8, 0.999, 1 - 1e-15])
    far, length = 40 * x - 5, np.sqrt(x * x + 13)
    expected = [s.erfinv(x), s.erfinv(-x), s.erfcinv(x), s.erfcinv(2 - x), s.ndtri(x), s.erfcx(far)]
    expected += [s.i0(far), s.i1(far), s.j0(far), s.y1(x), s.jv(3, far), length, 1 / length]
    found = columns(kernels["special"], x, 13, "f8")
    # CUDA promises its Bessel functions of the first kind only within 5e-12, past 8.
    np.testing.assert_allclose(found[[8, 10]], np.take(expected, [8, 10], 0), 0, 5e-12)
    np.testing.assert_allclose(*(np.delete(one, [8, 10], 0) for one in (found, expected)), 1e-12)


def test_directed_rounding_gives_the_neighbours_of_the_exact_result(kernels):
    x = np.float32([0.1, -0.1, 1.7, -1e-9, 70_000, -70_000])
    for value, row in zip(x.tolist(), columns(kernels["directed"], x, 6, "f8").T, strict=True):
        for (down, up, zero), exact, dtype in (
            (row[:3], Fraction(value) / 3, np.float32),
            (row[3:], value, np.float16),
        ):
            assert down < exact < up and zero == min(down, up, key=abs)
            with np.errstate(over="ignore"):
                assert np.nextafter(dtype(down), dtype(np.inf)) == up


def test_packed_arithmetic_works_on_each_part_of_a_word(kernels):
    x = np.random.default_rng(0).integers(0, 2**32, 64, "uint32")
    y = x[np.arange(64) ^ 1]
    out = columns(kernels["packed"], x, 8, "uint32").copy()
    (a, b), (u, v), (p, q), (w, _) = (
        [each.view(dtype).reshape(64, -1).astype(int) for each in (x, y)]
        for dtype in ("i1", "u1", "i2", "u2")
    )
    sums = [(a * b).sum(1) + 5, (u * v).sum(1) + 5, (w * v[:, 2:]).sum(1), abs(u - v).sum(1)]
    np.testing.assert_array_equal(out[:4].view("int32"), sums)
    parts = [(a + b).clip(-128, 127), (u - v).clip(0), -1 * (a > b)]
    np.testing.assert_array_equal(out[4:7].view("i1").ravel(), np.ravel(parts).astype("i1"))
    np.testing.assert_array_equal(out[7].view("i2"), np.maximum(p, q).ravel())


@pytest.mark.parametrize("name", PAIRS)
def test_narrow_floats_have_their_pairs_raw_types_and_functions(kernels, name):
    out = np.zeros(14, "float32")
    run(kernels[name], out)
    expected = [0.25, 5.5, -1.5, -2, 2.5, 0.625, -1, np.nan, 0xFFFF, 1, 1, 1, 0, 2.5]
    np.testing.assert_array_equal(out, expected)


def test_complex_numbers_match_numpy(kernels):
    x = np.array([1 + 2j, -0.5 + 0.25j, 3 - 1j, -2 - 2j])
    y = x[np.arange(4) ^ 1]
    expected = [(x * y.conj() + x) / y, abs(x), x / y - 2 * x.conj(), np.exp(x), np.sqrt(x), x**y]
    out = columns(kernels["complexes"], x, 8, "complex128")
    np.testing.assert_allclose(out, [*expected, np.cos(x), np.sin(x)], rtol=1e-13)


def test_the_standard_library_has_its_containers_bits_and_atomics(kernels):
    out = np.zeros(6, "int32")
    run(kernels["standard"], out, block=5)
    assert out.tolist() == [3, 4, 5, 11, 238, 5]
