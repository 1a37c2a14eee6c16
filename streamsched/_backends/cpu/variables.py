"""A module's globals: where each lies in their block of memory, and what it starts as."""

from __future__ import annotations

import re
import struct
from collections.abc import Iterator
from typing import Final

from ..._errors import CompileError
from ..._ptx import BITS, Module, Variable, lay_out, read_number, real

#: Between two variables, so that a check can tell an overrun from a neighbour.
_GAP: Final = 64
_ADDRESS: Final = re.compile(r"(?:(0[xX]\w+)\()?(?:generic\()?([\w$%]+)\)?(?:\+(-?\w+))?\)?")


class Variables:
    def __init__(self, module: Module) -> None:
        spaces = {
            space: [one for one in module.variables.values() if one.space == space]
            for space in ("const", "global")
        }
        self.listed = [*spaces["const"], *spaces["global"]]
        padded = [
            one._replace(size=one.size + _GAP, alignment=max(one.alignment, 16))
            for one in self.listed
        ]
        self.offsets, self.size = lay_out(padded)
        self.constant_bytes = lay_out(padded[: len(spaces["const"])])[1]
        #: What stands for each function's address. Even ones suit C++'s pointers to members.
        self.functions = {name: 16 * at for at, name in enumerate(module.functions, 1)}
        texts = (one.text for one in module.functions.values())
        moved = (
            name
            for text in texts
            for name in re.findall(r"\bmov\.\w++\s++[\w$%]++\s*+,\s*+([\w$]++)", text)
        )
        stored = (name for one in self.listed for name in module.mentions[one.name])
        #: The functions whose address is taken.
        self.pointed_to = self.functions.keys() & {*moved, *stored}

    def contents(self, base: int) -> Iterator[tuple[int, bytes]]:
        """Yield the offset and the first bytes of each variable that does not start as zeros."""
        for one in self.listed:
            if one.initialiser:
                items = re.sub(r"[{}\s]", "", one.initialiser).split(",")
                try:
                    data = b"".join(self._value(one, item, base) for item in items)
                    if len(data) > one.size:
                        raise ValueError
                except (ValueError, LookupError, OverflowError):
                    raise CompileError(f"cannot read the initial value of {one.name}") from None
                yield self.offsets[one.name], data

    def _value(self, variable: Variable, item: str, base: int) -> bytes:
        width = BITS[variable.type] // 8
        if (number := read_number(item)) is not None:
            if variable.type in ("f32", "f64"):
                return struct.pack("<f" if width == 4 else "<d", number)
        elif item[0] in "-.0123456789" and "(" not in item:
            if (literal := real(item)).type == "f64" and width == 4:
                return struct.pack("<f", *struct.unpack("<d", literal.bits.to_bytes(8, "little")))
            number = literal.bits
        elif (address := _ADDRESS.fullmatch(item)) is None:
            raise ValueError
        else:
            # In a packed struct, each byte of an address is spelt with a mask.
            mask, name, offset = (
                int(address[1] or "0", 0) or -1,
                address[2],
                int(address[3] or "0", 0),
            )
            target = self.functions.get(name) or base + self.offsets[name]
            number = (target + offset & mask) // (mask & -mask)
        return (number % (1 << 8 * width)).to_bytes(width, "little")
