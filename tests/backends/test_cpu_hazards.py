"""`check=True` names what a kernel does wrong, and nothing that it does right."""

import numpy as np
import pytest

import streamsched as ss
from streamsched.testing import Simulator

HEAD = """
__device__ int table[4], lock;
#define KERNEL(name) __global__ void name(int* out, const int* in) { \\
    __shared__ int s[64], flag; volatile int* v = s; int t = threadIdx.x, b = blockIdx.x;
"""
AT = r"<source>:\d+"
THREAD = r"thread \(\d+, 0, 0\) of block \(\d, 0, 0\)"

#: Each runs as two blocks of 64, with 128 zeros in `out` and 0 to 127 in `in`.
WRONG = {
    "reads_past": (
        "out[64 * b + t] = in[64 * b + t + 1];",
        r"\(63, 0, 0\) of block \(1, 0, 0\) read past the end of argument 2 .* offset 512, of 512",
    ),
    "writes_before": ("out[64 * b + t - 1] = 1;", "wrote before the start of argument 1"),
    "writes_far": ("out[(1ll << 40) + t] = 1;", "wrote 4 bytes at 0x.*outside its arrays"),
    "past_a_global": ("if (!b && !t) table[in[4]] = 1;", "wrote past the end of the global table"),
    "past_shared": (
        "s[in[70] + t] = 1; __syncthreads(); out[t] = s[0];",
        "wrote 4 bytes at offset .* of its 256 bytes of shared memory",
    ),
    "past_locals": (
        "volatile int own[4]; own[in[4]] = 1;",
        "wrote 4 bytes outside its local variables",
    ),
    "past_malloc": (
        "volatile int* p = new int[2]; p[in[2]] = 1;",
        "wrote 4 bytes .*outside its arrays",
    ),
    "no_barrier": (
        "s[t] = t; out[64 * b + t] = s[63 - t];",
        f"byte \\d+ of shared memory, and {THREAD} (read|wrote) it at {AT}: a race; put __s",
    ),
    "no_second_barrier": (
        "s[t] = t; __syncthreads(); s[t] = s[63 - t] + 1; __syncthreads(); out[64 * b + t] = s[0];",
        "shared memory.*a race",
    ),
    "no_atomic": (
        "if (!t) out[0] += in[b + 1];",
        f"byte 0 of argument 1 .*, and {THREAD} wrote it .*use an atomic",
    ),
    "atomic_too_soon": (
        "s[t] = 0; atomicAdd(s + 63 - t, 1); __syncthreads(); out[64 * b + t] = s[t];",
        "shared memory.*a race",
    ),
    "lanes_unsynced": (
        "s[t] = t; __syncthreads(); if (t < 32) s[t] += s[t ^ 1]; __syncthreads(); "
        "out[64 * b + t] = s[t];",
        "a race",
    ),
    "half_synced": (
        "s[t] = t; __syncwarp(0xffffu << (t & 16)); out[64 * b + t] = s[t ^ 16];",
        "a race",
    ),
    "volatile_across_warps": ("v[t] = t; out[64 * b + t] = v[63 - t];", "a race"),
    "unwritten": (
        "if (t) s[t] = t; __syncthreads(); out[64 * b + t] = s[63 - t];",
        r"\(63, 0, 0\) .* read byte 0 of shared memory, which nothing has written",
    ),
    "divergent": (
        "if (t < 40) { s[t] = 1; __syncthreads(); out[64 * b + t] = s[0]; "
        "} else { __syncthreads(); atomicAdd(&lock, 0); }",
        f"barrier that only part of its block reaches: {THREAD} waits at {AT}",
    ),
}
#: With the sum of `out`.
RIGHT = {
    "barrier": ("s[t] = t; __syncthreads(); out[64 * b + t] = s[63 - t];", 4032),
    "exits_early": (
        "s[t] = 1; if (t > 9) return; __syncthreads(); out[64 * b + t] = s[63 - t];",
        20,
    ),
    "one_value": ("flag = 7; out[0] = 1; out[1 + 63 * b + t % 63] = flag;", 883),
    "atomics": (
        "if (!t) flag = 0; __syncthreads(); atomicAdd(&flag, 1); __syncthreads(); "
        "atomicAdd(out, flag);",
        8192,
    ),
    "warp_synced": ("s[t] = 1; __syncwarp(0xffffu << (t & 16)); out[64 * b + t] = s[t ^ 1];", 128),
    "volatile_warp": (
        "s[t] = 1; __syncthreads(); if (t < 32) for (int d = 32; d; d /= 2) v[t] += v[t + d]; "
        "if (!t) out[b] = s[0];",
        128,
    ),
    "bytes": ("((char*)out)[64 * b + t] = t % 4 == 0;", 32),
    "locked": (
        "while (atomicCAS(&lock, 0, 1)) {} __threadfence(); out[0] += 1; __threadfence(); "
        "atomicExch(&lock, 0);",
        128,
    ),
    "flagged": (
        "if (!t) v[0] = 0; __syncthreads(); "
        "if (t == 63) flag = 5, __threadfence_block(), v[0] = 1; "
        "while (!v[0]) {} __threadfence_block(); out[64 * b + t] = flag;",
        640,
    ),
    "last_block": (
        "out[64 * b + t] = 1; __threadfence(); __syncthreads(); "
        "if (!t) flag = atomicInc((unsigned*)table, 1); __syncthreads(); "
        "if (flag) out[t] += out[t + 64];",
        192,
    ),
    "named_barrier": (
        's[t] = 2; if (t < 32) asm volatile("bar.arrive 1, 64;" ::: "memory"); '
        'else { asm volatile("bar.sync 1, 64;" ::: "memory"); out[64 * b + t] = s[t - 32]; }',
        128,
    ),
    "heap": ("volatile int* p = new int[2]; p[1] = 3; out[64 * b + t] = p[1]; delete[] p;", 384),
}
BODIES = {name: body for name, (body, _) in (WRONG | RIGHT).items()}
SOURCE = HEAD + "".join(f"KERNEL({name}) {body} }}\n" for name, body in BODIES.items())


@pytest.fixture(params=["cpu", 0, 1])
def sched(request):
    with ss.Scheduler(
        "cpu" if request.param == "cpu" else Simulator(request.param), check=True
    ) as sched:
        yield sched


def start(sched, name, **shape):
    kernel, out = ss.block(sched.compile_module(SOURCE, BODIES))[name], sched.zeros(128, "int32")
    return sched.launch(
        kernel, out, sched.to_device(np.arange(128, dtype="int32")), grid=2, block=64
    ), out


@pytest.mark.parametrize("name", WRONG)
def test_a_mistake_fails_its_task_alone_and_is_named_with_its_line(sched, name):
    line = SOURCE[: SOURCE.index(f"KERNEL({name})")].count("\n") + 1
    with pytest.raises(
        ss.HazardError, match=f"^{name}: <source>:{line}: (?={THREAD}).*{WRONG[name][1]}"
    ):
        ss.block(start(sched, name)[0])
    ss.block(start(sched, "barrier")[0])


@pytest.mark.parametrize("name", RIGHT)
def test_a_correct_kernel_raises_no_alarm(sched, name):
    assert ss.block(sched.to_host(start(sched, name)[1])).sum() == RIGHT[name][1]


def test_a_replay_is_checked_against_the_arrays_that_it_is_given(sched):
    kernel = ss.block(sched.compile_module(SOURCE, BODIES))["barrier"]
    given, out = sched.zeros(1, "int32"), ss.Parameter(sched.zeros(128, "int32"))
    with sched.capture() as right:
        sched.launch(kernel, out, given, grid=2, block=64)
    ss.block(sched.replay(right, {out: sched.zeros(128, "int32")}))
    with sched.capture() as wrong:
        sched.launch(kernel, sched.zeros(100, "int32"), given, grid=2, block=64)
    with pytest.raises(ss.HazardError, match="wrote past the end"):
        ss.block(sched.replay(wrong))


def test_the_simulators_seed_orders_blocks_and_warps():
    source = """__global__ void k(int* next, int* order) {
        if (threadIdx.x % 32 == 0) order[atomicAdd(next, 1)] = 4 * blockIdx.x + threadIdx.x / 32;
    }"""

    def order(seed):
        with ss.Scheduler(Simulator(seed)) as sched:
            found = sched.zeros((5, 4), "int32")
            sched.launch(
                ss.block(sched.compile(source, "k")),
                sched.zeros(1, "int32"),
                found,
                grid=5,
                block=128,
            )
            return ss.block(sched.to_host(found))

    orders = [order(seed) for seed in range(6)]
    assert all(sorted(one.ravel()) == list(range(20)) for one in orders)
    assert (
        len({tuple(one[:, 0] // 4) for one in orders})
        > 2
        < len({tuple(one[0] % 4) for one in orders})
    )
    np.testing.assert_array_equal(order(3), orders[3])
