"""Damaged input to the parsers that we wrote gets their own error, never another, nor a hang.

`STREAMSCHED_MUTATIONS=100000` makes a long run of it.
"""

import ctypes
import os
import random
import re
from contextlib import suppress

import numpy as np
import pytest

import streamsched as ss
from streamsched import _ptx as ptx
from streamsched._arrays import dlpack
from streamsched._backends.cpu import read_host_image
from streamsched._backends.cpu.translate import translate
from streamsched._backends.cpu.variables import Variables
from streamsched._compile import Program, signature
from streamsched._compile.cuda import images as cuda_images
from streamsched._compile.hip import images as hip_images
from streamsched._compile.hip import scan
from streamsched._compile.includes import code_of
from streamsched._compile.mangling import demangle
from streamsched._compile.source import read_source
from tests import indirect, kernels
from tests.backends.gpu_support import build, compiler_for

MUTATIONS = int(os.environ.get("STREAMSCHED_MUTATIONS", 1000))
SOURCE = (
    indirect.SOURCE
    + indirect.STATEFUL
    + """
namespace a { __constant__ float w[2] = {1, 2}; __device__ int (*f)(int); }
struct B { static __device__ int g() { static int n; return n; } virtual __device__ void v(); };
template <class T> __global__ __launch_bounds__(64) void k(volatile T* v) {
    extern __shared__ T s[], t[]; __shared__ int u[4];
    while (!v[0]) { v[1] += R"x(")x"[0]; }
}
"""
)
EXTREMES = (0, 1, 0x7F, 0xFF, 0xFFFF, 2**31 - 1, 2**32 - 1, 2**62 - 1, 2**63, 2**64 - 1)


def mutants(pieces, spare):
    """Yield a sequence with some parts dropped, repeated, swapped or replaced."""
    rng = random.Random(0)
    for _ in range(MUTATIONS):
        mutant = list(pieces)
        for _ in range(rng.choice((1, 1, 2, 8))):
            at, size = rng.randrange(len(mutant) + 1), rng.choice((1, 1, 2, 30))
            elsewhere = rng.randrange(len(pieces))
            mutant[at : at + size] = rng.choice(
                ([], mutant[at : at + size] * 2, pieces[elsewhere:][:size], [rng.choice(spare)])
            )
        yield mutant[: rng.randrange(len(mutant) + 1)] if rng.random() < 0.1 else mutant


def damaged_images(image):
    rng = random.Random(0)
    for _ in range(MUTATIONS):
        mutant = bytearray(image)
        for _ in range(rng.choice((1, 1, 4))):
            size = rng.choice((1, 2, 4, 8))
            # The headers and the tables are at the two ends.
            at = rng.choice((rng.randrange(64), -rng.randrange(8, 2048), rng.randrange(len(image))))
            at = at % len(image) // size * size
            mutant[at : at + size] = rng.choice(EXTREMES).to_bytes(8, "little")[:size]
        yield bytes(mutant[: rng.randrange(len(image))] if rng.random() < 0.1 else mutant)


def outcomes(read, inputs, errors=ss.CompileError):
    """Return how many inputs were read, and check that some were not."""
    results = []
    for given in inputs:
        try:
            read(given)
        except errors:
            results.append(False)
        except Exception as error:
            error.add_note(f"For {given!r:.3000}")
            raise
        else:
            results.append(True)
    assert not all(results)
    return sum(results)


def test_cubins():
    image = build("sm_80", indirect.STATEFUL, "keep").image.data
    assert outcomes(cuda_images.read_cuda_image, damaged_images(image))


def test_code_objects():
    image = build("gfx90a", indirect.STATEFUL, "keep").image.data
    assert outcomes(lambda data: hip_images.read_hip_image(data, "gfx90a"), damaged_images(image))


def study(data):
    """Do all that is done with PTX, short of running a compiler."""
    module = ptx.read_module(cuda_images.ptx_text(data))
    effects, kernels = ptx.Effects(module), cuda_images.read_ptx(data).kernels
    effects.written_globals()
    for kernel in kernels:
        effects.written_parameters(kernel)
    list(Variables(module).contents(0))
    if refusals := translate(module, kernels, checked=False, blockwise=False).refusals:
        raise ss.CompileError(refusals)


PTX_SOURCE = """
__constant__ float w[2] = {1, 2};
__device__ int n, *p = &n;
__device__ int twice(int x) { __syncthreads(); return 2 * x; }
__device__ int (*f)(int) = twice;
__global__ void k(volatile int* v, const float4* x) {
    __shared__ int s[4];
    while (!v[0]) s[v[1]] = __shfl_sync(1, atomicAdd(p, x->y * w[n]), 0);
    v[2] = f(s[n]);
}
__global__ void plain(float* x, int n) { for (int i = threadIdx.x; i < n; i += 32) x[i] /= i; }
"""


@pytest.mark.parametrize(
    "cut", [rb"(\s+)", rb"(\W)", rb"(;)"], ids=["words", "tokens", "statements"]
)
def test_ptx(cut):
    text = read_host_image(Program(PTX_SOURCE, ()))[0].data.rstrip(b"\0")
    text = re.sub(rb"//.*", b"", text)
    spare = b'{ } ; ( ) [ ] /* " .entry .func .global = , | @ ! - + :'.split()
    spare += b"0 99999999999 0f0 %r1 _ .loc .v4".split()
    study(text)
    assert outcomes(study, map(b"".join, mutants(re.split(cut, text), spare)))


def test_ptx_past_its_limits_is_refused(monkeypatch):
    head = b".version 8.0\n.target sm_80\n.entry k() {\n"
    with pytest.raises(ss.CompileError, match="limit of 200,000 instructions"):
        study(head + b"ret;" * 200_001 + b"}")
    monkeypatch.setattr(cuda_images, "MAX_PTX", 1 << 20)
    with pytest.raises(ss.CompileError, match="limit of 1 MiB"):
        study(head + b" " * (1 << 20) + b"}")


@pytest.mark.parametrize(
    "piece",
    [
        "{",
        "(",
        "[",
        " ",
        '"',
        ".loc ",
        ".pragma ",
        ".file 1 ",
        ".global ",
        ".func ",
        "a: ",
        "a,",
        "mov.b32 ",
        "1",
        "\n.version 8",
    ],
)
def test_ptx_that_nests_or_never_closes_takes_linear_time(piece):
    text = piece * 50_000 + {"{": "}", "(": ")"}.get(piece, "") * 50_000
    refused = 0
    for given in (text, f".entry k() {{ {text} }}", f".entry k() {{ add.s32 {text}; }}"):
        try:
            study(f".version 8.0\n{given}".encode())
        except ss.CompileError:
            refused += 1
    assert refused


def test_mangled_names():
    compiler = compiler_for("sm_80")
    names = [signature.probe_expression(name) for name in ("by_struct", "gather")]
    spare = [*"PKJILENFAS_0", "99999999999", "é", "\ud800", "S9_", "Ly0E"]
    for symbol in compiler._build(read_source(indirect.SOURCE), names, (), ()).lowered_names:
        texts = list(map("".join, mutants(symbol, spare)))
        assert outcomes(signature.read_signature, texts)
        assert all(isinstance(demangle(text), str) for text in texts)


def test_the_source_scanner():
    spare = [*"(){}[]<>;,=*\"'#", "\n", "__shared__", "extern", "static", "namespace", "operator"]
    words = scan.Tokens(code_of(SOURCE + kernels.SOURCE)).words
    found = [
        scan.constants(" ".join(one)) for one in mutants(words, [*spare, "const", "__constant__"])
    ]
    assert 0 < found.count(scan.constants(" ".join(words))) < len(found)


@pytest.mark.parametrize(
    "piece",
    [
        "(",
        "{",
        "<",
        "/*",
        'R"(',
        '"',
        "static ",
        "__shared__ ",
        "namespace a{",
        "a<",
        " ",
        "volatile v[0])",
    ],
)
def test_text_that_nests_or_never_closes_takes_linear_time(piece):
    """Anything quadratic would take many minutes, and be ended by the suite's timeout."""
    text = piece * 50_000
    closed = f"__device__ int {text}x{')' * text.count('(')};"
    for given in (text, closed, f"__global__ void k() {{ {text} }}"):
        assert scan.constants(code_of(given)) == set()
        with suppress(ss.CompileError):
            assert cuda_images.read_cuda_image(f".version 8\n{given}".encode()).kernels == ()


def test_names_that_nest_or_double_come_back_as_they_are():
    doubling = "".join(f"S_IS{np.base_repr(n, 36)}_S{np.base_repr(n, 36)}_E" for n in range(1, 99))
    for symbol in ("_Z1kI" + "P" * 100_000 + "iEv", f"_Z1kI1a1b{doubling}Ev"):
        assert demangle(symbol) == symbol


@pytest.mark.anyio
@pytest.mark.one_loop
async def test_dlpack_descriptions():
    rng, host = random.Random(0), np.zeros((4, 6), "float32")

    class Damaged:
        def __dlpack_device__(self):
            return 1, 0

        def __dlpack__(self, **options):
            capsule = host.__dlpack__(max_version=(1, 0))
            tensor, _ = dlpack._open(capsule)
            self.kept = [(ctypes.c_int64 * 64)(*one) for one in (host.shape, (6, 1))]
            tensor.shape, tensor.strides = self.kept
            for _ in range(rng.choice((1, 2))):
                value = rng.choice((*EXTREMES, 2, 5, 8, 16, 64))
                name = rng.choice(("data", "ndim", "code", "bits", "lanes", "byte_offset", 0, 1))
                if name in (0, 1):
                    self.kept[name][rng.randrange(2)] = value
                else:
                    setattr(tensor, name, value)
            if rng.random() < 0.05:
                setattr(tensor, rng.choice(("shape", "strides")), None)
            return capsule

    async with ss.Scheduler("cpu") as sched:
        assert outcomes(sched.wrap, (Damaged() for _ in range(MUTATIONS)), (TypeError, ValueError))
