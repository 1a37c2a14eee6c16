"""Each instruction gives what the PTX manual says, on edge values."""

import functools
import sys

import numpy as np
import pytest

import streamsched as ss
from streamsched._compile.cuda.compiler import _link

from .. import instructions
from ..support import require_module
from .host import load, run
from .manual import meaning

expected = functools.cache(meaning)


# Checked kernels run one lane at a time, and others eight.
@pytest.mark.parametrize("way", ["wide", "checked", "ziglang"])
def test_arithmetic_follows_the_manual(way, monkeypatch):
    if way == "ziglang":
        require_module("ziglang")
        monkeypatch.setenv("CXX", f"'{sys.executable}' -m ziglang c++")
    wrong = {}
    with ss.Scheduler("cpu", check=way == "checked") as sched:
        for one, rows, results in instructions.run(sched):
            for row, found in zip(rows, results, strict=True):
                if not instructions.agree(one, row, found, right := expected(one, tuple(row))):
                    wrong[one] = instructions.describe(one, row, found, right)
    assert not wrong, "\n".join(wrong.values())


def test_nvidias_assembler_takes_all_of_those_instructions():
    require_module("cuda.bindings.nvjitlink")
    assert _link([("edges", instructions.module().encode() + b"\0")], "sm_89").startswith(
        b"\x7fELF"
    )


def test_carries_chain_and_a_truth_table_has_each_of_its_rows():
    source = r"""
    __global__ void k(unsigned* x) {
        unsigned a = x[0], b = x[1], c = x[2], d = x[3];
        asm("add.cc.u32 %0, %3, %5; addc.cc.u32 %1, %4, %6; addc.u32 %2, 0, 0;"
            : "=r"(x[0]), "=r"(x[1]), "=r"(x[2]) : "r"(a), "r"(b), "r"(c), "r"(d));
        asm("sub.cc.u32 %0, %5, %3; subc.cc.u32 %1, %6, %4; subc.u32 %2, 0, 0;"
            : "=r"(x[3]), "=r"(x[4]), "=r"(x[5]) : "r"(a), "r"(b), "r"(c), "r"(d));
        asm("mad.lo.cc.u32 %0, %3, %4, %5; madc.hi.cc.u32 %1, %3, %4, %6; addc.u32 %2, 0, 0;"
            : "=r"(x[6]), "=r"(x[7]), "=r"(x[8]) : "r"(a), "r"(b), "r"(c), "r"(d));
        asm("lop3.b32 %0, %1, %2, %3, 0x2e;" : "=r"(x[9]) : "r"(0xf0), "r"(0xcc), "r"(0xaa));
    }"""
    a, b, c, d = given = 2**32 - 2, 2**32 - 1, 5, 2**32 - 7
    x = np.uint32([*given, *[0] * 6])
    run(load(source, "k").functions["k"], x)
    first, second = b << 32 | a, d << 32 | c
    found = [int.from_bytes(part.tobytes(), "little") for part in x[:9].reshape(3, 3)]
    assert found == [first + second, (second - first) % 2**96, a * b + second]
    assert x[9] == 0x2E
