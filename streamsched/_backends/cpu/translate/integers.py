"""Integer arithmetic and logic. The C is compiled so that signed arithmetic wraps."""

from __future__ import annotations

import itertools
from typing import Final, cast

from ...._ptx import Register
from .op import Op, Unsupported, bits_of, handles

_CARRY: Final = Register("carry flag", "u32")

#: By opcode: the types of the operands and the result, where `T` is the instruction's own, and the
#: result. There `w` is the type's width, and `W` a type twice as wide.
_TABLE: Final = {
    "add": ("T T T", "{0} + {1}"),
    "sub": ("T T T", "{0} - {1}"),
    "add.sat": ("T T T", "clamp((s64){0} + {1}, -0x80000000ll, 0x7fffffff)"),
    "sub.sat": ("T T T", "clamp((s64){0} - {1}, -0x80000000ll, 0x7fffffff)"),
    "mul.lo": ("T T T", "{0} * {1}"),
    "mul.hi": ("T T T", "({W}){0} * {1} >> {w}"),
    "mul.wide": ("T T W", "({W}){0} * {1}"),
    "mad.lo": ("T T T T", "{0} * {1} + {2}"),
    "mad.hi": ("T T T T", "(({W}){0} * {1} >> {w}) + {2}"),
    "mad.hi.sat": ("T T T T", "clamp(((s64){0} * {1} >> 32) + {2}, -0x80000000ll, 0x7fffffff)"),
    "mad.wide": ("T T W W", "({W}){0} * {1} + {2}"),
    "mul24.lo": ("T T T", "({0} << 8 >> 8) * ({1} << 8 >> 8)"),
    "mul24.hi": ("T T T", "({W})({0} << 8 >> 8) * ({1} << 8 >> 8) >> 16"),
    "mad24.lo": ("T T T T", "({0} << 8 >> 8) * ({1} << 8 >> 8) + {2}"),
    "mad24.hi": ("T T T T", "(({W})({0} << 8 >> 8) * ({1} << 8 >> 8) >> 16) + {2}"),
    "sad": ("T T T T", "({0} < {1} ? {1} - {0} : {0} - {1}) + {2}"),
    # The host would trap on a zero, and on the least number over -1.
    "div": ("T T T", "!{1} ? -1 : ({1} < 0) & ({1} == -1) ? -{0} : {0} / {1}"),
    "rem": ("T T T", "!{1} ? -1 : ({1} < 0) & ({1} == -1) ? 0 : {0} % {1}"),
    "abs": ("T T", "{0} < 0 ? -{0} : {0}"),
    "neg": ("T T", "-{0}"),
    "min": ("T T T", "{0} < {1} ? {0} : {1}"),
    "max": ("T T T", "{0} > {1} ? {0} : {1}"),
    "and": ("T T T", "{0} & {1}"),
    "or": ("T T T", "{0} | {1}"),
    "xor": ("T T T", "{0} ^ {1}"),
    "not": ("T T", "~{0}"),
    "cnot": ("T T", "!{0}"),
    "shl": ("T u32 T", "{1} < {w} ? {0} << ({1} & {w} - 1) : 0"),
    "shr": ("T u32 T", "{1} < {w} ? {0} >> ({1} & {w} - 1) : -({0} < 0)"),
    "shf.l.wrap": ("T T u32 T", "((u64){1} << 32 | {0}) << ({2} & 31) >> 32"),
    "shf.r.wrap": ("T T u32 T", "((u64){1} << 32 | {0}) >> ({2} & 31)"),
    "shf.l.clamp": ("T T u32 T", "((u64){1} << 32 | {0}) << clamp({2}, 0, 32) >> 32"),
    "shf.r.clamp": ("T T u32 T", "((u64){1} << 32 | {0}) >> clamp({2}, 0, 32)"),
    "popc": ("T u32", "__builtin_popcountll({0})"),
    "clz": ("T u32", "{w} - bit_length({0})"),
    "brev": ("T T", "reverse_bits({0}) >> 64 - {w}"),
    "bfind": ("T u32", "bit_length({0} < 0 ? ~{0} : {0}) - 1"),
    "bfind.shiftamt": ("T u32", "shift_to_top({0} < 0 ? ~{0} : {0}, {w})"),
    "fns": ("T u32 s32 T", "find_set({0}, {1}, {2})"),
    "bfe": ("T u32 u32 T", "extract_{sign}({0}, {1}, {2})"),
    "bfi": ("T T u32 u32 T", "insert_bits({0}, {1}, {2}, {3})"),
    "szext.wrap": ("T u32 T", "extract_{sign}({0}, 0, {1} & 31)"),
    "szext.clamp": ("T u32 T", "extract_{sign}({0}, 0, clamp({1}, 0, 32))"),
    "bmsk.wrap": ("T T T", "low_bits({1} & 31) << ({0} & 31)"),
    "bmsk.clamp": ("T T T", "low_bits({1}) << clamp({0}, 0, 32)"),
    "prmt": ("T T T T", "permute({0}, {1}, {2})"),
    **{
        f"prmt.{mode}": ("T T T T", f"permute({{0}}, {{1}}, {selectors:#x}ull >> 16 * ({{2}} & 3))")
        for mode, selectors in {
            "f4e": 0x6543_5432_4321_3210, "b4e": 0x0123_7012_6701_5670,
            "rc8": 0x3333_2222_1111_0000, "ecl": 0x3333_3222_3211_3210,
            "ecr": 0x3210_2210_1110_0000, "rc16": 0x3232_1010_3232_1010,
        }.items()
    },
}  # fmt: skip
OPCODES: Final = {key.partition(".")[0] for key in _TABLE}


def arithmetic(op: Op) -> None:
    if "cc" in op.modifiers:
        return with_carry(op)
    (kind,) = op.types
    width, is_signed = bits_of(kind), kind[0] == "s"
    wide = f"{'us'[is_signed]}{2 * width}"
    signature, template = _TABLE[".".join([op.name, *op.take_like(".*")])]
    *given, result = ({"T": kind, "W": wide}.get(one, one) for one in signature.split())
    sign = "signed" if is_signed else "unsigned"
    op.set(result, template.format(*op.values(*given), w=width, W=wide, sign=sign))
    names = [
        op.context.register(one)[0] if isinstance(one, Register) else one for one in op.operands
    ]
    if all(isinstance(one, str | int) for one in names):
        op.statements[-1].form = op.instruction.opcode, *cast("list[str | int]", names)
    return None


@handles("addc", "subc", "madc")
def with_carry(op: Op) -> None:
    width, unsigned = bits_of(op.type), f"u{bits_of(op.type)}"
    if op.name.startswith("mad"):
        a, b, c = op.values(op.type, op.type, unsigned)
        shift = {"lo": 0, "hi": width}[op.take("lo", "hi")]
        a, b = f"({unsigned})(({op.type[0]}128){a} * {b} >> {shift})", c
    else:
        a, b = op.values(unsigned, unsigned)
    carry, sign = op.get(_CARRY, "u32") if op.name[3:] else "0", "+-"[op.name[0] == "s"]
    carried = op.assign(_CARRY, "u32", f"sum >> {width} & 1") if op.take("cc") else ""
    result = op.assign(op.operands[0], unsigned, "sum")
    op.emit(f"{{ u128 sum = (u128){a} {sign} {b} {sign} {carry}; {result} {carried} }}")


@handles("lop3")
def _any_logic(op: Op) -> None:
    *given, table = op.values("u32", "u32", "u32", "u32")
    rows = []
    for row, inputs in enumerate(itertools.product(*((f"~{one}", one) for one in given))):
        rows.append(" & ".join([f"-({table} >> {row} & 1)", *inputs]))
    op.set("u32", " | ".join(rows))


def _part(value: str, kind: str, width: int, index: int) -> str:
    return f"(s64)({kind[0]}{width})({value} >> {width * index})"


@handles("dp2a", "dp4a")
def _dot_product(op: Op) -> None:
    (first, second), (a, b, c) = op.types, op.values("u32", "u32", "u32")
    count, skipped = int(op.name[2]), 2 * (op.take("lo", "hi") == "hi")
    terms = (
        f"{_part(a, first, 32 // count, at)} * {_part(b, second, 8, skipped + at)}"
        for at in range(count)
    )
    op.set("u32", " + ".join([c, *terms]))


_PACKED: Final = {
    "vadd": "{0} + {1}",
    "vsub": "{0} - {1}",
    "vabsdiff": "__builtin_llabs({0} - {1})",
    "vmin": "{0} < {1} ? {0} : {1}",
    "vmax": "{0} > {1} ? {0} : {1}",
}


@handles(*(name + count for name in _PACKED for count in "24"))
def _packed(op: Op) -> None:
    """The operands have no selectors, or they would not have been read as registers."""
    (result, first, second), (a, b, c) = op.types, op.values("u32", "u32", "u32")
    count = int(op.name[-1])
    width, template = 32 // count, _PACKED[op.name[:-1]]
    parts = [
        template.format(_part(a, first, width, at), _part(b, second, width, at))
        for at in range(count)
    ]
    if op.take("add"):
        return op.set("u32", " + ".join([c, *(f"({part})" for part in parts)]))
    if op.take("sat"):
        parts = [saturated(part, f"{result[0]}{width}") for part in parts]
    return op.set(
        "u32",
        " | ".join(f"(u32)(u{width})({part}) << {width * at}" for at, part in enumerate(parts)),
    )


def limits(kind: str) -> tuple[int, int]:
    if kind[0] not in "su":
        raise Unsupported
    width = bits_of(kind) - (kind[0] == "s")
    return -(1 << width) if kind[0] == "s" else 0, (1 << width) - 1


def saturated(value: str, kind: str) -> str:
    least, most = limits(kind)
    return f"clamp({value}, -(s128){-least}ull, {most}ull)"
