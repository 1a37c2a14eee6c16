import importlib.metadata
import struct

import pytest

from streamsched._compile.cuda.images import FATBIN_MAGIC, read_cuda_image
from streamsched._errors import CompileError
from tests import kernels

from .gpu_support import build, cache_folder  # noqa: F401

SOURCE = """
__constant__ float taps[4];
namespace n { __device__ int calls = 1; }
extern "C" __global__ void k(float* x) { *x = taps[n::calls++]; }
"""
SYMBOLS = ("k",), {"taps", "_ZN1n5callsE"}


def cubin():
    return build("sm_80", SOURCE, "k").image.data


def ptx(source=SOURCE, *options):
    return build("sm_80", source, options=("-arch=compute_80", *options)).image.data


def entry(content, kind=2, compressed=0):
    return struct.pack("<HHIQI44x", kind, 0x101, 64, len(content), compressed) + content


def fatbin(*entries):
    return FATBIN_MAGIC + struct.pack("<HHQ", 1, 16, sum(map(len, entries))) + b"".join(entries)


@pytest.mark.parametrize("arch", ["sm_75", "sm_90", "sm_120"])
def test_a_known_architecture_gets_a_cubin(arch):
    image = build(arch, kernels.SOURCE, *kernels.NAMES).image
    assert image.data.startswith(b"\x7fELF")
    assert len(image.kernels) == len(kernels.NAMES)


def test_a_gpu_newer_than_nvrtc_gets_ptx():
    image = build("sm_990", SOURCE, "k").image
    assert b".target sm_1" in image.data
    assert (image.kernels, set(image.globals)) == SYMBOLS


def test_a_gpu_older_than_nvrtc_names_the_other_extra():
    with pytest.raises(CompileError, match=r"sm_35.*streamsched\[cuda12\]"):
        build("sm_35", SOURCE, "k")


def test_the_toolkits_own_headers_work_beside_the_prelude():
    source = """
        #include <cooperative_groups.h>
        #include <cuda/std/complex>
        #include <cuda/std/cstdint>
        __global__ void k(cuda::std::complex<float>* z) { cooperative_groups::this_thread_block(); }
    """
    compiled = build("sm_80", source, "k")
    assert compiled.entries["k"].parameters[0].dtype == "complex64"
    assert compiled.image.globals == ()


@pytest.mark.parametrize("target", ["compute_80", "sm_80"])
def test_an_image_is_linked(target):
    callee = "__device__ int calls; __device__ int twice(int x) { return 2 * x + calls; }"
    image = build("sm_80", callee, options=("-rdc=true", f"-arch={target}")).image.data
    caller = "extern __device__ int twice(int);\n__global__ void k(int* x) { *x = twice(*x); }"
    assert build("sm_80", caller, "k", link=(image,)).image.globals == ("calls",)


def test_an_unlinked_cubin_may_reserve_more_than_it_holds():
    source = """
        __device__ int table[100000];
        __global__ void k(int* x) {
            __shared__ int tile[10000];
            tile[threadIdx.x] = table[*x];
            __syncthreads();
            *x = tile[*x];
        }
    """
    for arch in ("sm_80", "sm_120"):
        assert build(arch, source, "k", options=("-rdc=true",)).image.globals == ("table",)


def test_ptx_from_a_file_gets_its_terminator():
    text = ptx().rstrip(b"\0")
    assert read_cuda_image(b"\xef\xbb\xbf" + text).data == text + b"\0"


def test_a_fatbin_lists_the_globals_that_can_be_seen_and_says_if_there_may_be_more():
    for plain in entry(cubin()), entry(ptx(), kind=1):
        image = read_cuda_image(fatbin(plain))
        assert (set(image.globals), image.opaque) == (SYMBOLS[1], False)
        for kind in 1, 2:
            image = read_cuda_image(fatbin(entry(b"packed", kind, compressed=6), plain))
            assert (set(image.globals), image.opaque) == (SYMBOLS[1], True)


@pytest.mark.parametrize("make", [cubin, lambda: fatbin(entry(cubin()))], ids=["cubin", "fatbin"])
def test_an_image_cut_short_anywhere_is_refused(make):
    data = make()
    for length in [*range(0, len(data), 37), len(data) - 1]:
        with pytest.raises(CompileError):
            read_cuda_image(data[:length])


def test_ptx_cut_short_is_refused():
    data = ptx()
    with pytest.raises(CompileError, match="cut short"):
        read_cuda_image(data[: data.rindex(b"ret;")])


def test_a_flipped_byte_is_either_harmless_to_the_reader_or_refused():
    data, refused = cubin(), 0
    for at in range(0, len(data), 3):
        try:
            read_cuda_image(data[:at] + bytes([data[at] ^ 0xFF]) + data[at + 1 :])
        except CompileError:
            refused += 1
    assert refused > 50


@pytest.mark.parametrize("data", [b"", SOURCE.encode(), bytes(range(256))])
def test_what_is_no_image_is_refused(data):
    with pytest.raises(CompileError, match="not PTX, a cubin or a fatbin"):
        read_cuda_image(data)


def test_the_tensor_core_header_comes_from_the_installed_wheels():
    source = """#include <mma.h>
    using namespace nvcuda::wmma;
    __global__ void k(float* out) {
        fragment<accumulator, 16, 16, 16, float> tile;
        fill_fragment(tile, 1.0f);
        store_matrix_sync(out, tile, 16, mem_row_major);
    }"""
    assert list(build("sm_80", source, "k").entries) == ["k"]
    assert "crt/mma.h" in " ".join(map(str, importlib.metadata.files("nvidia-cuda-crt")))
