"""Tensor cores. `Fragments` in runtime/matrices.h says where each element of a matrix lies."""

from __future__ import annotations

import re
from typing import Final

from ...._ptx import Register
from .memory import describe, guarded, take_space
from .op import Access, Op, Unsupported, bits_of, handles, slot

_WARP: Final = "~0u"
#: As `Element` in runtime/kernel.h has them.
_ELEMENTS: Final = (
    "f16",
    "bf16",
    "tf32",
    "f32",
    "f64",
    "e4m3",
    "e5m2",
    "s32",
    "s8",
    "u8",
    "s4",
    "u4",
    "b1",
)
_SHAPES: Final = (8, 8), (16, 8), (16, 16), (8, 32), (32, 8)
_START: Final = Register("start of a matrix", "u64")


def _shape(op: Op) -> tuple[int, int, int]:
    op.take("sync"), op.take("aligned")
    (shape,) = op.take_like(r"m\d+n\d+k\d+")
    m, n, k = map(int, re.findall(r"\d+", shape))
    if (
        (m, n) not in _SHAPES
        or k not in (4, 8, 16, 32, 64, 128, 256)
        or max(m, n) * k > 4096
        or n * k > 2048
    ):
        raise Unsupported
    return m, n, k


def _words(op: Op, place: int, kind: str, elements: int) -> list[str]:
    """Return eight slots' worth of a matrix. Registers that only repeat others are left out."""
    shifts = (0, 32) if kind == "f64" else (0,)
    count = elements * bits_of(kind) // 1024
    words = [f"{op.bits(one)} >> {shift}" for one in op.each(place)[:count] for shift in shifts]
    if not len(words) == count <= 8:
        raise Unsupported
    return words + [""] * (8 - len(words))


def _take_words(op: Op, start: int, kind: str) -> None:
    for at, one in enumerate(op.each(0)[: 4 if kind == "f64" else 8]):
        wide = f"(u64){slot(start + 2 * at + 1)} << 32 | {slot(start + 2 * at)}"
        op.emit(op.assign(one, "u64", wide if kind == "f64" else slot(start + at)))


def _bytes(*fields: int | str) -> str:
    return " | ".join(f"(u64){one} << {8 * at}" for at, one in enumerate(fields))


@handles("mma")
def _multiply(op: Op) -> None:
    m, n, k = _shape(op)
    # With only two types, it is wmma's way of saying that the factors are halves.
    d, a, b, c = op.types if len(op.types) != 2 else (op.types[0], "f16", "f16", op.types[1])
    orders = op.take_like("row|col")
    if (
        k * bits_of(a) < 128
        or k * max(m * bits_of(a), n * bits_of(b)) > 8 * 1024
        or (op.name == "mma" and orders != ["row", "col"])
    ):
        raise Unsupported
    op.take("rn"), op.take("popc"), op.take("and")
    combination = "BY_XOR" if op.take("xor") else "SATURATED" if op.take("satfinite") else "PLAIN"
    first, second, given, result = map(_ELEMENTS.index, (a, b, c, d))
    what = _bytes("MULTIPLY", m, n, k // 4, first, second, given | result << 4, combination)
    op.wait(
        "AT_EXCHANGE",
        what,
        _WARP,
        [*_words(op, 1, a, m * k), *_words(op, 2, b, n * k), *_words(op, 3, c, m * n)],
    )
    _take_words(op, 16, d)


@handles("wmma")
def _whole_matrix(op: Op) -> None:
    verb = op.take("mma", "load", "store")
    if verb == "mma":
        return _multiply(op)
    (m, n, k), which, space = _shape(op), op.take("a", "b", "c", "d"), take_space(op)
    # B lies in the registers transposed.
    rows, columns = {"a": (m, k), "b": (n, k), "c": (m, n), "d": (m, n)}[which]
    by_rows = (op.take("row", "col") == "row") != (which == "b")
    is_store, is_sum, kind = {"load": False, "store": True}[verb], which in "cd", op.type
    if not 1024 <= rows * columns * bits_of(kind) <= 8 * 1024 or (is_sum and bits_of(kind) < 16):
        raise Unsupported
    op.emit(f"{{ {op.pointer(op.operands[not is_store], space)} {op.assign(_START, 'u64', 'p')} }}")
    stride = op.get(op.operands[2] if op.operands[2:] else columns if by_rows else rows, "u32")
    access = describe(op, ["WRITES"] * is_store)
    given = [op.bits(_START), f"{op.bits(_START)} >> 32", stride, access]
    what = _bytes(
        "MOVE_MATRIX", rows, columns // 4, _ELEMENTS.index(kind), int(is_sum), int(by_rows)
    )
    op.wait(
        "AT_EXCHANGE",
        what,
        _WARP,
        [*(_words(op, 1, kind, rows * columns) if is_store else [""] * 8), *given],
    )
    if is_store:
        op.context.narrowest_store = min(op.context.narrowest_store, bits_of(kind) // 8)
    else:
        _take_words(op, 0, kind)
    return None


@handles("ldmatrix")
def _load_rows(op: Op) -> None:
    op.take("sync"), op.take("aligned"), op.take("m8n8")
    count, space = {"x1": 1, "x2": 2, "x4": 4}[op.take("x1", "x2", "x4")], take_space(op)
    if op.type != "b16" or len(op.each(0)) != count:
        raise Unsupported
    # The rows may be what other lanes have only just stored.
    op.wait("AT_EXCHANGE", "SYNC", _WARP)
    words = "".join(f"{slot(at)} = ((u32*)p)[{at}];" for at in range(4))
    fetch = f"{op.pointer(op.operands[1], space)} {guarded(op, space, 16)} {words}"
    op.act(f"if (lane < {8 * count}) {{ {fetch} }}").access = Access(False, space)
    op.wait("AT_EXCHANGE", _bytes("SPREAD_ROWS", count, int(bool(op.take("trans")))), _WARP)
    op.emit("".join(op.assign(one, "u32", slot(at)) for at, one in enumerate(op.each(0))))
