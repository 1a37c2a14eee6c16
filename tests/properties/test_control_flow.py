"""Random kernels that branch, loop and wait, on the CPU device against the same in Python."""

import itertools
import os
import random

import numpy as np
import pytest

import streamsched as ss

ROUNDS = int(os.environ.get("STREAMSCHED_KERNELS", 12)) // 12
THREADS = 45  # A warp, eight lanes and a few.
#: A wait that needs no other thread, or an access, for C and for Python.
PAUSES = [
    ("__syncwarp(1u << t % 32);", "pass"),
    ("{0} = __shfl_sync(1u << t % 32, {1}, t);", "{0} = {1}"),
    ("__nanosleep({0} % 3);", "pass"),
    ("((volatile unsigned*)own)[t] ^= {0};", "own ^= {0}"),
    ("{0} += atomicAdd(own + t, {1});", "{0}, own = ({0} + own) % 2**32, (own + {1}) % 2**32"),
    ("own[t] += {0};", "own = (own + {0}) % 2**32"),
    ("{0} ^= table[{1} % 64];", "{0} ^= table[{1} % 64]"),
    ("{0} += table[t] + table[7];", "{0} = ({0} + table[t] + table[7]) % 2**32"),
]


def statements(rng, depth, counters, in_loop=False):
    """Yield lines of C, each with its line of Python."""
    for _ in range(rng.randint(1, 4)):
        a, b, c = rng.sample("abcd", 3)
        test, kind = f"{a} % {rng.choice((2, 3, 7))} < {rng.choice((1, 2))}", rng.random()
        if kind < 0.3:
            value = f"({b} {rng.choice('+^*')} ({c} >> {rng.randrange(5)})) + {rng.randrange(99)}"
            yield f"{a} = {value};", f"{a} = ({value}) % 2**32"
        elif kind < 0.55 or (not depth and kind < 0.9):
            yield tuple(text.format(a, b) for text in rng.choice(PAUSES))
        elif kind < 0.9:
            i, is_loop = f"i{next(counters)}", kind < 0.73
            loop = f"for (int {i} = 0, n = {a} % 4; {i} < n; ++{i}) {{", f"for _ in range({a} % 4):"
            heads = [loop] if is_loop else [(f"if ({test}) {{", f"if {test}:"), ("else {", "else:")]
            for head in heads[: rng.randint(1, 2)]:
                yield head
                inner = statements(rng, depth - 1, counters, in_loop or is_loop)
                yield from ((text, f" {line}") for text, line in inner)
                yield "}", ""
        else:
            leave = rng.choice(("break", "continue")) if in_loop else "return"
            yield (
                f"if ({test} && {b} % 3) {leave};",
                f"if {test} and {b} % 3: {leave}" + " own" * (not in_loop),
            )


def program(seed):
    rng, counters = random.Random(seed), itertools.count()
    lines = [line for _ in range(3) for line in statements(rng, 3, counters)]
    source = f"""__global__ void k{seed}(unsigned* own, const unsigned* table) {{
        unsigned t = threadIdx.x, a = t, b = table[t], c = t / 8, d = table[0];
        {" ".join(text for text, _ in lines)}
        own[t] += a + 3 * b + 5 * c + 7 * d;
    }}"""
    scope, body = {}, "\n".join(f" {line}" for _, line in lines)
    head = "def thread(t, table):\n own, a, b, c, d = 0, t, table[t], t // 8, table[0]"
    exec(f"{head}\n{body}\n return (own + a + 3 * b + 5 * c + 7 * d) % 2**32", scope)
    return source, scope["thread"]


@pytest.mark.parametrize("check", [False, True], ids=["wide", "serial"])
@pytest.mark.parametrize("first", range(0, 12 * ROUNDS, 12))
def test_each_thread_computes_what_it_would_alone(first, check):
    programs = {f"k{seed}": program(seed) for seed in range(first, first + 12)}
    table = np.random.default_rng(0).integers(0, 2**32, 64, "uint32")
    with ss.Scheduler("cpu", check=check) as sched:
        module = ss.block(
            sched.compile_module("\n".join(text for text, _ in programs.values()), programs)
        )
        for name, (_, thread) in programs.items():
            own = sched.zeros(THREADS, "uint32")
            sched.launch(module[name], own, sched.to_device(table), grid=1, block=THREADS)
            expected = [thread(t, table.tolist()) for t in range(THREADS)]
            assert ss.block(sched.to_host(own), 60).tolist() == expected, name
