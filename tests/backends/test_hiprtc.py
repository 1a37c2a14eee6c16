import struct

import pytest

from streamsched._compile.cuda import images as cuda_images
from streamsched._compile.hip.images import BUNDLE_MAGIC, read_hip_entries, read_hip_image
from streamsched._errors import CompileError
from tests import kernels

from .gpu_support import build, cache_folder  # noqa: F401

ARCHS = ["gfx90a:sramecc+:xnack-", "gfx942", "gfx1100"]

WARP_SOURCE = """
static_assert(warpSize == 32, "");
__global__ void warp(float* x, double* y, unsigned* votes, const __grid_constant__ int lane) {
    for (int by = warpSize / 2; by; by /= 2) *x += __shfl_down_sync(0xffffffff, *x, by);
    *y = __shfl_sync(~0u, *y, lane) + __shfl_up_sync(~0u, *y, 1, 8) + __shfl_xor_sync(~0u, *y, 1);
    __syncwarp();
    static_assert(sizeof(__ballot_sync(~0u, 1)) == 4, "");
    *votes = __ballot_sync(__activemask(), *x > 0) + __any_sync(~0u, *y) + __all_sync(~0u, *y);
    if (*votes == 0) __trap();
    __nanosleep(100);
}
"""


def code_object():
    source = (
        "struct P { char c; double d; };\n__global__ void k(char, P, int* x) { *x = gridDim.x; }"
    )
    return build("gfx90a", source, "k").image.data


def bundle(parts):
    offset = len(BUNDLE_MAGIC) + 8 + sum(24 + len(label) for label in parts)
    header = BUNDLE_MAGIC + struct.pack("<Q", len(parts))
    for label, content in parts.items():
        header += struct.pack("<QQQ", offset, len(content), len(label)) + label
        offset += len(content)
    return header + b"".join(parts.values())


@pytest.mark.parametrize("arch", ARCHS)
def test_cuda_source_builds_for_wavefronts_of_both_widths(arch):
    image = build(arch, kernels.SOURCE + WARP_SOURCE, *kernels.NAMES, "warp").image
    assert len(image.kernels) == len(kernels.NAMES) + 1
    assert f"amdhsa--{arch.partition(':')[0]}".encode() in image.data


def test_a_kernel_may_ask_for_the_whole_wavefront():
    source = "__global__ void k(decltype(__ballot(1)) mask) { static_assert(sizeof(mask) == 8); }"
    compiled = build("gfx90a", source, "k", options=("-DSTREAMSCHED_NATIVE_WAVEFRONT",))
    assert compiled.entries["k"].parameters[0].dtype == "uint64"


@pytest.mark.parametrize("standard", ["-std=c++17", "-std=c++20"])
def test_type_traits_are_whole_and_owe_nothing_to_the_release(standard):
    source = """
        #include <limits>
        #include <type_traits>
        using namespace std;
        static_assert(is_integral<const int>::value && numeric_limits<int>::is_signed);
        __device__ int pick(true_type) { return 1; }
        template <class T, enable_if_t<is_floating_point_v<T>, int> = 0>
        __global__ void k(conditional_t<is_same_v<T, float>, short, T> x, int* out) {
            decltype(declval<T>() + x) sum = pick(is_pointer<T*>{});
            *out = sum + is_convertible<T, int>{};
        }
    """
    compiled = build("gfx90a", source, "k<float>", options=(standard,))
    assert compiled.entries["k<float>"].parameters[0].dtype == "int16"


def test_source_may_define_the_traits_that_only_some_releases_have_built_in():
    source = "namespace std { template <class, class> struct is_same {}; }\n__global__ void k() {}"
    assert "k" in build("gfx90a", source, "k").entries


def test_an_unknown_architecture_is_an_error_that_lists_the_known_ones():
    with pytest.raises(CompileError, match=r"does not know gfx9999.*gfx1100"):
        build("gfx9999", kernels.SOURCE, "add")


@pytest.mark.parametrize("arch", ["", "gfx90a --help", "navi31"])
def test_what_is_no_architecture_is_refused(arch):
    with pytest.raises(CompileError, match="is not an AMD architecture"):
        build(arch, kernels.SOURCE, "add")


def test_a_feature_that_the_processor_lacks_does_no_harm():
    assert "add" in build("gfx1100:xnack+", kernels.SOURCE, "add").entries


def test_an_option_cannot_name_another_architecture():
    with pytest.raises(CompileError, match="leave out --offload-arch=gfx9999"):
        build("gfx90a", kernels.SOURCE, "add", options=("--offload-arch=gfx9999",))


def test_empty_source_has_no_kernels():
    assert build("gfx90a", "").image.kernels == ()


def test_a_code_object_gives_the_layout_without_hidden_arguments():
    (entry,) = read_hip_entries(read_hip_image(code_object(), "gfx90a"))
    layout = [(parameter.kind, parameter.offset, parameter.size) for parameter in entry.parameters]
    assert layout == [("untyped", 0, 1), ("untyped", 8, 16), ("untyped", 24, 8)]


def test_a_bundle_yields_the_code_for_the_device():
    code = code_object()
    data = bundle(
        {
            b"host-x86_64-unknown-linux--": b"",
            b"hipv4-amdgcn-amd-amdhsa--gfx90a:xnack+": b"other",
            b"hipv4-amdgcn-amd-amdhsa--gfx90a:xnack-": code,
        }
    )
    assert read_hip_image(data, "gfx90a:sramecc+:xnack-").data == code
    with pytest.raises(CompileError, match=r"has code for gfx90a.*not for gfx1100"):
        read_hip_image(data, "gfx1100")


@pytest.mark.parametrize("bundled", [False, True])
def test_an_image_cut_short_anywhere_is_refused(bundled):
    data = code_object()
    data = bundle({b"hipv4-amdgcn-amd-amdhsa--gfx90a": data}) if bundled else data
    for length in [*range(0, len(data), 37), len(data) - 1]:
        with pytest.raises(CompileError):
            read_hip_image(data[:length], "gfx90a")


def test_a_flipped_byte_is_either_harmless_to_the_reader_or_refused():
    data, refused = code_object(), 0
    for at in range(0, len(data), 3):
        try:
            read_hip_image(data[:at] + bytes([data[at] ^ 0xFF]) + data[at + 1 :], "gfx90a")
        except CompileError:
            refused += 1
    assert refused > 50


def test_each_vendor_recognises_the_others_image():
    with pytest.raises(CompileError, match="for an AMD GPU"):
        cuda_images.read_cuda_image(code_object())
    with pytest.raises(CompileError, match="for an NVIDIA GPU"):
        read_hip_image(build("sm_80", kernels.SOURCE).image.data, "gfx90a")
