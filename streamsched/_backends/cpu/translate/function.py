"""A function's instructions as statements of C."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Final

from ...._errors import CompileError
from ...._ptx import BITS, Body, Instruction, Register, closure, flatten
from . import control, conversions, matrices  # noqa: F401  They fill HANDLERS, with their imports.
from .op import HANDLERS, Context, Op, Statement, Unsupported

_FLOAT_ARITHMETIC: Final = "add", "sub", "mul", "fma", "max", "min", "div"
_NO_RESULT: Final = "st", "red", "bra", "brx", "call", "cp", "nanosleep", ":"
_ABSENT: Final = {
    **dict.fromkeys(("tex", "tld4", "txq"), "textures"),
    **dict.fromkeys(("suld", "sust", "sured", "suq"), "surfaces"),
}


def survey(body: Body) -> tuple[set[str], set[str], set[str], set[str]]:
    """Return `Context`'s four sets of registers."""
    floats, branched, used, selected = set[str](), set[str](), set[str](), set[str]()
    sources: defaultdict[str, set[str]] = defaultdict(set)
    for one in body.instructions:
        name, _, rest = one.opcode.partition(".")
        has_result = name not in _NO_RESULT and "store" not in rest
        has_result &= name not in ("bar", "barrier") or "red" in rest
        results = [
            each for each in flatten(one.operands[:has_result]) if isinstance(each, Register)
        ]
        given = {each.name for each in flatten(one.operands[has_result:])}
        (selected if name == "selp" else used).update(given)
        if one.guard is not None:
            used.add(one.guard.name)
            branched.add(one.guard.name)
        for result in results:
            sources[result.name] |= given
            if name in _FLOAT_ARITHMETIC and one.opcode.endswith(f".f{BITS.get(result.type)}"):
                floats.update([result.name] * (BITS[result.type] > 16))
    return floats, used | selected, closure(branched, sources), selected - used


def statements_of(instructions: Sequence[Instruction], context: Context) -> Iterator[Statement]:
    for instruction in instructions:
        op = Op(instruction, context)
        try:
            HANDLERS[op.name](op)
            if op.modifiers:
                raise Unsupported
        except (Unsupported, LookupError, ValueError, TypeError) as error:
            # An instruction that does not fit its handler has a form that is not known here.
            cause = str(error) if isinstance(error, Unsupported) else _ABSENT.get(op.name)
            raise CompileError(
                f"{instruction.place}: the CPU device cannot run the instruction "
                f"`{instruction.opcode[:200]}`" + (f"; it has no {cause}" if cause else "")
            ) from None
        yield from op.statements if instruction.guard is None else _guarded(op, instruction.guard)


def _guarded(op: Op, guard: Register) -> Iterator[Statement]:
    if guard.type != "pred":
        raise CompileError(f"{op.instruction.place}: {guard.name} is no predicate")
    name = op.context.register(guard)[0]
    only, *rest = op.statements or [Statement()]
    if not (rest or only.wait) and (only.falls or op.name == "bra"):
        only.guard, only.falls = "!" * guard.negated + name, True
        only.uses |= {name, *only.defines}
        yield only
        return
    skip = op.context.new_label()
    yield Statement("goto @;", {name}, targets=(skip,), guard="!" * (not guard.negated) + name)
    yield from op.statements
    yield Statement(label=skip)
