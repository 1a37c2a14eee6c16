"""Building CUDA C++ for the host: inputs, options, errors and the C interface."""

import ctypes
import importlib.util
import os
import re
import shutil
import subprocess
import sys

import numpy as np
import pytest

from streamsched._backends.cpu import HostLibrary, build
from streamsched._backends.cpu.toolchain import Compiler, find_compiler
from streamsched._compile import Program
from streamsched._errors import CompileError

from ..support import require_module
from .host import load, run, view

SEVEN = "// caf\xe9\n__global__ void k(int* out) {\n    *out = 7;\n}\n"


def result(library, name="k"):
    out = np.zeros(1, "int32")
    run(library.functions[name], out)
    return out[0]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "latin-1", "utf-16"])
def test_a_file_compiles_whatever_its_encoding_line_ends_and_path(tmp_path, encoding):
    path = tmp_path / "d\xe9j\xe0 vu" / "my 'k\xe9rnel'.cu"
    path.parent.mkdir()
    path.write_text(SEVEN, encoding=encoding, newline="\r\n")
    assert result(load(path, "k")) == 7
    for mistake in ("7 +", 'asm("trap;")'):
        path.write_text(SEVEN.replace("7", mistake), encoding=encoding, newline="\r\n")
        with pytest.raises(CompileError, match=re.escape(f"{path}:3:")):
            load(path, "k")


def test_a_changed_header_is_rebuilt_and_an_unchanged_one_is_not(tmp_path, monkeypatch):
    path = tmp_path / "k.cu"
    path.write_text('#include "value.h"\n__global__ void k(int* out) { *out = VALUE; }')
    for value in (1, 2):
        (tmp_path / "value.h").write_text(f"#define VALUE {value}")
        assert result(load(path, "k")) == value
    monkeypatch.delattr(Compiler, "run")
    assert result(load(path, "k")) == 2


def test_nvrtc_options_are_mapped_and_macros_do_not_reach_the_shim(tmp_path):
    (tmp_path / "b.h").write_text("#define B 20")
    source = "#include <b.h>\ntemplate <int N> __global__ void k(T* out) { *out = N + B + x; }"
    options = ("-DT=int", "--define-macro=x=300", "-D", "A=1", f"-I{tmp_path}", "-std=c++14")
    options += ("--use_fast_math", "-arch=sm_80", "-lineinfo", "--fmad=false")
    assert result(load(source, "k<A>", options=options), "k<A>") == 321
    with pytest.raises(CompileError, match="option '--frobnicate'"):
        load(SEVEN, "k", options=("--frobnicate",))


def test_linked_sources_share_functions_globals_and_thread_indices():
    main = """
        extern __device__ int offset;
        __device__ int mirrored(int);
        __global__ void k(int* out) { out[threadIdx.x] = mirrored(threadIdx.x) + offset; }"""
    other = """
        __device__ int offset = 10;
        __device__ int mirrored(int value) {
            __shared__ int values[4];
            values[threadIdx.x] = value;
            __syncthreads();
            return values[3 - threadIdx.x];
        }"""
    library, out = load(main, "k", link=(other,)), np.zeros(4, "int32")
    run(library.functions["k"], out, block=4)
    assert out.tolist() == [13, 12, 11, 10]
    assert library.functions["k"].static_shared_memory == 16
    assert library.symbol("offset")[1] == 4
    with pytest.raises(CompileError, match=r"mirrored|offset"):
        load(main, "k")
    with pytest.raises(CompileError, match="link its source"):
        load(main, "k", link=(b"\x7fELF",))


def test_a_source_may_have_its_own_use_for_the_name_of_a_rare_built_in():
    source = "__device__ int y1 = 7; __global__ void norm(int* out) { *out = y1; }"
    assert result(load(source, "norm"), "norm") == 7


def test_each_load_has_its_own_globals():
    image = build(Program("__device__ int n; __global__ void k(int* o) { *o = ++n; }", ("k",)))
    first, second = HostLibrary(image), HostLibrary(image)
    assert [result(first), result(first), result(second)] == [1, 2, 1]
    first.unload()
    assert view(HostLibrary(image).symbol("n")[0], 1)[0] == 0


def test_classes_lambdas_and_specialisations_pass_through():
    source = r"""
        struct Counter {
            int a, b;
            __device__ Counter(int a);
            __host__ __device__ int operator()() const { return a + b; }
        };
        __device__ Counter::Counter(int a) : a{a}, b{1'000} {}
        __device__ bool operator<(Counter x, Counter y) { return x() < y(); }
        __device__ constexpr int halve(int n) { while (true) { return n / 2; } }
        template <class T = int> __global__ void k(T* out);
        namespace { __device__ const char* text = R"(}"{ __shared__ asm)"; }
        template <class T> __global__ void k(T* out) { *out = 0; }
        template <> __global__ void k<int>(int* out) {
            __shared__ struct { int v[halve(8) << 1]; } tile, other;
            auto read = [&] { return Counter(text[0] == '}')(); };
            asm volatile("" ::: "memory");
            *out = read() + (Counter(1) < Counter(2)) + sizeof tile;
        }
        template __global__ void k<float>(float*);"""
    library = load(source, "k<int>")
    assert result(library, "k<int>") == 1034
    assert library.functions["k<int>"].static_shared_memory == 64


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ('__global__ void k() {\n asm volatile("exit;"); }', "<source>:2: .*no inline PTX"),
        ("__global__ void k(cudaTextureObject_t t) {}", "no textures"),
        ("#include <mma.h>", "no tensor cores"),
        ("__global__ void __cluster_dims__(2) k() {}", "no clusters"),
        ("#include <vector>", "<source>:1.*vector"),
        ("int f() { return 1; }\n__global__ void k() { f(); }", "f is a host function"),
        ("int n;\n__global__ void k() { n = 1; }", "n is a host variable"),
        ("__global__ void k() { __shared__ int n = 0; }", "cannot have an initialiser"),
        ("__global__ void k() { __shared__ int n[20000]; }", "48 KiB"),
        ("__global__ void k() { __shared__ int a[9000]; __shared__ int b[9000]; }", "72000 bytes"),
        ("__global__ void k(int i) { volatile int big[1 << 20]; big[i] = 1; }", "frame"),
        ("__global__ void k() { throw 1; }", "exception"),
        ("__global__ void k(int& n) {}", "is a reference"),
        ("__device__ void k() {}\n__global__ void j() {}", "named k; its kernels are: j"),
        ("__global__ void k() {\n if (1) { (\n", r"<source>:\d.*expected"),
        ("\n__global__ void k() { undeclared(); }", "<source>:2.*undeclared"),
    ],
)
def test_what_a_gpu_refuses_or_the_cpu_lacks_is_a_compile_error(source, message):
    with pytest.raises(CompileError, match=message):
        load(source, "k")


def test_the_c_entry_point_runs_a_twin_with_wide_warps():
    source = """
        __global__ void k(char add, int* out) {
            out[threadIdx.x] = add + __shfl_xor(threadIdx.x, 32);
        }
        template <class T> __global__ void skipped(T) {}"""
    library, out = load(source, warp_size=64), np.zeros(64, "int32")
    assert list(library.functions) == ["k"]
    extent = ctypes.c_uint * 3
    entry = ctypes.CFUNCTYPE(ctypes.c_int, extent, extent, ctypes.c_uint, *[ctypes.c_void_p] * 2)
    parameters = np.array([1, out.ctypes.data], "uint64")
    call = entry(library.functions["k"].entry)
    assert call(extent(1, 1, 1), extent(64, 1, 1), 0, parameters.ctypes.data, None) == 0
    np.testing.assert_array_equal(out, 1 + (np.arange(64) ^ 32))


def test_no_compiler_is_an_error_that_names_the_fix(monkeypatch):
    fix = re.escape("pip install 'streamsched[compiler]'")
    monkeypatch.setenv("CXX", "no-such-compiler")
    with pytest.raises(CompileError, match=f"no-such-compiler.*{fix}"):
        load(SEVEN, "k")
    monkeypatch.delenv("CXX")
    monkeypatch.setattr(shutil, "which", lambda name: None)
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    with pytest.raises(CompileError, match=fix):
        find_compiler()


def test_ziglang_builds_everything_where_the_system_has_no_compiler(tmp_path):
    require_module("ziglang")
    script = f"""
from tests.backends.test_cpu_build import find_compiler, load, result
print(find_compiler().is_zig, result(load({SEVEN!a}, "k")))"""
    environment = {**os.environ, "PATH": str(tmp_path), "CXX": ""}
    environment["PYTHONPATH"] = os.pathsep.join(sys.path)
    output = subprocess.check_output([sys.executable, "-c", script], env=environment, text=True)
    assert output == "True 7\n"
