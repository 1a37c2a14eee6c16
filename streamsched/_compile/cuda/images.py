"""Checking PTX, cubins and fatbins, and listing what is in them."""

from __future__ import annotations

from ..._errors import CompileError
from ..._ptx import Effects, read_module
from .. import elf
from ..hip.images import BUNDLE_MAGIC, COMPRESSED_BUNDLE_MAGIC
from ..image import Image, damaged, is_users_kernel, is_users_variable, part, unpack
from ..source import decode

FATBIN_MAGIC = b"\x50\xed\x55\xba"

MAX_PTX = 256 << 20

_FATBIN_ENTRY_HEADER = 64
_PTX = 1
_ENTRY_POINT = 0x10
# An unlinked cubin gives its variables a symbol type of NVIDIA's own.
_VARIABLE_KINDS = (1, 13)
_CONSTANTS = ".nv.constant3"
_VARIABLE_SECTIONS = (".nv.global", ".nv.global.init", _CONSTANTS)


def is_binary(data: bytes) -> bool:
    return data.startswith((elf.MAGIC, FATBIN_MAGIC, BUNDLE_MAGIC, COMPRESSED_BUNDLE_MAGIC))


def read_cuda_image(data: bytes) -> Image:
    """Return an image that is safe to show the driver, or raise `CompileError`."""
    if data.startswith(elf.MAGIC):
        return _read_cubin(data)
    if data.startswith(FATBIN_MAGIC):
        return _read_fatbin(data)
    return read_ptx(data)


def ptx_text(data: bytes) -> str:
    if len(data) > MAX_PTX:
        raise CompileError(f"the PTX is past the limit of {MAX_PTX >> 20} MiB; split it up")
    return decode(data).rstrip("\0").replace("\r\n", "\n").replace("\r", "\n")


def read_ptx(data: bytes) -> Image:
    module = read_module(text := ptx_text(data))
    functions = module.functions.values()
    kernels = tuple(one.name for one in functions if one.is_kernel and is_users_kernel(one.name))
    spaces = {
        name: one.space
        for name, one in module.variables.items()
        if one.space != "shared" and is_users_variable(name)
    }
    effects = Effects(module)
    reach = {
        name: frozenset(seen & spaces.keys())
        for name in (kernels if spaces else ())
        if (seen := effects.reach(name)) is not None
    }
    constants = frozenset(name for name, space in spaces.items() if space == "const")
    # The driver reads PTX up to a NUL.
    terminated = text.encode("ascii", errors="replace") + b"\0"
    return Image(terminated, kernels, tuple(spaces), False, constants, reach)


def _read_cubin(data: bytes) -> Image:
    file = elf.Elf(data)
    if file.machine != elf.MACHINE_CUDA:
        target = "an AMD GPU" if file.machine == elf.MACHINE_AMDGPU else "another processor"
        raise CompileError(f"the image is for {target}; CUDA loads PTX, cubins and fatbins")
    kernels = (
        symbol.name
        for symbol in file.symbols
        if symbol.other & _ENTRY_POINT and symbol.section.startswith(".text")
    )
    sections = {
        symbol.name: symbol.section
        for symbol in file.symbols
        if symbol.kind in _VARIABLE_KINDS
        and symbol.section in _VARIABLE_SECTIONS
        and is_users_variable(symbol.name)
    }
    constants = frozenset(name for name in sections if sections[name] == _CONSTANTS)
    return Image(data, tuple(filter(is_users_kernel, kernels)), tuple(sections), False, constants)


def _read_fatbin(data: bytes) -> Image:
    start, size = unpack("<6xHQ", data, 0, "the fatbin's header")
    entries = part(data, start, size, "the fatbin")
    if not entries:
        raise damaged("the fatbin is empty")
    images: list[Image] = []
    offset, opaque = 0, False
    while offset < size:
        kind, header, length, compressed = unpack("<H2xIQI", entries, offset, "a fatbin entry")
        if header < _FATBIN_ENTRY_HEADER or compressed > length:
            raise damaged("a fatbin entry has impossible sizes")
        content = part(entries, offset + header, length, "a fatbin entry")
        if content.startswith(elf.MAGIC):
            images.append(_read_cubin(content))
        elif kind == _PTX and not compressed:
            images.append(read_ptx(content))
        else:
            opaque = True
        offset += header + length
    # Only the driver knows which entry it will pick, and so which kernels there are.
    variables = {name: None for image in images for name in image.globals}
    written = {name for image in images for name in image.globals if name not in image.constants}
    return Image(data, (), tuple(variables), opaque, frozenset(variables.keys() - written))
