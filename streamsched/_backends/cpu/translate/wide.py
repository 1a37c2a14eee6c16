"""Writes a kernel that runs eight lanes at once, in loops that the host's compiler vectorises.

Each register is an array, and each block of code has a mask of the lanes that are to run it. The
blocks stand in the order of their ranks, so lanes that have parted are soon together again.
Arithmetic runs for all eight lanes. Loads and stores do if their addresses are in a row.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Container, Iterator, Sequence
from typing import Final

from .addresses import indexed, uniform
from .flow import Block, Flow, lay_out_frame
from .op import Context, Statement, bits_of
from .runs import defines, in_runs, needs

#: Past these, the time that compiling takes is seldom won back.
_MAX_STATEMENTS: Final = 800
_MAX_LOOPS: Final = 320
#: Each lap runs the lanes in `left`: those of the eight from `first` that share a place.
_KERNEL: Final = """#include "wide.h"
static void {name}(Block* B, Warp* W, u32 lanes) {{ BEGIN
char* const frames = stack + 32 * STACK;
{common}
for (s64 first = 0; first < 32; first += 8)
for (u32 waiting = lanes >> first & 255; waiting;) {{
const u64 place = {waits:d} ? W->place[first + __builtin_ctz(waiting)] : 0;
u32 mask, left = {waits:d} ? waiting & lanes_at(W, first, place) : waiting;
waiting ^= left;
{body}
}} }}"""


def widened(flow: Flow, context: Context) -> Wide | None:
    """Return nothing for a kernel that is better run a lane at a time."""
    # Calls and tables of jumps would take each lane somewhere of its own.
    parts_ways = any(one.targets and one.has_effects for one in flow.statements)
    if parts_ways or len(flow.statements) > _MAX_STATEMENTS:
        return None
    kernel = Wide(flow, context)
    return kernel if kernel.loops <= _MAX_LOOPS else None


class Wide:
    def __init__(self, flow: Flow, context: Context) -> None:
        self._types = context.types
        # These are worked out once for all lanes, at each call, and so are never saved.
        self._common = dict.fromkeys(uniform(flow.statements))
        self._scalars = same = defines(self._common)
        self._stops = {wait: stop.without(same) for wait, stop in flow.stops().items()}
        self._offsets, self.frame_bytes = lay_out_frame(self._stops.values(), self._types, 0)
        blocks = sorted(flow.blocks, key=lambda block: block.rank)
        self._numbers = numbers = {block: at for at, block in enumerate(blocks)}
        own = ([one for one in block.statements if one not in self._common] for block in blocks)
        self._runs = {
            block: list(in_runs(list(indexed(found, same))))
            for block, found in zip(blocks, own, strict=True)
        }
        # A register that only one run knows needs no array.
        self._arrays = set(self._offsets).union(
            *(needs(run) for runs in self._runs.values() for run in runs),
            *(one.uses for one in flow.statements if one.wait or one.targets),
        )
        # Lanes go back to the head of a loop once the last way there has been passed.
        ends = {numbers[one]: at for block, at in numbers.items() for one in block.after}
        self._heads: defaultdict[int, list[int]] = defaultdict(list)
        for head, end in sorted(ends.items(), reverse=True):
            self._heads[end] += [head] * (head <= end)
        # Lanes that are not running may still need what they have in a register that is set again.
        repeated = {at for head, end in ends.items() for at in range(head, end + 1)}
        settings = Counter[str](self._offsets.keys())
        for block, at in numbers.items():
            for one in block.statements:
                settings.update(dict.fromkeys(one.defines, 1 + (at in repeated)))
        crossing = set(self._offsets).union(*(needs(block.statements) for block in blocks))
        self._masked = {name for name in crossing if settings[name] > 1}
        self._head, self._body = "\n".join(self._declarations()), "\n".join(self._lines())
        self.loops = (self._head + self._body).count("EIGHT")

    def write(self, name: str) -> str:
        waits = bool(self._stops)
        return _KERNEL.format(name=name, waits=waits, common=self._head, body=self._body)

    def _declarations(self) -> Iterator[str]:
        yield from (f"{self._types[name]} {name};" for name in sorted(self._scalars))
        yield from (one.spelt() for one in self._common)
        # One that is tested as a guard or an address needs an array even so.
        tested = {name for runs in self._runs.values() for run in runs for name in _tested(run[0])}
        tested.update(block.statements[-1].guard.lstrip("!") for block in self._numbers)
        for name in sorted(self._arrays - self._scalars | self._arrays & tested):
            yield f"{self._types[name]} {name}_[8] ALIGNED_AS_VECTOR;"
            yield f"EIGHT {name}_[i] = {name};" * (name in self._scalars)

    def _lines(self) -> Iterator[str]:
        yield from (f"u32 at{number} = 0;" for number in self._numbers.values())
        yield "switch (place >> 48) {"
        for block in self._numbers:
            if stop := self._stops.get(block.statements[-1]):
                number = self._numbers[block.after[-1]]
                yield f"case {stop.number}:"
                yield from (f"EIGHT {name}_[i] = {self._cell(name)};" for name in stop.restored)
                yield f"at{number} = left; goto block{number};"
        yield "} at0 = left;"
        for block, number in self._numbers.items():
            yield f"block{number}: if ((mask = at{number})) {{ at{number} = 0;"
            for run in self._runs[block]:
                yield from self._run(run)
            yield from self._ending(block)
            yield "}"
            yield from (f"if (at{head}) goto block{head};" for head in self._heads[number])

    def _cell(self, name: str) -> str:
        return f"(({self._types[name]}*)(frames + {32 * self._offsets[name]}))[first + i]"

    def _for_lane(self, text: str, run: Sequence[Statement], masked: Container[str] = ()) -> str:
        """Wrap C in what gives it one lane's registers as plain variables."""
        given, defined = needs(run), defines(run)
        head = tail = ""
        for name in sorted((given | defined) - self._scalars):
            head += f"{self._types[name]} {name}{f' = {name}_[i]' * (name in given)};"
            if name in defined and name in self._arrays:
                tail += f"{name}_[i] = {f'!RUNS ? {name}_[i] : ' * (name in masked)}{name};"
        return f"{{ LANE {head} {text} {tail} }}"

    def _run(self, run: list[Statement]) -> Iterator[str]:
        text, guard = "\n".join(one.spelt() for one in run), run[0].guard
        if not run[0].has_effects:
            yield f"EIGHT {self._for_lane(text, run, self._masked)}"
            return
        if transfers := [one.transfer for one in run if one.transfer]:
            base, origin, scale, _, size, _ = transfers[0]
            finding = self._for_lane(f"start = {origin};", [Statement(uses=run[0].uses)])
            yield f"{{ char* start; {{ const s64 i = 0; {finding} }}"
            ready = f"(mask & {_holding(guard) if guard else 255}) == 255 && !((u64)start % {size})"
            # Lanes may also all load from one address.
            for step in [size] * (size % scale == 0) + [0] * bool(run[0].defines):
                parts = (
                    f"{{ char* p = start + {one.offset} + i * {step}; {one.text} }}"
                    for one in transfers
                )
                in_row = f"in_row_{bits_of(self._types[base])}({base}_, {step // scale})"
                yield f"if (LIKELY({ready} && {in_row}))"
                yield f"{{ EIGHT {self._for_lane(''.join(parts), run)} }} else"
        yield f"EACH_RUNNING {self._for_lane(text, run)}" + "}" * bool(transfers)

    def _ending(self, block: Block) -> Iterator[str]:
        last, after = block.statements[-1], [self._numbers[one] for one in block.after]
        if stop := self._stops.get(last):
            posts = [*last.posts, ("W->place[lane]", f"{stop.number}ull << 48")]
            for place, value in posts + [(self._cell(name), f"{name}_[i]") for name in stop.saved]:
                kept = f"__typeof__({place}) value = {value}; {place} = RUNS ? value : {place};"
                yield f"EIGHT {self._for_lane(kept, [last])}"
            yield f"W->at[{last.wait}] |= mask << first;"
        elif last.guard and last.targets:
            yield f"u32 taken = {_holding(last.guard)};"
            yield f"at{after[0]} |= mask & taken; at{after[1]} |= mask & ~taken;"
        elif after:
            yield f"at{after[0]} |= mask;"
        if stop or not after:
            yield "if (!(left &= ~mask)) continue;"


def _tested(statement: Statement) -> list[str]:
    return [statement.transfer.base, statement.guard.lstrip("!")] if statement.transfer else []


def _holding(guard: str) -> str:
    return f"({'255 ^ ' * guard.startswith('!')}true_lanes({guard.lstrip('!')}_))"
