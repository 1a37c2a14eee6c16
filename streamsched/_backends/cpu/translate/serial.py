"""Writes a function that runs one thread at a time. Any function can be written so."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Final

from .flow import Block, Flow, lay_out_frame
from .op import Context

_KERNEL: Final = """static void {name}(Block* B, Warp* W, u32 lanes) {{ BEGIN
for (; lanes; lanes &= lanes - 1) {{
const u32 lane = __builtin_ctz(lanes);
char *const F = stack + lane * STACK, *const L = F + FRAMES;
{body}
}} }}"""
#: A compiler's time grows faster than a function's length, so a kernel is cut about this often.
_PART: Final = 1000
_SWITCH: Final = """static void {name}(Block* B, Warp* W, u32 lanes) {{
static void (*const parts[])(Block*, Warp*, u32) = {{{parts}}};
static const u16 part_at[] = {{{table}}};
for (; lanes; lanes &= lanes - 1)
parts[part_at[W->place[__builtin_ctz(lanes)] >> 48]](B, W, lanes & -lanes);
}}"""
_CALLED: Final = """static int {name} PARAMETERS {{ BEGIN REQUIRE_STACK;
{body}
}}"""


class Serial:
    def __init__(self, flow: Flow, context: Context) -> None:
        self._flow, self._context, self._stops = flow, context, flow.stops()
        #: The stop that each block follows. Other ways into it pass over what that restores.
        self._resumed = {
            block.after[0]: self._stops[block.statements[-1]]
            for block in flow.blocks
            if block.statements[-1].wait
        }
        # A kernel finds where it was in the warp, and any other function at the head of its frame.
        head = 0 if context.is_kernel else 16
        self._offsets, self.frame_bytes = lay_out_frame(self._stops.values(), context.types, head)

    def write(self, name: str) -> str:
        if not self._context.is_kernel:
            return _CALLED.format(name=name, body="\n".join(self._lines(self._flow.blocks)))
        parts = self._flow.parts(_PART)
        names = [f"{name}_part{at}" for at in range(len(parts))] if parts[1:] else [name]
        texts, table = [], ["0"]
        for at, blocks in enumerate(parts):
            texts.append(_KERNEL.format(name=names[at], body="\n".join(self._lines(blocks))))
            table += (
                f"[{self._resumed[one].number}] = {at}" for one in blocks if one in self._resumed
            )
        if parts[1:]:
            texts.append(_SWITCH.format(name=name, parts=", ".join(names), table=", ".join(table)))
        return "\n".join(texts)

    def _lines(self, blocks: Sequence[Block]) -> Iterator[str]:
        entries = [self._resumed[block] for block in blocks if block in self._resumed]
        statements = [one for block in blocks for one in block.statements]
        stops = [*entries, *(self._stops[one] for one in statements if one.wait)]
        names = set[str]().union(
            *(one.uses | one.defines for one in statements),
            *(one.saved + one.restored for one in stops),
        )
        yield from (f"{self._context.types[name]} {name} = 0;" for name in sorted(names))
        if entries:
            yield f"switch ({'W->place[lane] >> 48' if self._context.is_kernel else '*(u32*)F'}) {{"
            yield from (f"case {one.number}: goto resume{one.number};" for one in entries)
            yield "}"
        leave = ""
        for block in blocks:
            if stop := self._resumed.get(block):
                yield f"resume{stop.number}:;"
                yield from (f"{name} = {self._cell(name)};" for name in stop.restored)
                leave = self._leave("CALLEE", stop.number)
            yield from (one.spelt().replace("WAIT_AGAIN;", leave) for one in block.statements)
            if stop := self._stops.get(last := block.statements[-1]):
                yield from (f"{place} = {value};" for place, value in last.posts)
                yield from (f"{self._cell(name)} = {name};" for name in stop.saved)
                yield self._leave(last.wait, stop.number)

    def _cell(self, name: str) -> str:
        return f"*({self._context.types[name]}*)(F + {self._offsets[name]})"

    def _leave(self, state: str, number: int) -> str:
        text = "" if self._context.is_kernel else f"*(u32*)F = {number};"
        if state == "CALLEE":
            text += f"W->place[lane] = W->place[lane] >> 16 | {number}ull << 48;"
        else:
            text += f"W->place[lane] = {number}ull << 48; W->at[{state}] |= 1u << lane;"
        return text + self._context.suspend
