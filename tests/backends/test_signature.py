import pytest

from streamsched._compile import Parameter
from streamsched._compile.mangling import demangle
from streamsched._errors import CompileError

from .gpu_support import build, cache_folder  # noqa: F401

SOURCE = """
struct Pair { char tag; double value; };
struct Opaque;
enum class Mode : unsigned char { fast };
typedef const float* Input;
namespace geometry { template <class T, int N> struct Row { T cells[N]; }; }

__global__ void nothing() {}
__global__ void scalars(bool, short, Mode, long long, unsigned, double, __half) {}
__global__ void pointers(Input __restrict__, float* const, const volatile int*, void*,
                         const Opaque*, const double (*)[4], const float**, const __half*) {}
__global__ void structs(char, Pair, geometry::Row<Pair, 2>, const Pair*, uint3, const float4*) {}
template <class T> __global__ void scale(T, const T*) {}
"""
NAMES = ("nothing", "scalars", "pointers", "structs", "scale<unsigned short>")


@pytest.fixture(scope="module", params=["sm_80", "gfx90a"])
def parameters(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("probe")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("STREAMSCHED_CACHE_DIR", str(folder))
        entries = build(request.param, "#include <cuda_fp16.h>" + SOURCE, *NAMES).entries
    return {name: entry.parameters for name, entry in entries.items()}


def test_a_kernel_may_take_nothing(parameters):
    assert parameters["nothing"] == ()


def test_scalars_have_their_dtypes_and_natural_offsets(parameters):
    assert parameters["scalars"] == (
        Parameter("scalar", "bool", 0, 1, "bool"),
        Parameter("scalar", "short", 2, 2, "int16"),
        Parameter("scalar", "Mode", 4, 1, "uint8"),
        Parameter("scalar", "long long", 8, 8, "int64"),
        Parameter("scalar", "unsigned int", 16, 4, "uint32"),
        Parameter("scalar", "double", 24, 8, "float64"),
        Parameter("scalar", "__half", 32, 2, "float16"),
    )


def test_a_pointer_is_const_only_if_what_it_points_at_is(parameters):
    assert parameters["pointers"] == (
        Parameter("pointer", "const float*", 0, 8, "float32", True, 4, 4),
        Parameter("pointer", "float*", 8, 8, "float32", False, 4, 4),
        Parameter("pointer", "const volatile int*", 16, 8, "int32", True, 4, 4),
        Parameter("pointer", "void*", 24, 8, None, False, 1, 1),
        Parameter("pointer", "const Opaque*", 32, 8, None, True, 1, 1),
        Parameter("pointer", "const double[4]*", 40, 8, "float64", True, 8, 8),
        Parameter("pointer", "const float**", 48, 8, None, False, 8, 8),
        Parameter("pointer", "const __half*", 56, 8, "float16", True, 2, 2),
    )


def test_structs_have_their_sizes_and_vectors_their_lanes(parameters):
    assert parameters["structs"][1:] == (
        Parameter("struct", "Pair", 8, 16),
        Parameter("struct", "geometry::Row<Pair, 2>", 24, 32),
        Parameter("pointer", "const Pair*", 56, 8, None, True, 16, 8),
        Parameter("struct", "uint3", 64, 12, "uint32"),
        Parameter("pointer", "const float4*", 80, 8, "float32", True, 16, 16),
    )


def test_template_arguments_reach_the_parameters(parameters):
    described = [(p.spelling, p.dtype) for p in parameters["scale<unsigned short>"]]
    assert described == [("unsigned short", "uint16"), ("const unsigned short*", "uint16")]


def test_a_reference_parameter_is_refused_by_position():
    with pytest.raises(CompileError, match=r"k: parameter 2 \(float&\) is a reference"):
        build("sm_80", "__global__ void k(int, float&) {}", "k")


def test_a_type_too_exotic_to_spell_costs_no_facts():
    source = "struct S; __global__ void k(int S::*, const float*) {}"
    first, second = build("sm_80", source, "k").entries["k"].parameters
    assert (first.kind, first.size) == ("struct", 8)
    assert (second.spelling, second.dtype, second.const) == ("const float32*", "float32", True)


@pytest.mark.parametrize(
    ("symbol", "name"),
    [
        ("plain", "plain"),
        ("_Z5saxpyfPKfPfi", "saxpy"),
        ("_ZN5image7weightsE", "image::weights"),
        ("_ZL6hidden", "hidden"),
        ("_ZN12_GLOBAL__N_11kEPi", "k"),
        ("_Z4tileIfLin4ELb1EEvPT_", "tile<float, -4, true>"),
        ("_ZN1a1kINS_1SEPS1_EEvv", "a::k<a::S, a::S*>"),
        ("_Z9cut", "_Z9cut"),
    ],
)
def test_a_symbol_reads_as_its_cpp_name(symbol, name):
    assert demangle(symbol) == name
