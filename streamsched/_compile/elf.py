"""Just enough ELF to check a cubin or an AMD code object, and to list what is in it."""

from __future__ import annotations

import struct
from collections.abc import Iterator
from typing import NamedTuple

from .image import damaged, part, unpack

MAGIC = b"\x7fELF"
MACHINE_CUDA = 190
MACHINE_AMDGPU = 224

_SECTION = "<IIQQQQIIQQ"
_SEGMENT = "<IIQQQQQQ"
_SYMBOL = "<IBBHQQ"
_NOTE, _NO_BITS = 7, 8
_SYMBOL_TABLES = (2, 11)
#: The entry of each kind of relocation section; its third field is a symbol's index.
_RELOCATIONS = {4: "<QIIq", 9: "<QII"}
#: The sections in which an unlinked cubin only reserves space.
_RESERVED = (".nv.shared", ".nv.local", ".nv.global", ".nv_debug.shared", ".nv.merc.nv.shared")
_FIRST_SPECIAL_SECTION = 0xFF00


class Section(NamedTuple):
    name: str
    kind: int
    link: int
    data: bytes


class Symbol(NamedTuple):
    name: str
    kind: int
    other: int
    size: int
    #: The name of the section that defines it; empty if none does.
    section: str


class Elf:
    """A 64-bit little-endian ELF file. Reading one that points outside itself raises."""

    def __init__(self, data: bytes) -> None:
        header = unpack("<6s12xH12xQQ6xHHHHH", data, 0, "the ELF header")
        identity, self.machine, segments_at, sections_at = header[:4]
        segment_size, segment_count, section_size, section_count, names = header[4:]
        if identity != MAGIC + b"\2\1":
            raise damaged("it is not a 64-bit little-endian ELF file")
        for row in _table(data, _SEGMENT, segments_at, segment_size, segment_count, "segment"):
            part(data, row[2], row[5], "a segment")
        rows = _table(data, _SECTION, sections_at, section_size, section_count, "section")
        if names >= len(rows):
            raise damaged("its sections have no names")
        strings = part(data, rows[names][4], rows[names][5], "the section names")
        self.sections = []
        for name_at, kind, _, _, offset, size, link, *_ in rows:
            name = _string(strings, name_at)
            if link >= len(rows):
                raise damaged(f"section {name} refers to a section that does not exist")
            empty = kind == _NO_BITS or (name.startswith(_RESERVED) and ".init" not in name)
            content = b"" if empty else part(data, offset, size, f"section {name}")
            self.sections.append(Section(name, kind, link, content))
        self.symbols = list(dict.fromkeys(self._symbols()))
        self._check_relocations()

    def _symbols(self) -> Iterator[Symbol]:
        for table in self.sections:
            if table.kind not in _SYMBOL_TABLES:
                continue
            for name_at, info, other, index, _, size in _entries(_SYMBOL, table):
                if len(self.sections) <= index < _FIRST_SPECIAL_SECTION:
                    raise damaged("a symbol lies in a section that does not exist")
                home = self.sections[index].name if index < len(self.sections) else ""
                name = _string(self.sections[table.link].data, name_at)
                yield Symbol(name, info & 0xF, other, size, home)

    def _check_relocations(self) -> None:
        for section in self.sections:
            if section.kind in _RELOCATIONS:
                count = len(self.sections[section.link].data) // struct.calcsize(_SYMBOL)
                entries = _entries(_RELOCATIONS[section.kind], section)
                if any(entry[2] >= max(count, 1) for entry in entries):
                    raise damaged(f"section {section.name} names a symbol that does not exist")

    def notes(self) -> Iterator[tuple[bytes, int, bytes]]:
        """Yield each note's owner, type and content."""
        for section in self.sections:
            offset = 0
            while section.kind == _NOTE and offset < len(section.data):
                owner_size, size, kind = unpack("<III", section.data, offset, "a note")
                owner = part(section.data, offset + 12, owner_size, "a note").rstrip(b"\0")
                offset += 12 + owner_size + -owner_size % 4
                yield owner, kind, part(section.data, offset, size, "a note")
                offset += size + -size % 4


def _table(
    data: bytes, layout: str, offset: int, size: int, count: int, what: str
) -> list[tuple[int, ...]]:
    if count and size != struct.calcsize(layout):
        raise damaged(f"its {what} headers have the wrong size")
    return list(struct.iter_unpack(layout, part(data, offset, size * count, f"the {what} table")))


def _entries(layout: str, section: Section) -> Iterator[tuple[int, ...]]:
    if len(section.data) % struct.calcsize(layout):
        raise damaged(f"section {section.name} ends within an entry")
    return struct.iter_unpack(layout, section.data)


def _string(strings: bytes, offset: int) -> str:
    end = strings.find(b"\0", offset)
    if end < 0:
        raise damaged("a name lies outside its string table")
    return strings[offset:end].decode(errors="replace")
