"""Damaged input to the parsers that we wrote gets their own error, never another, nor a hang.

`STREAMSCHED_MUTATIONS=100000` makes a long run of it.
"""

import ctypes
import itertools
import os
import random
from contextlib import suppress

import numpy as np
import pytest

import streamsched as ss
from streamsched._arrays import dlpack
from streamsched._backends.cpu.translate import translate
from streamsched._compile import scan, signature
from streamsched._compile.cuda import images as cuda_images
from streamsched._compile.hip import images as hip_images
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


def test_ptx():
    text = build("sm_80", indirect.STATEFUL, "keep", options=("-arch=compute_80",)).image.data
    spare = [b"{", b"}", b";", b"(", b"/*", b'"', b".entry", b".func", b".global", b"=", b","]
    assert outcomes(cuda_images.read_cuda_image, map(b" ".join, mutants(text.split(b" "), spare)))


def test_mangled_names():
    compiler = compiler_for("sm_80")
    names = [signature.probe_expression(name) for name in ("by_struct", "gather")]
    spare = [*"PKJILENFAS_0", "99999999999", "é", "\ud800", "S9_", "Ly0E"]
    for symbol in compiler._build(read_source(indirect.SOURCE), names, (), ()).lowered_names:
        texts = list(map("".join, mutants(symbol, spare)))
        assert outcomes(signature.read_signature, texts)
        assert all(isinstance(demangle(text), str) for text in texts)


def test_the_source_scanner():
    def read(text):
        translate(f'# 1 "k.cu"\n{text}', itertools.count(), default_device=False)
        scan.constants(text)

    spare = [*"(){}[]<>;,=*\"'#", "\n", "__shared__", "extern", "static", "namespace", "operator"]
    words = scan.Tokens(code_of(SOURCE + kernels.SOURCE)).words
    assert outcomes(read, map(" ".join, mutants(words, [*spare, "for", "__global__", "asm"])))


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
        with suppress(ss.CompileError):
            unit = translate(
                f'# 1 "k.cu"\n{code_of(given)}', itertools.count(), default_device=False
            )
            assert unit.requests == []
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
