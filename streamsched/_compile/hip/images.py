"""Checking AMD code objects, and listing what is in them."""

from __future__ import annotations

from typing import Any

from ..._errors import CompileError
from .. import elf
from ..image import Entry, Image, damaged, is_users_kernel, is_users_variable, part, unpack, untyped

BUNDLE_MAGIC = b"__CLANG_OFFLOAD_BUNDLE__"
COMPRESSED_BUNDLE_MAGIC = b"CCOB"
_METADATA_NOTE = (b"AMDGPU", 32)
_VARIABLE = 1
_READ_ONLY = (".rodata", ".data.rel.ro")


def read_hip_image(data: bytes, arch: str) -> Image:
    """Return an image that is safe to show the runtime, or raise `CompileError`."""
    data = unbundle(data, arch)
    if not data.startswith(elf.MAGIC):
        raise CompileError(
            "the image is not an AMD code object; build one with hipcc --genco, "
            "or for source, use compile_module"
        )
    file = elf.Elf(data)
    if file.machine != elf.MACHINE_AMDGPU:
        target = "an NVIDIA GPU" if file.machine == elf.MACHINE_CUDA else "another processor"
        raise CompileError(f"the image is for {target}; HIP loads AMD code objects")
    sections = {
        symbol.name: symbol.section
        for symbol in file.symbols
        if symbol.kind == _VARIABLE
        and symbol.section
        and not symbol.name.endswith(".kd")
        and is_users_variable(symbol.name)
    }
    kernels = tuple(entry.symbol for entry in _entries(file))
    constants = frozenset(name for name in sections if sections[name] in _READ_ONLY)
    return Image(data, kernels, tuple(sections), constants=constants)


def read_hip_entries(image: Image) -> list[Entry]:
    return _entries(elf.Elf(image.data))


def _entries(file: elf.Elf) -> list[Entry]:
    """HIP cannot be asked about parameters, but a code object has a note that lists them."""
    import msgpack

    notes = [note[2] for note in file.notes() if note[:2] == _METADATA_NOTE]
    if not notes:
        raise damaged("it has no list of kernels")
    try:
        kernels = [kernel for note in notes for kernel in msgpack.unpackb(note)["amdhsa.kernels"]]
        return [_entry(kernel) for kernel in kernels if is_users_kernel(kernel[".name"])]
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise damaged("its list of kernels cannot be read") from error


def _entry(kernel: dict[str, Any]) -> Entry:
    # The runtime supplies the hidden arguments.
    layout = [
        (int(argument[".offset"]), int(argument[".size"]))
        for argument in kernel.get(".args", ())
        if not argument[".value_kind"].startswith("hidden_")
    ]
    if not all(0 <= at <= at + size <= kernel[".kernarg_segment_size"] for at, size in layout):
        raise ValueError(layout)
    return untyped(kernel[".name"], layout)


def unbundle(data: bytes, arch: str) -> bytes:
    """Return the part of a bundle that is for `arch`. Anything else comes back as it is."""
    if data.startswith(COMPRESSED_BUNDLE_MAGIC):
        raise CompileError("the image is compressed; build it with --no-offload-compress")
    if not data.startswith(BUNDLE_MAGIC):
        return data
    processor, *features = arch.split(":")
    (count,) = unpack("<Q", data, len(BUNDLE_MAGIC), "the bundle's header")
    position = len(BUNDLE_MAGIC) + 8
    targets = []
    for _ in range(count):
        offset, size, length = unpack("<QQQ", data, position, "a bundle entry")
        label = part(data, position + 24, length, "a bundle entry").decode(errors="replace")
        position += 24 + length
        if target := label.partition("amdhsa-")[2].lstrip("-"):
            name, *needs = target.split(":")
            if name == processor and set(needs) <= set(features):
                return part(data, offset, size, f"the code for {target}")
            targets.append(target)
    raise CompileError(
        f"the image has code for {', '.join(targets) or 'no GPU'}, but not for {arch}; "
        f"build it with --offload-arch={processor}"
    )
