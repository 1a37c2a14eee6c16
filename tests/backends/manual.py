"""What the PTX manual says that each instruction gives, in exact arithmetic and bit by bit."""

import math
import operator
from fractions import Fraction

from ..instructions import FORMATS, bits_of

NAN, INF = math.nan, math.inf


def meaning(instruction, operands):
    """Return the bits of the result."""
    name, *words = instruction.opcode.split(".")
    kinds, result = instruction.operands, instruction.result
    if not any(map(is_real, (*kinds, result))):
        values = [whole(bits, kind) for bits, kind in zip(operands, kinds, strict=True)]
        return _integer(name, words, bits_of(kinds[0]), *values) % 2 ** bits_of(result)
    flushed = ("f32",) if name == "cvt" else tuple(FORMATS)
    flushed = flushed if "ftz" in words else ()
    lanes = [list(_lanes(bits, kind, flushed)) for bits, kind in zip(operands, kinds, strict=True)]
    if name == "slct":
        return operands[0] if lanes[2][0] >= 0 else operands[1]
    rows = (
        [[one] for given in lanes[::-1] for one in given]
        if name == "cvt"
        else list(zip(*lanes, strict=True))
    )
    width, total = bits_of(result) // len(rows), 0
    for at, row in enumerate(rows):
        if name == "cvt" and not is_real(result):
            value = _to_whole(row[0], words[0], kinds[0], result)
        elif name in ("setp", "set", "testp"):
            truth = _holds(words[0], kinds[0], *row)
            value = (
                encode(float(truth), result.removesuffix("x2"), words)
                if is_real(result)
                else -truth
            )
        else:
            value = encode(_real(name, words, *row), result.removesuffix("x2"), words, flushed)
        total |= value % 2**width << at * width
    return total


def is_real(kind):
    return kind.removesuffix("x2") in FORMATS


def whole(bits, kind):
    width = bits_of(kind)
    return bits % 2**width - (bits >> width - 1 & (kind[0] == "s")) * 2**width


def _clamp(value, kind):
    width = bits_of(kind) - (kind[0] == "s")
    return max(-(2**width) if kind[0] == "s" else 0, min(value, 2**width - 1))


def _gather(width, bit_at):
    return sum(bit_at(at) << at for at in range(width))


_BYTES = {
    "f4e": lambda c, at: c + at, "b4e": lambda c, at: (c - at) % 8, "rc8": lambda c, at: c,
    "ecl": max, "ecr": min, "rc16": lambda c, at: c % 2 * 2 + at % 2,
}  # fmt: skip


def _integer(name, words, w, a, b=0, c=0, d=0):
    is_signed = words[-1][0] == "s"
    if name[0] == "v":
        count, kind = int(name[-1]), f"{words[0][0]}{32 // int(name[-1])}"
        work = {"add": operator.add, "sub": operator.sub, "min": min, "max": max}.get(
            name[1:-1], lambda x, y: abs(x - y)
        )
        parts = [work(*(whole(x >> 32 // count * at, kind) for x in (a, b))) for at in range(count)]
        if "add" in words:
            return c + sum(parts)
        parts = [_clamp(part, kind) if "sat" in words else part for part in parts]
        return sum(part % 2 ** (32 // count) << 32 // count * at for at, part in enumerate(parts))
    match name:
        case "add" | "sub" | "mul" | "mad" | "mul24" | "mad24":
            if name.endswith("24"):
                a, b, w = *(whole(x, f"{words[-1][0]}24") for x in (a, b)), 16
            total = (
                a + b
                if name == "add"
                else a - b
                if name == "sub"
                else (a * b >> w * ("hi" in words)) + c
            )
            return _clamp(total, "s32") if "sat" in words else total
        case "div" | "rem":
            quotient = int(Fraction(a, b or 1))
            return quotient if name == "div" else a - quotient * b
        case "sad":
            return abs(a - b) + c
        case "shl" | "shr":
            return a << b if name == "shl" else a >> b
        case "shf":
            by, both = min(c, 32) if "clamp" in words else c % 32, b << 32 | a
            return both << by >> 32 if words[0] == "l" else both >> by
        case "brev":
            return _gather(w, lambda at: a >> w - 1 - at & 1)
        case "bfind":
            top = (~a if a < 0 else a).bit_length() - 1
            return w - 1 - top if "shiftamt" in words and top >= 0 else top
        case "fns":
            places = [at for at in (range(b, 32) if c > 0 else range(b, -1, -1)) if a >> at & 1]
            return [*places[abs(c) - 1 :], -1][0] if c else b if a >> b & 1 else -1
        case "bfe":
            sign = a >> min(b + c - 1, w - 1) & 1 if is_signed and c else 0
            return _gather(w, lambda at: a >> b + at & 1 if at < c and b + at < w else sign)
        case "bfi":
            return _gather(w, lambda at: a >> at - c & 1 if c <= at < c + d else b >> at & 1)
        case "szext":
            count = min(b, 32) if "clamp" in words else b % 32
            return whole(a, f"{words[-1][0]}{count}") if count else 0
        case "bmsk":
            a, b = (a, b) if "clamp" in words else (a % 32, b % 32)
            return _gather(32, lambda at: a <= at < a + b)
        case "prmt":
            picks = [
                _BYTES[words[1]](c % 4, at) if words[1:] else c >> 4 * at & 15 for at in range(4)
            ]
            found = [
                whole((b << 32 | a) >> 8 * (pick % 8), "s8") >> 7 * (pick > 7) for pick in picks
            ]
            return int.from_bytes(bytes(byte % 256 for byte in found), "little")
        case "dp2a" | "dp4a":
            count, first, second = int(name[2]), words[-2][0], words[-1][0]
            left = (whole(a >> 32 // count * at, f"{first}{32 // count}") for at in range(count))
            right = (
                whole(b >> 8 * (at + 2 * ("hi" in words)), f"{second}8") for at in range(count)
            )
            return c + sum(map(operator.mul, left, right))
        case "cvt" if "pack" in words:
            size = bits_of(words[2])
            return (
                _clamp(b, words[2]) % 2**size
                | _clamp(a, words[2]) % 2**size << size
                | c << 2 * size
            )
        case "cvt":
            return _clamp(a, words[1]) if "sat" in words else a
        case "setp":
            return getattr(operator, words[0])(a, b)
        case "slct":
            return a if c >= 0 else b
    return {
        "min": min(a, b), "max": max(a, b), "abs": abs(a), "neg": -a, "and": a & b, "or": a | b,
        "xor": a ^ b, "not": ~a, "cnot": a == 0, "popc": a.bit_count(), "clz": w - a.bit_length(),
    }[name]  # fmt: skip


def _lanes(bits, kind, flushed):
    if not is_real(kind):
        yield whole(bits, kind)
        return
    lane = kind.removesuffix("x2")
    exponent, mantissa = FORMATS[lane]
    for shift in range(0, bits_of(kind), 1 + exponent + mantissa):
        field, rest = bits >> shift + mantissa & 2**exponent - 1, bits >> shift & 2**mantissa - 1
        if field == 2**exponent - 1 and (lane != "e4m3" or rest == 7):
            size = NAN if rest else INF
        elif field or lane not in flushed:
            size = math.ldexp(
                rest + (field > 0) * 2**mantissa, max(field, 1) - 2 ** (exponent - 1) + 1 - mantissa
            )
        else:
            size = 0.0
        yield math.copysign(size, -(bits >> shift + exponent + mantissa & 1))


def _holds(how, kind, a, b=0):
    is_tiny = 0 < abs(a) < 2.0 ** (2 - 2 ** (FORMATS[kind.removesuffix("x2")][0] - 1))
    unordered = math.isnan(a) or math.isnan(b)
    classes = {
        "finite": math.isfinite(a), "infinite": math.isinf(a), "number": not unordered,
        "notanumber": unordered, "normal": math.isfinite(a) and not is_tiny, "subnormal": is_tiny,
        "num": not unordered, "nan": unordered,
    }  # fmt: skip
    return (
        classes[how]
        if how in classes
        else how[2:] == "u"
        if unordered
        else getattr(operator, how[:2])(a, b)
    )


def _rounded(value, mode):
    return {"rz": math.trunc, "rm": math.floor, "rp": math.ceil}.get(mode[:2], round)(value)


def _to_whole(value, mode, given, result):
    if math.isnan(value):
        return 2 ** (bits_of(result) - 1) if given == "f64" or bits_of(result) == 64 else 0
    return _clamp(_rounded(max(-1e30, min(value, 1e30)), mode), result)


def _sign(value):
    return math.copysign(1, value)


def _fused(a, b, c, words):
    if not all(map(math.isfinite, (a, b))):
        return a * b + c
    if not math.isfinite(c):
        return c
    if total := Fraction(a) * Fraction(b) + Fraction(c):
        return total
    return math.copysign(0, c if _sign(a) * _sign(b) == _sign(c) else -("rm" in words))


def _quotient(a, b):
    if (
        math.isnan(a + b - b)
        and not (math.isfinite(a) and math.isinf(b))
        and not (math.isinf(a) and math.isfinite(b))
    ):
        return NAN
    if not b:
        return math.copysign(INF, a * _sign(b)) if a else NAN
    return Fraction(a) / Fraction(b) if a and math.isfinite(a) and math.isfinite(b) else a / b


def _root(a):
    if not 0 < a < INF:
        return NAN if a < 0 else a
    scaled = int(Fraction(a) * 4**1200)
    return Fraction(2 * (root := math.isqrt(scaled)) + (root * root < scaled), 2**1201)


def _real(name, words, a, b=0.0, c=0.0):
    match name:
        case "add" | "sub":
            return _fused(a, 1.0, b if name == "add" else -b, words)
        case "mul" | "fma":
            return _fused(
                a, b, c if name == "fma" else math.copysign(0, _sign(a) * _sign(b)), words
            )
        case "div":
            return _quotient(a, b * INF if "approx" in words and abs(b) > 2**126 else b)
        case "rcp" | "sqrt":
            return _quotient(1.0, a) if name == "rcp" else _root(a)
        case "rsqrt":
            return _quotient(1.0, float(_root(a)))
        case "ex2" | "tanh":
            return math.tanh(a) if name == "tanh" else INF if a > 200 else 2.0**a
        case "lg2":
            return math.log2(a) if a > 0 else -INF if a == 0 else NAN
        case "abs" | "neg" | "copysign":
            return abs(a) if name == "abs" else -a if name == "neg" else math.copysign(b, a)
        case "min" | "max":
            numbers = [abs(x) if "abs" in words else x for x in (a, b) if not math.isnan(x)]
            if len(numbers) < 1 + ("NaN" in words):
                return NAN
            found = sorted(numbers, key=lambda x: (x, _sign(x)))[-(name == "max")]
            return math.copysign(found, _sign(a) * _sign(b)) if "abs" in words else found
    if words[0] in ("rni", "rzi", "rmi", "rpi") and math.isfinite(a):
        return math.copysign(_rounded(a, words[0]), a)
    return a


def encode(value, kind, words=(), flushed=()):
    exponent, mantissa = FORMATS[kind]
    if "sat" in words or ("relu" in words and value == value):
        value = 0.0 if not value > 0 else min(value, 1.0) if "sat" in words else value
    if value != value:
        return 2 ** (exponent + mantissa) - 1
    is_negative = value < 0 or (not value and _sign(value) < 0)
    kept, mode = (
        10 if kind == "tf32" else mantissa,
        next((one for one in words if one in ("rz", "rm", "rp", "rna")), "rn"),
    )
    most = 0x7E if kind == "e4m3" else (2**exponent - 1 << kept) - 1
    bits, least = most + 1, 2 - 2 ** (exponent - 1)
    if abs(value) != INF:
        size = abs(Fraction(value))
        power = size.numerator.bit_length() - size.denominator.bit_length()
        power = max(power - (size < Fraction(2) ** power), least) if size else least
        steps = Fraction(value) / Fraction(2) ** (power - kept)
        count = (
            math.floor(abs(steps) + Fraction(1, 2)) if mode == "rna" else abs(_rounded(steps, mode))
        )
        stops_short = mode in ("rz", "rp" if is_negative else "rm")
        bits = min((power - least << kept) + count, most + (not stops_short))
    bits = min(bits, most) if "satfinite" in words else bits
    bits = 0 if kind in flushed and bits < 2**kept else bits
    return is_negative << exponent + mantissa | bits << mantissa - kept
