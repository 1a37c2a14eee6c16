"""Reads what a driver reads from PTX, a cubin or an AMD code object: kernels and their layout."""

from __future__ import annotations

import os
import re
import struct
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

INVALID_IMAGE, NO_BINARY_FOR_GPU, INVALID_PTX, UNSUPPORTED_PTX_VERSION = 200, 209, 218, 222
ELF = b"\x7fELF"
_MACHINES = {190: "cubin", 224: "amd"}
_NOBITS, _NOTE, _SYMBOL_TABLES = 8, 7, (2, 11)
_FUNCTION, _ENTRY, _VARIABLES = 2, 0x10, (1, 13)


class BadImage(Exception):
    def __init__(self, status: int, reason: str = "") -> None:
        super().__init__(reason)
        self.status = status


@dataclass
class Kernel:
    symbol: str
    #: Offset and size.
    parameters: list[tuple[int, int]]
    registers: int = 32
    static_shared: int = 0
    max_threads: int = 1024
    stack: int = 0
    cluster: tuple[int, ...] = (0, 0, 0)


@dataclass
class Image:
    kind: str
    #: 86 for sm_86, 0x90a for gfx90a.
    arch: int
    kernels: list[Kernel] = field(default_factory=list)
    #: Symbols and sizes.
    globals: dict[str, int] = field(default_factory=dict)
    ptx_version: tuple[int, int] = (0, 0)


def image_at(address: int) -> bytes:
    """Copy an image of unknown length. A damaged one may point anywhere, so nothing is trusted."""
    memory = os.open("/proc/self/mem", os.O_RDONLY)
    try:
        data = os.pread(memory, 64, address)
        if data.startswith(ELF):
            size = _elf_size(data)
            return os.pread(memory, size if size < 1 << 28 else 64, address)
        while b"\0" not in data:
            data += os.pread(memory, 4096, address + len(data))
        return data.partition(b"\0")[0]
    except (OSError, struct.error) as error:
        raise BadImage(INVALID_IMAGE) from error
    finally:
        os.close(memory)


def _elf_size(header: bytes) -> int:
    programs, sections, _, _, *sizes = struct.unpack_from("<QQIHHHHH", header, 32)
    return int(max(programs + sizes[0] * sizes[1], sections + sizes[2] * sizes[3]))


def trim(data: bytes) -> bytes:
    """Return the bytes that `image_at` would find."""
    if data.startswith(ELF) and len(data) >= 64:
        return data[: _elf_size(data)]
    return data if data.startswith(b"BC") else data.partition(b"\0")[0]


def parse(data: bytes) -> Image:
    try:
        return _parse_elf(data) if data.startswith(ELF) else _parse_ptx(data.decode())
    except (struct.error, LookupError, ValueError, StopIteration) as error:
        raise BadImage(INVALID_IMAGE) from error


def _parse_ptx(text: str) -> Image:
    text = re.sub(r"//.*", "", text)
    head = re.match(r"\s*\.version\s+(\d+)\.(\d+)\s+\.target\s+sm_(\d+)", text)
    if not head or text.count("{") != text.count("}"):
        raise BadImage(INVALID_PTX if ".version" in text else INVALID_IMAGE)
    image = Image("ptx", int(head[3]), ptx_version=(int(head[1]), int(head[2])))
    for match in re.finditer(r"\.entry\s+([\w$]+)\s*\(([^)]*)\)([^{]*)(.*?)^}", text, re.S | re.M):
        kernel, end = Kernel(match[1], []), 0
        for declaration in filter(str.strip, match[2].split(",")):
            size, alignment = _ptx_size(declaration)
            offset = -(-end // alignment) * alignment
            kernel.parameters.append((offset, size))
            end = offset + size
        shared = re.findall(r"^\s*\.shared\s[^;]*", match[4], re.M)
        kernel.static_shared = sum(_ptx_size(declaration)[0] for declaration in shared)
        if bound := re.search(r"\.maxntid\s+(\d+)", match[3]):
            kernel.max_threads = int(bound[1])
        image.kernels.append(kernel)
    for match in re.finditer(
        r"^[.a-z ]*\.(?:global|const) [^;=]*?([\w$]+)(\[\d+\])?(?= *[;=])", text, re.M
    ):
        image.globals[match[1]] = _ptx_size(match[0])[0]
    return image


def _ptx_size(declaration: str) -> tuple[int, int]:
    width = int(next(re.finditer(r"\.[usbf](\d+)", declaration))[1]) // 8
    if array := re.search(r"\.align\s+(\d+).*\[(\d+)\]", declaration):
        return width * int(array[2]), int(array[1])
    return width, width


class _Section(NamedTuple):
    type: int
    data: bytes
    size: int
    link: int


def _string(table: bytes, offset: int) -> str:
    return table[offset : table.index(b"\0", offset)].decode()


def _parse_elf(data: bytes) -> Image:
    machine, _, _, _, table, flags, *_, count, names = struct.unpack_from("<HIQQQI6H", data, 18)
    headers = [struct.unpack_from("<IIQQQQI", data, table + 64 * i) for i in range(count)]
    listed = [
        _Section(kind, b"" if kind == _NOBITS else data[offset : offset + size], size, link)
        for _, kind, _, _, offset, size, link in headers
    ]
    sections = {_string(listed[names].data, h[0]): s for h, s in zip(headers, listed, strict=True)}
    if _MACHINES[machine] == "amd":
        image = _parse_amd(next(section.data for section in listed if section.type == _NOTE))
    else:
        image = Image("cubin", (flags >> 8 if data[8] >= 8 else flags) & 0xFF)
    symbols = next(section for section in listed if section.type in _SYMBOL_TABLES)
    registers, stacks = (
        dict(struct.unpack("<II", value) for value in _attributes(sections.get(".nv.info"), key))
        for key in (0x2F, 0x11)
    )
    for index, entry in enumerate(struct.iter_unpack("<IBBHQQ", symbols.data)):
        name, (info, other, section) = _string(listed[symbols.link].data, entry[0]), entry[1:4]
        if info & 0xF in _VARIABLES and section:
            image.globals[name] = entry[5]
        elif image.kind == "cubin" and info & 0xF == _FUNCTION and other & _ENTRY and section:
            image.kernels.append(_cubin_kernel(name, sections, registers.get(index, 32)))
            image.kernels[-1].stack = stacks.get(index, 0)
    return image


def _attributes(section: _Section | None, wanted: int) -> Iterator[bytes]:
    at = 0
    while section and at < len(section.data):
        form, attribute, size = struct.unpack_from("<BBH", section.data, at)
        size = size if form == 4 else 0
        if attribute == wanted:
            yield section.data[at + 4 : at + 4 + size]
        at += 4 + size


def _cubin_kernel(symbol: str, sections: dict[str, _Section], registers: int) -> Kernel:
    info, shared = sections[f".nv.info.{symbol}"], sections.get(f".nv.shared.{symbol}")
    layout = sorted(struct.unpack("<4xHHI", value) for value in _attributes(info, 0x17))
    # 65,536 registers, granted in eights to each thread and to four warps at a time.
    max_threads = min(1024, 65536 // (-(-registers // 8) * 8) // 128 * 128)
    for value in _attributes(info, 0x05):
        x, y, z = struct.unpack("<III", value)
        max_threads = min(max_threads, x * y * z)
    parameters = [(offset, bits >> 18) for _, offset, bits in layout]
    kernel = Kernel(symbol, parameters, registers, shared.size if shared else 0, max_threads)
    for value in _attributes(info, 0x3D):
        kernel.cluster = struct.unpack("<III", value)
    return kernel


def _parse_amd(note: bytes) -> Image:
    import msgpack

    name_size, size = struct.unpack_from("<II", note)
    start = 12 + -(-name_size // 4) * 4
    metadata = msgpack.unpackb(note[start : start + size])
    image = Image("amd", int(next(re.finditer(r"gfx(\w+)", metadata["amdhsa.target"]))[1], 16))
    for entry in metadata["amdhsa.kernels"]:
        arguments = [a for a in entry.get(".args", ()) if not a[".value_kind"].startswith("hidden")]
        parameters = [(argument[".offset"], argument[".size"]) for argument in arguments]
        sizes = (".vgpr_count", ".group_segment_fixed_size", ".max_flat_workgroup_size")
        image.kernels.append(Kernel(entry[".name"], parameters, *(entry[key] for key in sizes)))
    return image


def check_target(image: Image, vendor: str, arch: int, driver_version: int) -> None:
    """Refuse an image that this device or this driver could not run."""
    if (image.kind == "amd") != (vendor == "hip"):
        raise BadImage(INVALID_IMAGE)
    if image.kind == "amd":
        fits = image.arch == arch
    elif image.kind == "cubin":
        fits = image.arch // 10 == arch // 10 and image.arch <= arch
    else:
        # CUDA 13.x reads PTX 9.x.
        if image.ptx_version > (driver_version // 1000 - 4, driver_version % 1000 // 10):
            raise BadImage(UNSUPPORTED_PTX_VERSION)
        fits = image.arch <= arch
    if not fits:
        raise BadImage(NO_BINARY_FOR_GPU)
