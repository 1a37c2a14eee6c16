"""Finds what is the same for all lanes, and the addresses that are such a pointer plus an index.

Whether eight lanes' indices are in a row is far cheaper to tell than whether their addresses are.
"""

from __future__ import annotations

import dataclasses
import re
from collections import Counter
from collections.abc import Container, Iterator, Sequence
from typing import NamedTuple

from .op import Statement


class _Indexed(NamedTuple):
    #: A register, or 0.
    pointer: str
    element: str
    is_signed: bool
    scale: int

    def spelt(self) -> str:
        index = f"(s64)(s32){self.element}" if self.is_signed else f"(s64){self.element}"
        return f"(char*){self.pointer} + {index} * {self.scale}"


def uniform(statements: Sequence[Statement]) -> Iterator[Statement]:
    """Yield those whose registers only ever hold one value in a block of threads."""
    counts, found = Counter(name for one in statements for name in one.defines), set[str]()
    for one in statements:
        is_only = one.defines and all(counts[name] == 1 for name in one.defines)
        if is_only and not (one.has_effects or one.guard or one.varies) and one.uses <= found:
            found |= one.defines
            yield one


def indexed(statements: Sequence[Statement], same: Container[str]) -> Iterator[Statement]:
    """Have the accesses of one block of code work such addresses out for themselves."""
    known: dict[object, _Indexed] = {}
    for one in statements:
        if (
            one.transfer
            and "(char*)" in one.transfer.origin
            and (parts := known.get(base := one.transfer.base))
        ):
            uses = {parts.pointer, parts.element, *one.uses} - {"0"}
            # It may also be what is stored, or what a load that does not happen leaves.
            if not re.search(rf"\b{base}\b", one.transfer.text):
                one = dataclasses.replace(
                    one,
                    text=f"{{ u64 {base} = (u64)({parts.spelt()}); {one.text} }}",
                    uses=uses - {base},
                    transfer=one.transfer._replace(
                        base=parts.element, origin=parts.spelt(), scale=parts.scale
                    ),
                )
        found = None if one.guard else _recognised(one.form, known, same)
        for name in one.defines:
            known = {key: parts for key, parts in known.items() if name not in (key, *parts[:2])}
        if found and one.defines.isdisjoint(found[:2]):
            known[one.form[1]] = found
        yield one


def _recognised(
    form: Sequence[str | int], known: dict[object, _Indexed], same: Container[str]
) -> _Indexed | None:
    match form:
        case "mul.wide.s32" | "mul.wide.u32" as opcode, _, str(index), 1 | 2 | 4 | 8 | 16 as scale:
            return _Indexed("0", index, opcode.endswith("s32"), scale)
        case "mad.wide.s32" | "mad.wide.u32" as opcode, _, str(
            index
        ), 1 | 2 | 4 | 8 | 16 as scale, str(pointer) if pointer in same:
            return _Indexed(pointer, index, opcode.endswith("s32"), scale)
        case "add.s64", _, str(pointer), offset if (
            pointer in same and offset in known and known[offset].pointer == "0"
        ):
            return known[offset]._replace(pointer=pointer)
    return None
