"""Building CUDA C++ for the host: inputs, options, errors and the C interface."""

import importlib.util
import os
import re
import shutil
import subprocess
import sys

import numpy as np
import pytest

import streamsched as ss
from streamsched._backends.cpu import HostLibrary, read_host_image
from streamsched._backends.cpu.toolchain import Compiler, find_compiler
from streamsched._compile import Program
from streamsched._compile.cuda import compiler as nvrtc
from streamsched._errors import CompileError
from streamsched.testing import Simulator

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
    for mistake in ("7 +", "tex1Dfetch<int>(0, 0)"):
        path.write_text(SEVEN.replace("7", mistake), encoding=encoding, newline="\r\n")
        with pytest.raises(CompileError, match=re.escape(str(path)) + "[:(]3"):
            load(path, "k")


def test_a_changed_header_is_rebuilt_and_an_unchanged_one_is_not(tmp_path, monkeypatch):
    path = tmp_path / "k.cu"
    path.write_text('#include "value.h"\n__global__ void k(int* out) { *out = VALUE; }')
    for value in (1, 2):
        (tmp_path / "value.h").write_text(f"#define VALUE {value}")
        assert result(load(path, "k")) == value
    monkeypatch.delattr(Compiler, "build")
    assert result(load(path, "k")) == 2


def test_nvrtcs_options_are_taken(tmp_path):
    (tmp_path / "b.h").write_text("#define B 20")
    source = "#include <b.h>\ntemplate <int N> __global__ void k(T* out) { *out = N + B + C; }"
    options = ("-DT=int", "--define-macro=C=300", "-DA=1", f"-I{tmp_path}", "-std=c++14")
    options += ("--use_fast_math", "-arch=sm_80", "-lineinfo", "--fmad=false")
    assert result(load(source, "k<A>", options=options), "k<A>") == 321
    with pytest.raises(CompileError, match="--frobnicate"):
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


def test_each_load_has_its_own_globals():
    image = read_host_image(
        Program("__device__ int n; __global__ void k(int* o) { *o = ++n; }", ("k",))
    )
    first, second = HostLibrary(*image), HostLibrary(*image)
    assert [result(first), result(first), result(second)] == [1, 2, 1]
    first.unload()
    assert view(HostLibrary(*image).symbol("n")[0], 1)[0] == 0


@pytest.mark.parametrize(
    ("chosen", "seen"), [("", 890), ("sm_80", 800), ("compute_75", 750), ("sm_90a", 890)]
)
def test_the_architecture_is_the_one_asked_for_up_to_sm_89(chosen, seen):
    options = (f"-arch={chosen}",) * bool(chosen)
    assert result(load(SEVEN.replace("7", "__CUDA_ARCH__"), "k", options=options)) == seen


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (
            "__global__ void k(cudaTextureObject_t t, int* x) {\n*x = tex1Dfetch<int>(t, 0); }",
            "<source>:2: .*`tex.*no textures",
        ),
        (
            '__global__ void k() {\n asm volatile("add.odd.s32 _, 1, 2;"); }',
            "<source>:2: .*`add.odd.s32`",
        ),
        ('__global__ void k(int* x) { asm("mov.u32 %0, %%pm0;" : "=r"(*x)); }', "no register %pm0"),
        (
            "__global__ void k(int* x) { __shared__ int n[20000]; n[*x] = 1, *x = n[1]; }",
            "80,000, past the limit of 49,152 bytes of static",
        ),
        ("__global__ void k(int i) { volatile int big[1 << 20]; big[i] = 1; }", "bytes of locals"),
        ("__global__ void k(int& n) {}", "is a reference"),
        ("__device__ void k() {}\n__global__ void j() {}", "'k'.*it has: j"),
        ("\n__global__ void k() { undeclared(); }", r"<source>\(2\).*undeclared"),
    ],
)
def test_what_a_gpu_refuses_or_the_cpu_lacks_is_a_compile_error(source, message):
    with pytest.raises(CompileError, match=message):
        load(source, "k")


MIXED = """
__device__ __noinline__ int fetch(cudaTextureObject_t t) { return tex1Dfetch<int>(t, 0); }
__global__ void textured(cudaTextureObject_t t, int* out) { *out = fetch(t); }
__global__ void k(int* out, int n) { *out = n; }"""


@pytest.mark.anyio
@pytest.mark.parametrize("device", [lambda: "cpu", Simulator], ids=["cpu", "sim"])
@pytest.mark.parametrize(
    ("encoding", "newline"), [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r")]
)
async def test_ptx_loads_without_nvrtc_and_only_a_kernel_that_cannot_run_is_refused(
    device, encoding, newline, tmp_path, monkeypatch
):
    path, text = (
        tmp_path / "k.ptx",
        read_host_image(Program(MIXED, ()))[0].data.decode().rstrip("\0"),
    )
    path.write_text(f"// caf\xe9\n{text}", encoding=encoding, newline=newline)

    def missing():
        raise ss.DeviceUnavailableError("no NVRTC")

    monkeypatch.setattr(nvrtc, "_load_nvrtc", missing)
    async with ss.Scheduler(device()) as sched:
        module, out = await sched.load_module(path), sched.zeros(1, "int32")
        sched.launch(module["k"], out, np.int32(5), grid=1, block=1)
        assert await sched.to_host(out) == 5
        with pytest.raises(CompileError, match=r"textured: <source>:2: .*no textures"):
            module["textured"]
        with pytest.raises(CompileError, match=r"needs NVRTC.*nvcc -ptx"):
            await sched.compile(SEVEN, "k")


def test_calls_recurse_go_through_pointers_and_wait():
    source = """
        struct Shape { virtual __device__ int sides(int) = 0; };
        struct Square : Shape {
            __device__ int sides(int t) { return 4 * __syncthreads_count(t % 2); }
        };
        __device__ int depth(int n, int* above) {
            int own[] = {n, above[n & 1]};
            __syncthreads();
            return n ? depth(n - 1, own) + own[0] : own[1];
        }
        __device__ __noinline__ int leave(int t, int*) { if (t == 3) asm("exit;"); return 7; }
        __device__ int (*table[])(int, int*) = {depth, leave};
        __global__ void k(int* out, int which) {
            Shape* volatile shape = new Square;
            int t = threadIdx.x, given[] = {9, 9};
            out[t] = 1000 * shape->sides(t) + table[which](which ? t : 20, given);
            free(shape);
        }
        __global__ void endless(int* out, int n) { *out = table[0](n, out); }"""
    functions, out = (library := load(source, "k", "endless")).functions, np.zeros(6, "int32")
    run(functions["k"], out, 1, block=6)
    assert out.tolist() == [12007] * 3 + [0] + [12007] * 2
    run(functions["k"], out, 0, block=6)
    assert out.tolist() == [12000 + 210 + 1] * 6
    with pytest.raises(ss.DeviceLostError, match="overflowed its stack"):
        run(functions["endless"], out, 1 << 20)
    library.unload()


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
