"""Floating-point arithmetic. An approximate instruction is at least as exact as a GPU's."""

from __future__ import annotations

from typing import Final

from . import integers
from .op import NARROW, ROUNDINGS, Op, Unsupported, bits_of, c_type, handles, is_float

#: By opcode: how many operands it has, and its result. `f` is the C library's suffix.
_TABLE: Final = {
    "add": (2, "{0} + {1}"),
    "sub": (2, "{0} - {1}"),
    "mul": (2, "{0} * {1}"),
    "div": (2, "{0} / {1}"),
    "fma": (3, "__builtin_fma{f}({0}, {1}, {2})"),
    "mad": (3, "__builtin_fma{f}({0}, {1}, {2})"),
    "rcp": (1, "1 / {0}"),
    "sqrt": (1, "__builtin_sqrt{f}({0})"),
    "rsqrt": (1, "1 / __builtin_sqrt({0})"),
    "sin": (1, "__builtin_sinf({0})"),
    "cos": (1, "__builtin_cosf({0})"),
    "lg2": (1, "__builtin_log2f({0})"),
    "ex2": (1, "power_of_two({0})"),
    "tanh": (1, "__builtin_tanhf({0})"),
    "abs": (1, "__builtin_fabs{f}({0})"),
    "neg": (1, "-{0}"),
    "copysign": (2, "__builtin_copysign{f}({1}, {0})"),
    "min": (2, "min_{T}({0}, {1})"),
    "max": (2, "max_{T}({0}, {1})"),
}
#: Those that can round in any direction, as an operation of the runtime's on three operands.
#: `zero` is the one that leaves a product's sign alone.
_ROUNDED: Final = {
    "add": ("FMA", "{0}", "1", "{1}"),
    "sub": ("FMA", "{0}", "1", "-{1}"),
    "mul": ("FMA", "{0}", "{1}", "{zero}"),
    "fma": ("FMA", "{0}", "{1}", "{2}"),
    "mad": ("FMA", "{0}", "{1}", "{2}"),
    "div": ("DIVIDE", "{0}", "{1}", "0"),
    "rcp": ("DIVIDE", "1", "{0}", "0"),
    "sqrt": ("ROOT", "{0}", "0", "0"),
}
#: The usual arithmetic on pairs of narrow floats, as the bits for a fused multiply-add.
_FUSED: Final = {
    "add": "{0}, {one}, {1}",
    "sub": "{0}, {one}, {1} ^ 0x80008000",
    "mul": "{0}, {1}, 0x80008000",
    "fma": "{0}, {1}, {2}",
}
_ONES: Final = {"f16": "0x3c003c00", "bf16": "0x3f803f80"}


@handles(*_TABLE, *integers.OPCODES)
def _arithmetic(op: Op) -> None:
    if not is_float(op.type):
        return integers.arithmetic(op)
    (kind,) = op.types
    count, template = _TABLE[op.name]
    if len(op.operands) != count + 1:
        raise Unsupported
    one = kind.removesuffix("x2")
    if one in _ONES and op.name in _FUSED and op.modifiers in ([], ["rn"]):
        op.take("rn")
        bits = _FUSED[op.name].format(*op.values(*["u32"] * count), one=_ONES[one])
        return op.set(
            f"u{bits_of(kind)}", f"streamsched_fused({bits}, {one.upper()}, {bits_of(kind) // 16})"
        )
    op.heed_ftz()
    rounding = op.take("rn", "rz", "rm", "rp") or "rn"
    if op.take("approx", "full") == "approx" and op.name == "div":
        template = "{0} / (__builtin_fabsf({1}) > 0x1p126f ? {1} * __builtin_inff() : {1})"
    if op.name in ("sin", "cos") and op.take("2pi"):
        template = f"__builtin_{op.name}(6.283185307179586 * ({{0}} - __builtin_truncf({{0}})))"
    if op.name in ("min", "max"):
        template = _extreme(op, template)
    limit, results = op.take("sat", "relu"), []
    for values in zip(*(op.lanes(operand, kind) for operand in op.operands[1:]), strict=True):
        if rounding != "rn" or (one in NARROW and op.name in _ROUNDED):
            operation, *given = (
                part.format(*values, zero="0.0" if rounding == "rm" else "-0.0")
                for part in _ROUNDED[op.name]
            )
            result = rounded(one, rounding, operation, *given)
        else:
            result = template.format(*values, f="" if one == "f64" else "f", T=c_type(one))
        results.append(limited(result, limit, one))
    return op.set_lanes(kind, results, rounding)


def _extreme(op: Op, template: str) -> str:
    if op.take("xorsign") and op.take("abs"):
        plain = template.replace("{0}", "__builtin_fabsf({0})").replace(
            "{1}", "__builtin_fabsf({1})"
        )
        template = f"__builtin_copysignf({plain}, from_f32(bits_f32({{0}}) ^ bits_f32({{1}})))"
    return "({0} != {0}) | ({1} != {1}) ? {0} + {1} : " + template if op.take("NaN") else template


def rounded(kind: str, rounding: str, operation: str, a: str, b: str, c: str) -> str:
    """Return a result of type `kind`; or for a narrow type, a double that rounds to it."""
    mode = ROUNDINGS[rounding]
    if kind == "f64" or operation != "FMA":
        value = f"streamsched_directed({operation}, {mode}, {a}, {b}, {c})"
    else:  # Changing the host's mode is slow, and CUDA's `expf` rounds down.
        value = f"exact_sum((f64){a} * {b}, {c}, {mode})"
    return f"round_f32({value}, {mode})" if kind == "f32" else value


def limited(value: str, limit: str, kind: str) -> str:
    name = {"sat": "saturate", "relu": "relu"}.get(limit)
    return f"{name}_{'f32' if kind == 'f32' else 'f64'}({value})" if name else value


_CLASSES: Final = {
    "finite": "__builtin_isfinite({0})",
    "infinite": "__builtin_isinf({0})",
    "number": "{0} == {0}",
    "notanumber": "{0} != {0}",
    # For PTX, zeros are normal.
    "normal": "__builtin_isnormal({0}) || {0} == 0",
    "subnormal": "flush_{T}({0}) != {0} && {0} == {0}",
}


@handles("testp")
def _classify(op: Op) -> None:
    op.set("pred", f"!!({_CLASSES[op.take(*_CLASSES)].format(*op.values(op.type), T=op.type)})")


_ORDERED: Final = {"eq": "==", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}
_COMPARISONS: Final = {
    **{name: f"{{0}} {sign} {{1}}" for name, sign in _ORDERED.items()},
    "lo": "{0} < {1}", "ls": "{0} <= {1}", "hi": "{0} > {1}", "hs": "{0} >= {1}",
    "ne": "__builtin_islessgreater({0}, {1})", "equ": "!__builtin_islessgreater({0}, {1})",
    "neu": "{0} != {1}", "ltu": "!({0} >= {1})", "leu": "!({0} > {1})", "gtu": "!({0} <= {1})",
    "geu": "!({0} < {1})", "num": "({0} == {0}) & ({1} == {1})",
    "nan": "({0} != {0}) | ({1} != {1})",
}  # fmt: skip


@handles("setp", "set")
def _compare(op: Op) -> None:
    op.heed_ftz()
    how, logic = op.take(*_COMPARISONS), op.take("and", "or", "xor")
    template = _COMPARISONS["neu" if how == "ne" and not is_float(op.type) else how]
    _, a, b, *rest = op.operands
    truths = [
        f"({template.format(*pair)})"
        for pair in zip(op.lanes(a, op.type), op.lanes(b, op.type), strict=True)
    ]
    if op.name == "setp" and len(truths) < len(op.each(0)):
        truths.append(f"!{truths[0]}")
    if logic or rest:
        (other,), sign = rest, {"and": "&", "or": "|", "xor": "^"}[logic]
        truths = [f"({truth} {sign} {op.get(other, 'pred')})" for truth in truths]
    if op.name == "setp":
        declared = " ".join(f"pred p{at} = {truth};" for at, truth in enumerate(truths))
        results = "".join(op.assign(one, "pred", f"p{at}") for at, one in enumerate(op.each(0)))
        op.emit(f"{{ {declared} {results} }}")
    elif is_float(op.types[0]):
        op.set_lanes(op.types[0], truths)
    else:
        width = bits_of(op.types[0]) // len(truths)
        op.set(
            op.types[0],
            " | ".join(f"(u{width})-{truth} << {at * width}" for at, truth in enumerate(truths)),
        )


@handles("selp")
def _select(op: Op) -> None:
    op.set(op.type, "{2} ? {0} : {1}".format(*op.values(op.type, op.type, "pred")))


@handles("slct")
def _select_by_sign(op: Op) -> None:
    op.heed_ftz()
    kind = f"u{bits_of(op.types[0])}"
    op.set(kind, "{2} >= 0 ? {0} : {1}".format(*op.values(kind, kind, op.type)))
