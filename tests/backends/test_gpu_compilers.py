"""What real NVRTC and real hiprtc must both do, with no device."""

import pytest

from streamsched._errors import CompileError
from tests import kernels

from .gpu_support import build, cache_folder  # noqa: F401

pytestmark = pytest.mark.parametrize("arch", ["sm_80", "gfx90a"])

KERNEL = "// Größe in µm\n__global__ void k(const float* x, float* y) {\n    *y = *x * 2;\n}\n"


def awkward_folder(tmp_path):
    folder = tmp_path / 'mes noyaux d\'été "v2"'
    folder.mkdir()
    return folder


def test_each_name_gets_its_own_kernel(arch):
    compiled = build(arch, kernels.SOURCE, *kernels.NAMES)
    assert {entry.symbol for entry in compiled.entries.values()} == set(compiled.image.kernels)
    assert compiled.entries["saxpy"].symbol == "_Z5saxpyfPKfPfi"


def test_a_second_compilation_comes_from_the_cache(arch, request):
    first = build(arch, KERNEL, "k")
    (entry,) = request.getfixturevalue("cache_folder").iterdir()
    written = entry.stat().st_ino
    assert build(arch, KERNEL, "k") == first
    assert entry.stat().st_ino == written


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "latin-1"])
def test_a_file_from_windows_in_an_awkward_folder_gives_the_same_kernel(arch, tmp_path, encoding):
    path = awkward_folder(tmp_path) / "noyau é.cu"
    path.write_text(KERNEL, encoding=encoding, newline="\r\n")
    assert build(arch, path, "k").entries == build(arch, KERNEL, "k").entries


def test_a_syntax_error_names_the_users_file_and_line(arch, tmp_path):
    path = awkward_folder(tmp_path) / "noyau é.cu"
    path.write_text(KERNEL.replace("* 2", "*"), encoding="utf-8-sig", newline="\r\n")
    with pytest.raises(CompileError) as caught:
        build(arch, path, "k")
    assert f"{path}(3)" in str(caught.value) or f"{path}:3:" in str(caught.value)


def test_an_error_inside_a_template_names_its_line(arch):
    with pytest.raises(CompileError, match=r"<source>[(:]2\b"):
        build(arch, "template <class T>\n__global__ void k(T x) { x.member; }", "k<int>")


def test_the_header_beside_the_file_is_used_and_followed(arch, tmp_path, monkeypatch):
    folder = awkward_folder(tmp_path)
    (folder / "k.cu").write_text('#include "real.h"\n__global__ void k(real x) {}')
    (tmp_path / "real.h").write_text("#error the working directory's header was used")
    monkeypatch.chdir(tmp_path)
    for spelling in ("float", "double"):
        (folder / "real.h").write_text(f"typedef {spelling} real;")
        assert build(arch, folder / "k.cu", "k").entries["k"].parameters[0].spelling == spelling


def test_options_reach_the_compiler(arch):
    compiled = build(arch, "__global__ void k(T x) {}", "k", options=("-DT=short", "-std=c++20"))
    assert compiled.entries["k"].parameters[0].dtype == "int16"


def test_an_unknown_option_is_named(arch):
    with pytest.raises(CompileError, match="--no-such-option"):
        build(arch, KERNEL, "k", options=("--no-such-option",))


@pytest.mark.parametrize("name", ["absent", "helper", "generic"])
def test_a_name_that_is_no_kernel_lists_the_kernels(arch, name):
    source = """
        __device__ void helper() {}
        template <class T> __global__ void generic(T) {}
        __global__ void first() {}
        namespace n { __global__ void second() {} }
    """
    with pytest.raises(CompileError, match=rf"for '{name}';.* first, n::second$"):
        build(arch, source, "first", name)


def test_the_usual_headers_are_there(arch):
    source = """
        #include <assert.h>
        #include <cfloat>
        #include <cmath>
        #include <cstdint>
        #include <limits>
        #include <stdio.h>
        #include <cuda_runtime.h>
        #include <cuda_bf16.h>
        #include <cuda_fp16.h>
        static_assert(std::numeric_limits<int8_t>::min() == INT8_MIN, "");
        static_assert(std::numeric_limits<uint64_t>::max() == UINT64_MAX, "");
        static_assert(std::numeric_limits<float>::infinity() > FLT_MAX, "");
        __global__ void k(std::uint8_t n, half* h, __nv_bfloat16* b, const half2*) {
            assert(n < INT_MAX);
            printf("%f", std::sqrt(M_PI) + NAN);
            *b = __float2bfloat16(__half2float(*h) + __bfloat162float(__hmul(*b, *b)));
        }
    """
    dtypes = [parameter.dtype for parameter in build(arch, source, "k").entries["k"].parameters]
    assert dtypes == ["uint8", "float16", "bfloat16", "float16"]


def test_only_the_users_globals_are_listed(arch):
    source = """
        #include <type_traits>
        __device__ int counter;
        namespace filter { __constant__ float taps[4]; }
        __global__ void k() { printf("%f", filter::taps[counter]); }
    """
    assert set(build(arch, source, "k").image.globals) == {"counter", "_ZN6filter4tapsE"}


CALLER = "extern __device__ int twice(int);\n__global__ void k(int* x) { *x = twice(*x); }"


def test_sources_are_linked(arch, tmp_path):
    path = tmp_path / "factor.cu"
    path.write_text("__device__ int factor = 2;")
    callee = "extern __device__ int factor;\n__device__ int twice(int x) { return factor * x; }"
    image = build(arch, CALLER, "k", link=(callee, path)).image
    assert (image.kernels, image.globals) == (("_Z1kPi",), ("factor",))


def test_a_function_that_nothing_defines_is_named(arch):
    with pytest.raises(CompileError, match="twice"):
        build(arch, CALLER, "k", link=("__device__ int other;",))


def test_an_error_in_a_linked_file_names_that_file(arch, tmp_path):
    path = tmp_path / "callee.cu"
    path.write_text("\n__device__ int twice(int x) { return y; }")
    with pytest.raises(CompileError, match=r"callee\.cu[(:]2\b"):
        build(arch, CALLER, "k", link=(path,))


def test_bytes_that_are_no_image_cannot_be_linked(arch):
    with pytest.raises(CompileError, match="is not"):
        build(arch, CALLER, "k", link=(b"\1\2\3\4" * 50,))
