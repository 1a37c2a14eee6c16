"""Branches and calls, and the functions that a driver supplies."""

from __future__ import annotations

from typing import Final

from ...._ptx import Operand, Symbol
from .op import THREAD, Op, Unsupported, handles

#: `A` has the addresses of a call's result and arguments.
_SUPPLIED: Final = {
    "vprintf": "u32 count = streamsched_print(*(char**)A[1], *(char**)A[2]);"
    "if (A[0]) *(u32*)A[0] = count;",
    "malloc": "*(u64*)A[0] = streamsched_malloc(*(u64*)A[1]);",
    "free": "streamsched_free(B, *(u64*)A[1]);",
    "__assertfail": 'streamsched_fail(B, STREAMSCHED_ASSERT, "%s:%u: assert(%s) failed", '
    "*(char**)A[2], *(u32*)A[3], *(char**)A[1]);",
}


@handles(":")
def _label(op: Op) -> None:
    label = op.label(op.operands[0])
    op.emit("").label = label


@handles("bra")
def _branch(op: Op) -> None:
    op.take("uni")
    statement = op.emit("goto @;")
    statement.targets, statement.falls = (op.label(op.operands[0]),), False


@handles("brx")
def _switch(op: Op) -> None:
    op.take("idx"), op.take("uni")
    index, table = op.operands
    targets = tuple(map(op.label, op.context.targets[getattr(table, "name", "")]))
    cases = "".join(f"case {at}: goto @;" for at in range(len(targets)))
    statement = op.act(
        f"switch ({op.get(index, 'u32')}) {{ {cases} }} {_trap(op, 'jumped nowhere')}"
    )
    statement.targets, statement.falls = targets, False


@handles("ret", "exit")
def _leave(op: Op) -> None:
    op.take("uni")
    returns = op.name == "ret" and not op.context.is_kernel
    op.emit("return 0;" if returns else op.context.suspend).falls = False


def _trap(op: Op, cause: str) -> str:
    return f'streamsched_trap(B, {THREAD}, {op.site}, "{cause}");'


@handles("trap", "brkpt")
def _abort(op: Op) -> None:
    # This is how CUDA's headers refuse to sync a grid.
    hint = "called __trap(), or synced the grid, which needs cooperative=True"
    op.act(
        f"if (MEETS_GRID && !B->workspace) {_trap(op, hint)} {_trap(op, 'called __trap()')}"
    ).falls = False


@handles("call")
def _call(op: Op) -> None:
    op.take("uni")
    operands = list(op.operands)
    results = operands.pop(0) if isinstance(operands[0], tuple) else ()
    target, arguments, *_ = [*operands, ()]
    if not (isinstance(results, tuple) and isinstance(arguments, tuple)):
        raise Unsupported
    addresses = [_address(op, one) for one in (*results[:1], *arguments)]
    table = f"const u64 A[] = {{{', '.join(['0'] * (not results) + addresses)}}};"
    if isinstance(target, Symbol) and target.name in _SUPPLIED:
        op.act(f"{{ {table} {_SUPPLIED[target.name]} }}")
        return
    callees, done = op.context.callees(target), op.context.new_label()

    def call(then: str) -> str:
        choices = "".join(
            f"{op.bits(target)} == {op.bits(Symbol(name))} ? {c_name} : "
            for name, c_name in callees.items()
        )
        return (
            f"{{ {table} Function* f = {choices} 0;"
            f"if (!f) {_trap(op, 'called a pointer to no function')}"
            f"if (!f(B, W, lane, F + FRAME_BYTES, L + LOCAL_STEP, A)) goto @; {then} }}"
        )

    op.act("*(u32*)(F + FRAME_BYTES) = 0;" + call("")).targets = (done,)
    unfinished = op.emit("")
    unfinished.wait, unfinished.callees = "CALLEE", tuple(callees)
    # Nothing in this frame changes while the callee waits again, so nothing is saved.
    again = op.act(call("WAIT_AGAIN;"))
    again.targets, again.falls = (done,), False
    op.emit("").label = done


def _address(op: Op, operand: Operand) -> str:
    if not isinstance(operand, Symbol) or op.context.symbols(operand.name)[0] != "param":
        raise Unsupported("calls that pass registers")
    return op.bits(operand)
