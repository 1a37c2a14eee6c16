"""Loads, stores and atomics."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Final

from ...._ptx import Address, Operand, Register, flatten
from .op import PLAIN, THREAD, Access, Op, Transfer, Unsupported, bits_of, handles, is_float

_SPACES: Final = r"global|shared(::cta)?|local|const|param(::entry|::func)?"
_HINTS: Final = r"c[agsv]|lu|w[bt]|nc|weak|L[12]::\w+"
_SCOPES: Final = "cta", "gpu", "sys"
_ORDERS: Final = "relaxed", "acquire", "release", "acq_rel", "sc"
_FENCE: Final = "__atomic_thread_fence(__ATOMIC_ACQ_REL);"


def take_space(op: Op) -> str:
    (space,) = op.take_like(_SPACES) or ["generic"]
    return space.partition(":")[0]


def guarded(op: Op, space: str, size: int, flags: Sequence[str] = (), value: str = "0") -> str:
    """Return C that judges an access through `p`, before it is made."""
    if space == "param":
        return ""
    # A GPU may keep locals in registers, which have no alignment to miss.
    text = f"REQUIRE_ALIGNED({op.site}, {size});" * (space != "local")
    if "WRITES" in flags and space != "local":
        op.context.narrowest_store = min(op.context.narrowest_store, size)
    if op.context.checked:
        text += f"if (!IS_LOCAL({size}))" * (space in ("local", "generic"))
        text += _watch(op, flags, "p", f"{size}", value)
    return text


def describe(op: Op, flags: Sequence[str]) -> str:
    """Return an `Access` of runtime/kernel.h."""
    return " | ".join([f"SITE * {op.site}", f"RANGE * {next(op.context.accesses) % 64}", *flags])


def _watch(op: Op, flags: Sequence[str], pointer: str, size: str, value: str) -> str:
    return f"streamsched_watch(B, {THREAD}, {describe(op, flags)}, {pointer}, {size}, {value});"


def _strength(op: Op) -> list[str]:
    op.take_like(_HINTS), op.take(*_SCOPES), op.take("mmio"), op.take("v2", "v4")
    return ["VOLATILE"] if op.take("volatile") else ["ATOMIC"] if op.take(*_ORDERS) else []


def _carrier(kind: str) -> str:
    return kind if kind in ("f32", "f64") or kind[0] == "s" else f"u{bits_of(kind)}"


def _footprint(value: str) -> str:
    return f"W->footprint = W->footprint * 0x9e3779b97f4a7c15 + (u64)p + ((u64){value} << 20);"


def load(
    op: Op,
    pointer: str,
    space: str,
    kind: str,
    results: Sequence[Operand],
    strength: Sequence[str] = (),
) -> str:
    """Emit a load, and return the part that goes through `p`."""
    names, flags = {one.name for one in flatten(results)}, [*strength]
    if strength and (names & op.context.deciding or "ATOMIC" in strength):
        flags.append("LISTENS")
    if names <= op.context.selected:
        flags.append("MAY_BE_IDLE")
    guard, text = guarded(op, space, len(results) * bits_of(kind) // 8, flags), ""
    for at, result in enumerate(results):
        text += f"{kind} v{at} = (({'volatile ' * bool(strength)}{kind}*)p)[{at}];"
        text += op.assign(result, kind, f"v{at}")
    note = (
        _footprint(f"bits_{kind}(v0)" if is_float(kind) else "v0") + _FENCE if strength else PLAIN
    )
    statement = op.act(f"{{ {pointer} {guard} {text} {note} }}")
    if space not in ("param", "local", "const"):
        statement.access = Access(False, space, "VOLATILE" in strength, bool(strength))
    return text


def store(
    op: Op, pointer: str, space: str, kind: str, values: Sequence[str], strength: Sequence[str] = ()
) -> str:
    """Emit a store, and return the part that goes through `p`."""
    target = f"(({'volatile ' * bool(strength)}{kind}*)p)"
    text = "".join(f"{target}[{at}] = {value};" for at, value in enumerate(values))
    guard = guarded(
        op,
        space,
        len(values) * bits_of(kind) // 8,
        ["WRITES", *strength],
        f"(({kind}[]){{{', '.join(values)}}})",
    )
    statement = op.act(f"{{ {pointer} {guard} {_FENCE if strength else PLAIN} {text} }}")
    if space not in ("param", "local"):
        statement.access = Access(True, space, "VOLATILE" in strength)
    return text


@handles("ld", "ldu", "st")
def _transfer(op: Op) -> None:
    space, kind, strength, is_load = (
        take_space(op),
        _carrier(op.type),
        _strength(op),
        op.name != "st",
    )
    address, data = op.operands[is_load], op.each(not is_load)
    if not isinstance(address, Address) or len(data) not in (1, 2, 4):
        raise Unsupported
    pointer = op.pointer(address, space)
    if is_load:
        text = load(op, pointer, space, kind, data, strength)
    else:
        text = store(op, pointer, space, kind, [op.get(one, kind) for one in data], strength)
    statement, size = op.statements[-1], len(data) * bits_of(kind) // 8
    if not isinstance(address.base, Register):
        # A kernel's parameters never change.
        statement.has_effects = not (is_load and "(u64)P" in pointer)
    elif not (strength or space in ("local", "param") or address.offset % size):
        base = op.context.register(address.base)[0]
        origin = f"S + (s32){base}" if space == "shared" else f"(char*){base}"
        statement.transfer = Transfer(base, origin, 1, address.offset, size, text)


_UPDATES: Final = {
    "add": "old + {0}",
    "and": "old & {0}",
    "or": "old | {0}",
    "xor": "old ^ {0}",
    "min": "old < {0} ? old : {0}",
    "max": "old > {0} ? old : {0}",
    "inc": "old >= {0} ? 0 : old + 1",
    "dec": "!old || old > {0} ? {0} : old - 1",
    "exch": "{0}",
    "cas": "old == {0} ? {1} : old",
}


def update(
    op: Op,
    address: Operand,
    space: str,
    kind: str,
    new: str,
    result: Operand | None,
    seen: str = "old",
) -> None:
    """Emit an atomic, in which `new` and the result, `seen`, depend on `old`."""
    listens = isinstance(result, Register) and result.name in op.context.read
    flags = ["ATOMIC", *["WRITES"] * (new != "old"), *["LISTENS"] * listens]
    text = guarded(op, space, bits_of(kind) // 8, flags)
    text += f"{kind} old = __atomic_load_n(({kind}*)p, __ATOMIC_RELAXED);"
    if space == "shared":  # A block has one host thread.
        text += f"*({kind}*)p = {new};"
    elif new != "old":
        orders = "__ATOMIC_SEQ_CST, __ATOMIC_RELAXED"
        text += f"while (!__atomic_compare_exchange_n(({kind}*)p, &old, {new}, 1, {orders}));"
    if result is not None and listens:
        text += _footprint("old") + op.assign(result, kind if seen == "old" else "pred", seen)
    statement = op.act(f"{{ {op.pointer(address, space)} {text} }}")
    statement.access = Access(True, space, polls=listens)


@handles("atom", "red")
def _atomic(op: Op) -> None:
    op.take_like(_HINTS), op.take(*_SCOPES), op.take(*_ORDERS), op.take("noftz")
    space, how, kind = take_space(op), op.take(*_UPDATES), op.type
    result = op.operands[0] if op.name == "atom" else None
    address, *given = op.operands[result is not None :]
    one = kind.removesuffix("x2")
    if not is_float(kind):
        new = _UPDATES[how].format(*(op.get(value, kind) for value in given[: 1 + (how == "cas")]))
    elif how != "add":
        raise Unsupported
    elif kind == "f32" and space != "shared":
        new = f"bits_f32(flush_f32(flush_f32(from_f32(old)) + flush_f32({op.get(given[0], kind)})))"
    elif kind in ("f32", "f64"):
        new = f"bits_{kind}(from_{kind}(old) + {op.get(given[0], kind)})"
    else:
        sums = (
            f"odd_sum(from_{one}(old >> {16 * at}), {value})"
            for at, value in enumerate(op.lanes(given[0], kind))
        )
        new = " | ".join(f"({op.narrow(value, one)}) << {16 * at}" for at, value in enumerate(sums))
    update(op, address, space, f"{'us'[kind[0] == 's']}{bits_of(kind)}", new, result)


@handles("membar", "fence")
def _fence(op: Op) -> None:
    op.take(*_ORDERS)
    is_wide = op.take("gl", *_SCOPES) != "cta"
    op.act(
        f"__atomic_{'thread' if is_wide else 'signal'}_fence(__ATOMIC_SEQ_CST);"
        + "streamsched_fence(B);" * op.context.checked
    )


@handles("prefetch", "prefetchu", "applypriority", "discard", "pmevent")
def _hint(op: Op) -> None:
    op.take_like(".*")


@handles("createpolicy")
def _cache_policy(op: Op) -> None:
    op.take_like(".*")
    op.set("u64", "0")


@handles("cp")
def _copy(op: Op) -> None:
    """The copy is made at once, so there is never anything to wait for."""
    if not op.take("async") or op.take("commit_group", "wait_group", "wait_all"):
        return
    if op.take("mbarrier") and op.take("arrive"):
        space = take_space(op)
        if op.take("noinc"):
            update(op, op.operands[0], space, "u64", "after_arrivals(old, 1)", None)
        return
    has_policy = "L2::cache_hint" in op.take_like(f"{_HINTS}|{_SPACES}")
    target, source, size, *rest = op.operands[: -1 if has_policy else None]
    if not isinstance(size, int) or size not in (4, 8, 16):
        raise Unsupported
    length = op.get(rest[0], "u32") if rest else f"{size}"
    if rest and isinstance(rest[0], Register) and rest[0].type == "pred":
        length = f"({length} ? 0 : {size})"
    watch = _watch(op, (), "from", "n", "0") * op.context.checked
    fetch = f"if (n == {size}) __builtin_memcpy(v, from, {size}); else while (n--) v[n] = from[n];"
    judge = guarded(op, "shared", size, ["WRITES"], "v")
    op.act(
        f"{{ char* from; {{ {op.pointer(source, 'global')} from = p; }}"
        f"u32 n = clamp({length}, 0, {size}); char v[{size}] = {{0}}; if (n) {{ {watch} {fetch} }}"
        f"{op.pointer(target, 'shared')} {judge} __builtin_memcpy(p, v, {size}); }}"
    ).access = Access(False, "global")


@handles("mbarrier")
def _barrier_in_memory(op: Op) -> None:
    op.take(*_SCOPES), op.take(*_ORDERS), op.take("noComplete")
    verb = op.take("init", "inval", "arrive", "arrive_drop", "test_wait", "pending_count")
    space = take_space(op)
    if verb == "init":
        store(
            op,
            op.pointer(op.operands[0], space),
            space,
            "u64",
            [f"barrier_of({op.get(op.operands[1], 'u32')})"],
        )
    elif verb == "pending_count":
        op.set("u32", *op.values("u64"))
    elif verb == "test_wait":
        result, address, token = op.operands
        phase = f"{op.bits(token)} {'& 1' if op.take('parity') else '>> 63'}"
        update(op, address, space, "u64", "old", result, f"old >> 63 != ({phase})")
    elif verb != "inval":
        result, address, *given = op.operands
        count = op.get(given[0], "u32") if given else "1"
        dropped = f" - ((u64){count} << 32)" * {"arrive": 0, "arrive_drop": 1}[verb]
        update(op, address, space, "u64", f"after_arrivals(old{dropped}, {count})", result)
