"""Moves, and conversions between types and between state spaces."""

from __future__ import annotations

from typing import Final

from ...._ptx import Symbol
from . import threads
from .floats import limited, rounded
from .integers import limits, saturated
from .memory import take_space
from .op import NARROW, ROUNDINGS, Op, Unsupported, bits_of, handles, is_float

_TO_WHOLE: Final = {"rni": "rint", "rzi": "trunc", "rmi": "floor", "rpi": "ceil"}


@handles("mov")
def _move(op: Op) -> None:
    op.take("v2", "v4")
    (_, given), results, parts = op.operands, op.each(0), op.each(1)
    width = bits_of(op.type) // max(len(results), len(parts))
    if isinstance(given, Symbol) and given.name in threads.CLOCKS:
        threads.read_clock(op, given.name)
    elif len(results) == len(parts) == 1:
        kind = op.type if op.type in ("pred", "f32", "f64") else f"u{width}"
        op.emit(op.assign(results[0], kind, op.get(parts[0], kind)))
    elif len(results) == 1:
        whole = f"u{bits_of(op.type)}"
        packed = (
            f"({whole}){op.get(one, f'u{width}')} << {at * width}" for at, one in enumerate(parts)
        )
        op.emit(op.assign(results[0], whole, " | ".join(packed)))
    else:
        whole, (only,) = f"u{bits_of(op.type)}", parts
        taken = (
            op.assign(one, f"u{width}", f"all >> {at * width}") for at, one in enumerate(results)
        )
        op.emit(f"{{ {whole} all = {op.bits(only)}; {''.join(taken)} }}")


@handles("cvt")
def _convert(op: Op) -> None:
    if op.take("pack"):
        return _pack(op)
    result, given = op.types
    op.heed_ftz("f32")
    # Of two operands, the first goes on top.
    values = [one for operand in reversed(op.operands[1:]) for one in op.lanes(operand, given)]
    if len(values) != 1 + result.endswith("x2"):
        raise Unsupported
    if whole := op.take(*_TO_WHOLE):
        values = [f"__builtin_{_TO_WHOLE[whole]}{'f' * (given != 'f64')}({one})" for one in values]
    limit = op.take("sat", "relu")
    if not is_float(result):
        if is_float(given):
            return _set_whole(op, values[0], given, result)
        return op.set(result, saturated(values[0], result) if limit else values[0])
    rounding, one = op.take(*ROUNDINGS) or "rn", result.removesuffix("x2")
    if not is_float(given) and (rounding != "rn" or one in NARROW):
        # Either part is exact as a double.
        high, low = f"({values[0]} >> 16 << 16)", f"({values[0]} & 0xffff)"
        values = [rounded(one, rounding, "FMA", high, "1", low)]
    elif one == "f32":
        values = [
            f"round_f32({values[0]}, {ROUNDINGS[rounding]})"
            if rounding != "rn"
            else f"(f32){values[0]}"
        ]
    values = [limited(value, limit, one) for value in values]
    return op.set_lanes(result, values, rounding, bool(op.take("satfinite")))


def _set_whole(op: Op, value: str, given: str, result: str) -> None:
    (least, most), width = limits(result), bits_of(result)
    for_nan = 1 << width - 1 if given == "f64" or width == 64 else 0
    ends = f"x >= {most + 1}.0f ? {most}ull : x <= {least}.0f ? {least % 2**64}ull"
    clamped = f"x != x ? {for_nan}ull : {ends} : ({result})x"
    kind = "f64" if given == "f64" else "f32"
    op.emit(f"{{ {kind} x = {value}; {op.assign(op.operands[0], result, clamped)} }}")


def _pack(op: Op) -> None:
    op.take("sat")
    kind, width = op.types[0], bits_of(op.types[0])
    a, b, *rest = op.values("s32", "s32", *["u32"] * (width < 16))
    fields = (f"({saturated(one, kind)} & {(1 << width) - 1})" for one in (b, a))
    op.set("u32", " | ".join(f"{one} << {at * width}" for at, one in enumerate([*fields, *rest])))


@handles("cvta")
def _convert_address(op: Op) -> None:
    """Only shared memory has addresses of its own."""
    sign, (address,) = "-" if op.take("to") else "+", op.values(op.type)
    op.set(op.type, f"{address} {sign} (u64)S" if take_space(op) == "shared" else address)


@handles("isspacep")
def _is_in_space(op: Op) -> None:
    (address,) = op.values("u64")
    tests = {
        "shared": f"({address} - (u64)S < MAX_SHARED)",
        "local": f"({address} - (u64)(stack + lane * STACK) < STACK)",
        "const": f"({address} - (u64)G < CONSTANT_BYTES)",
    }
    op.set("pred", (tests | {"global": f"!({' | '.join(tests.values())})"})[take_space(op)])
