"""Cuts a function at its waits: where lanes stop, in what order, and what they keep meanwhile."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Final, NamedTuple

from ...._errors import CompileError
from ...._ptx import closure
from .op import PLAIN, Statement, bits_of
from .runs import defines, needs

_MAX_WAITS: Final = 0xFFFF


@dataclass(eq=False)
class Block:
    """Statements of which only the last may jump or wait."""

    statements: list[Statement]
    after: list[Block] = field(default_factory=list)
    #: Sorts the blocks so that each loop is in one piece, and each follows all that lead to it.
    rank: tuple[float, ...] = ()


class Stop(NamedTuple):
    """A wait. Lanes at a lower number go first."""

    number: int
    saved: list[str]
    restored: list[str]

    def without(self, names: Container[str]) -> Stop:
        saved, restored = ([one for one in kept if one not in names] for kept in self[1:])
        return Stop(self.number, saved, restored)


def in_lockstep(statements: Iterable[Statement]) -> Iterator[Statement]:
    """Have a warp's lanes meet around each volatile access, except between two loads."""
    last = None
    for statement in statements:
        access = statement.access
        ends_run = statement.label or statement.targets or not statement.falls
        if last is None:
            meets = access is not None and access.volatile
        else:
            meets = bool(ends_run) or (access is not None and (access.writes or last.writes))
        if meets:
            yield Statement(wait="AT_STEP")
            last = None
        if statement.wait:
            last = None
        elif access is not None and access.volatile:
            last = access
        yield statement


def in_program_order(statements: Iterable[Statement]) -> Iterator[Statement]:
    """Have a block's threads end their global loads before any stores, and the other way round.

    Triton lets every thread load a value that one of them then overwrites.
    """
    writes: bool | None = None
    is_first = True
    for statement in statements:
        if statement.label:
            writes, is_first = None, False
        elif (access := statement.access) is not None and access.space != "shared":
            if access.writes != writes and not is_first:
                yield Statement(wait="YIELDED")
            writes, is_first = access.writes, False
        yield statement


class Flow:
    def __init__(
        self, statements: Sequence[Statement], keeps_step: Callable[[Statement], bool]
    ) -> None:
        """A loop with a statement that `keeps_step` gets a wait at the end of each lap."""
        self.blocks = _reachable(_split(statements))
        loops = _rank(self.blocks)
        #: Whether it has a loop that may be waiting for another thread.
        self.has_laps = False
        for number, (head, members) in enumerate(loops.items()):
            if any(keeps_step(one) for block in members for one in block.statements):
                self._add_lap(head, members, f"lap{number}")
        self.statements = [one for block in self.blocks for one in block.statements]

    def _add_lap(self, head: Block, members: set[Block], label: str) -> None:
        self.has_laps = True
        name = head.statements[0].label
        back = Block(
            [Statement("goto @;", targets=(name,), falls=False)],
            [head],
            (*head.rank[:-1], math.inf, 0),
        )
        lap = Block([Statement(label=label, wait="AT_LAP")], [back], (*head.rank[:-1], math.inf))
        for block in sorted(members, key=lambda block: block.rank):
            for one in block.statements:
                if one.access is not None:
                    one.text, one.transfer = (
                        one.text.replace(PLAIN, "W->footprint += (u64)p;"),
                        None,
                    )
            if head in block.after:
                last = block.statements[-1]
                falls_in = last.falls and block.after[-1] is head
                last.targets = tuple(label if one == name else one for one in last.targets)
                block.after = [lap if one is head else one for one in block.after]
                if falls_in:
                    jump = Block(
                        [Statement("goto @;", targets=(label,), falls=False)],
                        [lap],
                        (*block.rank, 0),
                    )
                    block.after[-1] = jump
                    self.blocks.insert(self.blocks.index(block) + 1, jump)
        self.blocks += lap, back

    def parts(self, size: int) -> list[list[Block]]:
        """Group the blocks so that only waits lead from one group to another."""
        links: defaultdict[Block, list[Block]] = defaultdict(list)
        for block in self.blocks:
            for one in () if block.statements[-1].wait else block.after:
                links[block].append(one)
                links[one].append(block)
        numbers: dict[Block, int] = {}
        parts: list[list[Block]] = []
        room = 0
        for block in self.blocks:
            if block not in numbers:
                if room <= 0:
                    parts.append([])
                    room = size
                joined = closure([block], links)
                numbers |= dict.fromkeys(joined, len(parts) - 1)
                room -= sum(len(one.statements) for one in joined)
            parts[numbers[block]].append(block)
        return parts

    def stops(self) -> dict[Statement, Stop]:
        waits = {block: one for block in self.blocks for one in block.statements if one.wait}
        if not waits:
            return {}
        if len(waits) > _MAX_WAITS:
            raise CompileError(f"a function waits in more than {_MAX_WAITS:,} places")
        blocks, before = self.blocks, _predecessors(self.blocks)
        reads, sets, names = _summaries(blocks)

        def ahead(values: dict[Block, int], block: Block) -> int:
            return _union(values[one] for one in block.after)

        live = _solve(
            blocks[::-1], lambda b: before[b], lambda v, b: reads[b] | ahead(v, b) & ~sets[b]
        )
        # A register is saved only if it may have changed, and restored only if it is needed soon.
        changed = _solve(
            blocks, lambda b: b.after,
            lambda v, b: sets[b] | _union(v[one] for one in before[b] if one not in waits),
        )  # fmt: skip
        saved = {block: changed[block] & ahead(live, block) for block in waits}
        soon = _solve(
            blocks[::-1], lambda b: before[b],
            lambda v, b: reads[b] | (saved[b] if b in waits else ahead(v, b)) & ~sets[b],
        )  # fmt: skip

        def spelt(bits: int) -> list[str]:
            return [names[at] for at, bit in enumerate(f"{bits:b}"[::-1]) if bit == "1"]

        ordered = sorted(waits, key=lambda block: block.rank)
        return {
            waits[block]: Stop(number, spelt(saved[block]), spelt(ahead(soon, block)))
            for number, block in enumerate(ordered, 1)
        }


def lay_out_frame(
    stops: Iterable[Stop], types: dict[str, str], start: int
) -> tuple[dict[str, int], int]:
    """Return the offset of each register that is kept across a wait, and the frame's size."""
    offsets, kept = {}, {name for stop in stops for name in (*stop.saved, *stop.restored)}
    for name in sorted(kept, key=lambda name: (-bits_of(types[name]), name)):
        offsets[name], start = start, start + bits_of(types[name]) // 8
    return offsets, start + -start % 16


def _split(statements: Sequence[Statement]) -> list[Block]:
    blocks = [Block([Statement()])]
    for statement in statements:
        last = blocks[-1].statements[-1]
        if statement.label or last.targets or last.wait or not last.falls:
            blocks.append(Block([]))
        blocks[-1].statements.append(statement)
    labelled = {block.statements[0].label: block for block in blocks}
    for at, block in enumerate(blocks):
        last = block.statements[-1]
        block.after = [labelled[one] for one in last.targets] + blocks[at + 1 : at + 1 + last.falls]
    return blocks


def _reachable(blocks: list[Block]) -> list[Block]:
    found = closure(blocks[:1], {block: block.after for block in blocks})
    return [block for block in blocks if block in found]


def _predecessors(blocks: Iterable[Block]) -> defaultdict[Block, list[Block]]:
    before = defaultdict(list)
    for block in blocks:
        for one in block.after:
            before[one].append(block)
    return before


def _rank(blocks: list[Block]) -> dict[Block, set[Block]]:
    """Rank the blocks, and return the members of each loop by its head."""
    finished: list[Block] = []
    seen, path = {blocks[0]}, [(blocks[0], iter(blocks[0].after))]
    while path:
        if (block := next((one for one in path[-1][1] if one not in seen), None)) is None:
            finished.append(path.pop()[0])
        else:
            seen.add(block)
            path.append((block, iter(block.after)))
    order = {block: at for at, block in enumerate(reversed(finished))}
    before, loops = _predecessors(blocks), {}
    for head, at in order.items():
        pending = [one for one in before[head] if order[one] >= at]
        members = {head} if pending else set()
        while pending:
            if (block := pending.pop()) not in members and order[block] > at:
                members.add(block)
                pending += before[block]
        if members:
            loops[head] = members
        for block in members:
            block.rank += (at,)
        head.rank += (at,)
    return loops


def _summaries(blocks: list[Block]) -> tuple[dict[Block, int], dict[Block, int], list[str]]:
    """Return the registers that each block needs and sets, as bits, and the bits' names."""
    needed = {block: needs(block.statements) for block in blocks}
    defined = {block: defines(block.statements) for block in blocks}
    names = sorted(set().union(*needed.values()))
    places = {name: at for at, name in enumerate(names)}
    reads, sets = (
        {
            block: _union(1 << places[one] for one in table[block] if one in places)
            for block in blocks
        }
        for table in (needed, defined)
    )
    return reads, sets, names


def _union(sets: Iterable[int]) -> int:
    total = 0
    for bits in sets:
        total |= bits
    return total


def _solve(
    blocks: list[Block],
    affected: Callable[[Block], list[Block]],
    rule: Callable[[dict[Block, int], Block], int],
) -> dict[Block, int]:
    """Return the least values that obey a rule."""
    values, stale = dict.fromkeys(blocks, 0), set(blocks)
    while stale:
        for block in blocks:
            if block in stale:
                stale.remove(block)
                if (value := rule(values, block)) != values[block]:
                    values[block] = value
                    stale.update(affected(block))
    return values
