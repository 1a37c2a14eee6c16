"""Checking PTX, cubins and fatbins, and listing what is in them."""

from __future__ import annotations

import re
from collections.abc import Iterable

from ..._errors import CompileError
from ..gpu import elf
from ..gpu.image import Image, damaged, is_users_kernel, is_users_variable, part, unpack
from ..source import decode

FATBIN_MAGIC = b"\x50\xed\x55\xba"

_FATBIN_ENTRY_HEADER = 64
_ENTRY_POINT = 0x10
# An unlinked cubin gives its variables a symbol type of NVIDIA's own.
_VARIABLE_KINDS = (1, 13)
_VARIABLE_SECTIONS = (".nv.global", ".nv.global.init", ".nv.constant3")

_PTX_NOISE = re.compile(r'"[^"\n]*"|//[^\n]*|/\*.*?\*/', re.DOTALL)
_PTX_KERNEL = re.compile(r"\.entry\s+([\w$]+)[^;{]*\{")
_PTX_VARIABLE = re.compile(
    r"^\s*(?:\.(?:visible|weak|common)\s+)?\.(?:global|const)\s[^;=\[]*?([\w$]+)\s*[;=\[]",
    re.MULTILINE,
)


def read_image(data: bytes) -> Image:
    """Return an image that is safe to show the driver, or raise `CompileError`."""
    if data.startswith(elf.MAGIC):
        return _read_cubin(data)
    if data.startswith(FATBIN_MAGIC):
        return _read_fatbin(data)
    return _read_ptx(data)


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
    variables = (
        symbol.name
        for symbol in file.symbols
        if symbol.kind in _VARIABLE_KINDS and symbol.section in _VARIABLE_SECTIONS
    )
    return _image(data, kernels, variables)


def _read_fatbin(data: bytes) -> Image:
    start, size = unpack("<6xHQ", data, 0, "the fatbin's header")
    entries = part(data, start, size, "the fatbin")
    if not entries:
        raise damaged("the fatbin is empty")
    variables: dict[str, None] = {}
    offset = 0
    while offset < size:
        header, length, compressed = unpack("<4xIQI", entries, offset, "a fatbin entry")
        if header < _FATBIN_ENTRY_HEADER or compressed > length:
            raise damaged("a fatbin entry has impossible sizes")
        content = part(entries, offset + header, length, "a fatbin entry")
        if content.startswith(elf.MAGIC):
            variables |= dict.fromkeys(_read_cubin(content).globals)
        offset += header + length
    # Only the driver knows which entry it will pick, and can unpack it.
    return Image(data, (), tuple(variables), opaque=True)


def _read_ptx(data: bytes) -> Image:
    text = decode(data).rstrip("\0")
    code = _PTX_NOISE.sub(" ", text)
    if "\0" in text or not re.match(r"\s*\.version\s+\d", code):
        raise CompileError(
            "the image is not PTX, a cubin or a fatbin; for CUDA C++ source, use compile_module"
        )
    kernels = _PTX_KERNEL.findall(code)
    if code.count("{") != code.count("}") or code.count("(") != code.count(")"):
        raise damaged("the PTX ends within a function")
    variables = _PTX_VARIABLE.findall(code)
    # The driver reads PTX up to a NUL.
    terminated = text.encode("ascii", errors="replace") + b"\0"
    return _image(terminated, kernels, variables)


def _image(data: bytes, kernels: Iterable[str], variables: Iterable[str]) -> Image:
    kernels, variables = filter(is_users_kernel, kernels), filter(is_users_variable, variables)
    return Image(data, tuple(kernels), tuple(variables))
