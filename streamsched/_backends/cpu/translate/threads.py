"""What a thread knows of its place, and how it waits for others."""

from __future__ import annotations

from typing import Final

from .op import Op, handles, slot

RESERVED_SHARED: Final = 1024
CLOCKS: Final = {
    "%clock": 0,
    "%clock_hi": 32,
    "%clock64": 0,
    "%globaltimer": 0,
    "%globaltimer_lo": 0,
    "%globaltimer_hi": 32,
}
SPECIAL: Final = {
    **{f"%tid.{axis}": f"W->tid[{at}][lane]" for at, axis in enumerate("xyz")},
    **{
        f"%{name}.{axis}": f"B->{member}[{at}]"
        for name, member in (("ntid", "size"), ("ctaid", "index"), ("nctaid", "grid"))
        for at, axis in enumerate("xyz")
    },
    "%laneid": "lane", "%warpid": "W->first_thread / 32", "%nwarpid": "32", "WARP_SZ": "32",
    "%lanemask_eq": "(1u << lane)", "%lanemask_lt": "((1u << lane) - 1)",
    "%lanemask_le": "((2u << lane) - 1)", "%lanemask_ge": "(~0u << lane)",
    "%lanemask_gt": "(~1u << lane)", "%smid": "0", "%nsmid": "1", "%gridid": "0",
    "%envreg1": "((u64)B->workspace >> 32)", "%envreg2": "(u32)(u64)B->workspace",
    "%dynamic_smem_size": "B->dynamic_shared",
    "%total_smem_size": f"(STATIC_SHARED - {RESERVED_SHARED} + B->dynamic_shared)",
    "%reserved_smem_offset_begin": "0", "%reserved_smem_offset_0": "0",
    "%reserved_smem_offset_1": "0", "%reserved_smem_offset_end": f"{RESERVED_SHARED}",
    "%reserved_smem_offset_cap": f"{RESERVED_SHARED}",
}  # fmt: skip
_REDUCTIONS: Final = "add", "min", "max", "and", "or", "xor"


def read_clock(op: Op, name: str) -> None:
    """All count nanoseconds. Reading one lets the other threads run, since it is often polled."""
    op.wait("ASLEEP", "B->clock + 1000")
    op.set(op.type, f"((u64){slot(1)} << 32 | {slot(0)}) >> {CLOCKS[name]}")


@handles("nanosleep")
def _sleep(op: Op) -> None:
    # Time must pass, or a thread that polls would starve one that sleeps.
    (time,) = op.values("u32", start=0)
    op.wait("ASLEEP", f"B->clock + ({time} ? {time} : 1)")


@handles("bar", "barrier")
def _barrier(op: Op) -> None:
    op.take("cta")
    if op.take("warp") and op.take("sync"):
        return op.wait("AT_EXCHANGE", "SYNC", *op.values("u32", start=0))
    verb, given = op.take("sync", "arrive", "red"), list(op.operands)
    flags = {"sync": "0", "arrive": "ARRIVES", "red": "COUNTS_VOTES"}[verb]
    flags += " | ALIGNED" * bool(op.take("aligned") or op.name == "bar")
    votes = [op.get(given.pop(), "pred")] if verb == "red" else []
    number, *count = (op.get(one, "u32") for one in given[len(votes) :])
    what = " | ".join([flags, f"({number} & 15) << 8", *(f"(u64){one} << 16" for one in count)])
    op.wait("AT_BARRIER", what, f"{op.site}" * op.context.checked, votes)
    if votes:
        results = {"popc": slot(0), "and": f"{slot(0)} == {slot(1)}", "or": f"{slot(0)} != 0"}
        op.set(op.type, results[op.take(*results)])
    return None


@handles("shfl")
def _shuffle(op: Op) -> None:
    value, by, shape, mask = op.values("u32", "u32", "u32", "u32")
    op.take("sync")
    how = op.take("up", "down", "bfly", "idx")
    # `shape` has the bits that number a segment of the warp, above the lane that ends one.
    by, segment = f"({by} & 31)", f"({shape} >> 8 & 31)"
    sources = {
        "up": f"lane - {by}",
        "down": f"lane + {by}",
        "bfly": f"lane ^ {by}",
        "idx": f"lane & {segment} | {by} & ~{segment}",
    }
    end = f"(s32)(lane & {segment} | {shape} & 31 & ~{segment})"
    is_valid = f"(s32)({sources[how]}) {'>=' if how == 'up' else '<='} {end}"
    result, *validity = op.each(0)
    is_asked = any(getattr(one, "name", "") in op.context.read for one in validity)
    op.wait(
        "AT_EXCHANGE",
        "SHUFFLE",
        mask,
        [value, f"{is_valid} ? {sources[how]} : lane", is_valid * is_asked],
    )
    op.emit(
        op.assign(result, "u32", slot(0))
        + (op.assign(validity[0], "pred", slot(2)) if is_asked else "")
    )


@handles("vote")
def _vote(op: Op) -> None:
    vote, mask = op.values("pred", "u32")
    op.take("sync")
    op.wait("AT_EXCHANGE", "BALLOT", mask, [vote])
    none, every = f"({slot(0)} == 0)", f"({slot(0)} == {slot(1)})"
    results = {"ballot": slot(0), "any": f"!{none}", "all": every, "uni": f"{none} | {every}"}
    op.set(op.type, results[op.take(*results)])


@handles("match")
def _match(op: Op) -> None:
    value, mask = op.values(op.type, "u32")
    op.take("sync")
    op.wait("AT_EXCHANGE", "MATCH", mask, [value, f"(u64){value} >> 32"])
    every = f"({slot(0)} == {slot(1)})"
    lanes = {"any": slot(0), "all": f"{every} * {slot(0)}"}[op.take("any", "all")]
    op.emit("".join(map(op.assign, op.each(0), ("u32", "pred"), (lanes, every))))


@handles("redux")
def _reduce(op: Op) -> None:
    value, mask = op.values("u32", "u32")
    op.take("sync")
    how = op.take(*_REDUCTIONS)
    # With the top bit flipped, signed numbers are in the order of unsigned ones.
    flip = {"s32": 1 << 31 if how in ("min", "max") else 0, "u32": 0, "b32": 0}[op.type]
    op.wait("AT_EXCHANGE", f"REDUCE_ADD + {_REDUCTIONS.index(how)}", mask, [f"{value} ^ {flip}u"])
    op.set("u32", f"{slot(0)} ^ {flip}u")


@handles("activemask")
def _active_lanes(op: Op) -> None:
    op.emit("").wait = "AT_STEP"
    op.set("u32", slot(0))
