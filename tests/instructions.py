"""PTX's arithmetic, and kernels that run each instruction on edge values.

`tests/backends/test_cpu_instructions.py` holds the CPU device to the manual with these, and the
qualification holds it to a card.
"""

from __future__ import annotations

import itertools
import re
from collections import defaultdict
from typing import NamedTuple

import numpy as np

import streamsched as ss


class Instruction(NamedTuple):
    opcode: str
    result: str
    operands: tuple[str, ...]


def _spelt(pattern, signature):
    """Yield each choice of the `(a|b)` parts. `T` is the last type in it, and `D` the first."""
    parts = [part.split("|") for part in re.split("[()]", pattern)]
    for opcode in map("".join, itertools.product(*parts)):
        types = re.findall(r"\b([bsuf]\d+(?:x2)?|bf16(?:x2)?|tf32|e\dm\dx2)\b", opcode)
        own = types[-1]
        named = {"T": own, "D": types[0], "W": f"{own[0]}{2 * bits_of(own)}"}
        result, *operands = (named.get(word, word) for word in signature.split())
        yield Instruction(opcode, result, tuple(operands))


def bits_of(kind):
    named = {"pred": 1, "count": 32, "base": 32, "e4m3x2": 16, "e5m2x2": 16}
    return named.get(kind) or int(re.search(r"\d+", kind)[0]) << kind.endswith("x2")


_INTEGERS = "(s16|u16|s32|u32|s64|u64)"
_WHOLES = "(s8|u8|s16|u16|s32|u32|s64|u64)"
_MODES = "(rn|rz|rm|rp)"
_ORDERS = "(eq|ne|lt|le|gt|ge)"
_FLOAT_ORDERS = "(eq|ne|lt|le|gt|ge|equ|neu|ltu|leu|gtu|geu|num|nan)"
_FORMS = {
    f"(add|sub|mul.lo|mul.hi|div|rem|min|max).{_INTEGERS}": "T T T",
    "(add|sub).sat.s32": "T T T",
    "mul.wide.(s16|u16|s32|u32)": "W T T",
    "mad.wide.(s16|u16|s32|u32)": "W T T W",
    f"(mad.lo|mad.hi|sad).{_INTEGERS}": "T T T T",
    "mad.hi.sat.s32": "T T T T",
    "mul24.(lo|hi).(s32|u32)": "T T T",
    "mad24.(lo|hi).(s32|u32)": "T T T T",
    "(abs|neg).(s16|s32|s64)": "T T",
    "(and|or|xor).(b16|b32|b64)": "T T T",
    "(not|cnot).(b16|b32|b64)": "T T",
    "shl.(b16|b32|b64)": "T T count",
    f"shr.{_INTEGERS}": "T T count",
    "shf.(l|r).(wrap|clamp).b32": "T T T count",
    "(popc|clz).(b32|b64)": "u32 T",
    "brev.(b32|b64)": "T T",
    "bfind(|.shiftamt).(s32|u32|s64|u64)": "u32 T",
    "fns.b32": "T T base s32",
    "bfe.(s32|u32|s64|u64)": "T T count count",
    "bfi.(b32|b64)": "T T T count count",
    "szext.(wrap|clamp).(s32|u32)": "T T count",
    "bmsk.(wrap|clamp).b32": "T count count",
    "prmt.b32(|.f4e|.b4e|.rc8|.ecl|.ecr|.rc16)": "T T T T",
    "(dp4a|dp2a.lo|dp2a.hi).(s32|u32).(s32|u32)": "b32 b32 b32 b32",
    "(vadd|vsub|vabsdiff|vmin|vmax)(2|4).(u32.u32.u32|s32.s32.s32)(|.sat|.add)": "b32 b32 b32 b32",
    f"setp.{_ORDERS}.{_INTEGERS}": "pred T T",
    f"setp.{_FLOAT_ORDERS}.(f16|f32|ftz.f32|f64)": "pred T T",
    "set.(lt|neu).(u32|f32).f32": "D T T",
    "set.(lt|neu).(u32|f16x2).f16x2": "D T T",
    "slct.b32.(s32|f32)": "D D D T",
    "testp.(finite|infinite|number|notanumber|normal|subnormal).(f32|f64)": "pred T",
    f"(add|sub|mul|div).{_MODES}.(f32|ftz.f32|f64)": "T T T",
    "(add|mul).rn.sat.f32": "T T T",
    f"fma.{_MODES}.(f32|ftz.f32|f64)": "T T T T",
    f"(rcp|sqrt).{_MODES}.(f32|ftz.f32|f64)": "T T",
    "(add|sub|mul).rn.(f16|ftz.f16|sat.f16|f16x2)": "T T T",
    "fma.rn.(f16|relu.f16|f16x2|bf16|relu.bf16|bf16x2)": "T T T T",
    "(abs|neg).(f16|f16x2|bf16|f32|ftz.f32|f64)": "T T",
    "copysign.(f32|f64)": "T T T",
    "(min|max)(|.NaN|.xorsign.abs).(f16|f16x2|bf16|f32)": "T T T",
    "(min|max).(ftz.f32|f64)": "T T T",
    "(rcp|sqrt|rsqrt|ex2|lg2|tanh).approx.f32": "T T",
    "ex2.approx.ftz.f32": "T T",
    "div.(approx|full).f32": "T T T",
    f"cvt.{_WHOLES}.{_WHOLES}": "D T",
    "cvt.sat.(s8|u8|s16|u16).(s32|u32|s64)": "D T",
    "cvt.sat.(u32.s32|s32.u32|u32.u64|s64.u64|u64.s64)": "D T",
    "cvt.(rni|rzi|rmi|rpi).(s16|u16|s32|u32|s64|u64).(f16|f32|f64)": "D T",
    "cvt.(rni|rzi|rmi|rpi).(f16.f16|f32.f32|ftz.f32.f32|f64.f64)": "D T",
    f"cvt.{_MODES}.(f16|f32|f64).(s16|s32|u32|s64|u64)": "D T",
    f"cvt.{_MODES}.(f16.f32|f16.f64|f32.f64|ftz.f32.f64)": "D T",
    "cvt.(f32.f16|f64.f16|f64.f32|sat.f32.f32)": "D T",
    "cvt.(rn|rz)(|.relu|.satfinite).(bf16|f16).f32": "D T",
    "cvt.rn.(f16x2|bf16x2|satfinite.e4m3x2|satfinite.e5m2x2).f32": "D T T",
    "cvt.rn.satfinite.(e4m3x2|e5m2x2).f16x2": "D T",
    "cvt.rn.f16x2.(e4m3x2|e5m2x2)": "D T",
    "cvt.rna.tf32.f32": "D T",
    "cvt.pack.sat.(u16|s16).s32": "b32 T T",
    "cvt.pack.sat.(u8|s8|u4|s4).s32.b32": "b32 s32 s32 b32",
}
INSTRUCTIONS = list(dict.fromkeys(one for form in _FORMS.items() for one in _spelt(*form)))

#: The bits of exponent and of mantissa.
FORMATS = {
    "f16": (5, 10), "bf16": (8, 7), "tf32": (8, 23), "f32": (8, 23), "f64": (11, 52),
    "e4m3": (4, 3), "e5m2": (5, 2),
}  # fmt: skip


def edges(kind, rng):
    """Return the bits of some telling values."""
    width = bits_of(kind)
    if kind in ("count", "base"):
        return [0, 1, 7, 15, 16, 31] + [32, 33, 63, 64, 200, 255] * (kind == "count")
    drawn = [int.from_bytes(rng.bytes(8)) >> 64 - width for _ in range(4)]
    if kind.endswith("x2"):
        halves = edges(kind[:-2].replace("e4m3", "b8").replace("e5m2", "b8"), rng)
        return [
            low | int(high) << width // 2
            for low, high in zip(halves, rng.permutation(halves), strict=True)
        ]
    if kind not in FORMATS:
        top = 1 << width - 1
        return [0, 1, 2, 3, top - 1, top, top + 1, 2 * top - 2, 2 * top - 1, top // 128 + 1, *drawn]
    exponent, mantissa = FORMATS[kind]
    one, infinity = (2 ** (exponent - 1) - 1) << mantissa, (2**exponent - 1) << mantissa
    half = 1 << mantissa - 1
    sizes = [
        0,
        1,
        2 * half - 1,
        2 * half,
        one - 2 * half,
        one,
        one + 1,
        one + half,
        infinity - 1,
        infinity,
    ]
    # 2.5, half a unit in the last place of 1, and the ends of narrower types.
    sizes += [one + 2 * half + half // 2, one - (mantissa + 1 << mantissa), one + (9 << mantissa)]
    sizes += [
        min(one + (power << mantissa) - less, infinity) for power in (16, 31, 63) for less in (0, 1)
    ]
    near = [one + (value & 8 * half - 1) for value in drawn]
    return [*sizes, *(size | 1 << width - 1 for size in sizes), infinity | half, *near, *drawn[:2]]


def operands_for(kinds, most=400):
    """Return rows of edge values: every combination, or a seeded sample."""
    rng = np.random.default_rng(0)
    lists = [np.array(edges(kind, rng), "uint64") for kind in kinds]
    if np.prod([len(one) for one in lists]) <= most:
        return np.array(list(itertools.product(*lists)), "uint64")
    rows = np.stack([rng.choice(one, most) for one in lists], 1)
    if len(set(kinds)) == 1:  # Equal operands, and equal and opposite ones.
        rows[:40, 1] = rows[:40, 0] ^ np.repeat(np.uint64([0, 1 << bits_of(kinds[0]) - 1]), 20)
    return rows


def groups():
    """Return the instructions by the types of their operands. Each group is one kernel."""
    found = defaultdict(list)
    for one in INSTRUCTIONS:
        found[one.operands].append(one)
    return found


def _register(kind):
    return "pred" if kind == "pred" else f"b{max(bits_of(kind), 16)}"


def _kernel(name, kinds, instructions):
    lines = [
        ".reg .b64 in, out, offset; .reg .b32 i, n;",
        "mov.u32 i, %ctaid.x; mov.u32 n, %ntid.x; mul.lo.u32 n, n, i;",
        "mov.u32 i, %tid.x; add.u32 i, i, n;",
        f"ld.param.u64 in, [given]; mad.wide.u32 in, i, {8 * len(kinds)}, in;",
        f"ld.param.u64 out, [results]; mad.wide.u32 out, i, {8 * len(instructions)}, out;",
    ]
    for at, kind in enumerate(map(_register, kinds)):
        lines.append(f".reg .{kind} x{at}; ld.global.{kind} x{at}, [in+{8 * at}];")
    for at, one in enumerate(instructions):
        kind, given = _register(one.result), ", ".join(f"x{place}" for place in range(len(kinds)))
        keep = f"st.global.b{bits_of(one.result)} [out+{8 * at}], d;"
        if kind == "pred":
            keep = f"@d st.global.b8 [out+{8 * at}], 1;"
        lines.append(f"{{ .reg .{kind} d; {one.opcode} d, {given}; {keep} }}")
    body = "\n".join(lines)
    return f".visible .entry {name}(.param .u64 given, .param .u64 results) {{\n{body}\nret;\n}}\n"


def module():
    kernels = (_kernel(f"k{at}", *group) for at, group in enumerate(groups().items()))
    return ".version 8.1\n.target sm_89\n.address_size 64\n" + "".join(kernels)


def run(sched, most=400):
    """Yield each instruction with its rows of operands, and the result for each."""
    loaded = ss.block(sched.load_module(module()))
    for at, (kinds, instructions) in enumerate(groups().items()):
        rows = operands_for(kinds, most)
        rows = np.resize(rows, (-(-len(rows) // 32) * 32, len(kinds)))
        results = sched.zeros((len(rows), len(instructions)), "uint64")
        sched.launch(
            loaded[f"k{at}"], sched.to_device(rows), results, grid=len(rows) // 32, block=32
        )
        for one, column in zip(instructions, ss.block(sched.to_host(results)).T, strict=True):
            yield one, rows.tolist(), column.tolist()


def agree(instruction, operands, first, second):
    """Whether two results are the same, but for what PTX leaves open."""
    name, kind = instruction.opcode.partition(".")[0], instruction.result
    if name in ("div", "rem") and kind not in FORMATS and not operands[1]:
        return True
    if (lane := kind.removesuffix("x2")) not in FORMATS:
        return first == second
    exponent, mantissa = FORMATS[lane]
    width, slack = 1 + exponent + mantissa, 0
    infinity = 0x7E if lane == "e4m3" else (2**exponent - 1) << mantissa
    if re.search("approx|full", instruction.opcode):
        slack = 1 << 13 if name == "tanh" else 4
        # The error of a logarithm near 1 is absolute.
        if (
            name == "lg2"
            and abs(np.subtract(*np.uint32([first, second]).view("f4").clip(-1e9, 1e9))) < 2**-21
        ):
            return True
    for shift in range(0, bits_of(kind), width):
        a, b = (value >> shift & 2**width - 1 for value in (first, second))
        are_nans = [value & 2 ** (width - 1) - 1 > infinity for value in (a, b)]
        if not (all(are_nans) or (not any(are_nans) and abs(a - b) <= slack)):
            return False
    return True


def describe(instruction, operands, *results):
    return (
        f"{instruction.opcode} {', '.join(map(hex, operands))}: {' and '.join(map(hex, results))}"
    )
