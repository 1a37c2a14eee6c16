"""The one place that reads kernel source, whichever compiler it is for."""

from __future__ import annotations

import codecs
import os
import re
from dataclasses import dataclass
from pathlib import Path

from .._errors import CompileError

#: What diagnostics call source that was given as text.
TEXT_NAME = "<source>"
#: For source text. Generated kernels with their tables reach a few megabytes.
MAX_SOURCE = 32 << 20

# UTF-32 comes first: its little-endian mark starts with that of UTF-16.
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
_FILE_NAME = re.compile(r"[^\n;{}#]*\.(cu|cuh|hip|cpp|cc|cxx|h|hpp|ptx)")
_IMAGE_SUFFIXES = (".ptx", ".cubin", ".fatbin", ".ltoir", ".o", ".a", ".bc", ".hsaco", ".co")
_QUALIFIED_NAME = re.compile(r"(::)?[^\W\d]\w*(::[^\W\d]\w*)*")
_TEMPLATE_ARGUMENTS = re.compile(r"<[\w :,.*&+\-<>()\[\]]*>")


@dataclass(frozen=True)
class Source:
    """Source text with Unix line ends, and where it came from."""

    text: str
    #: The file's absolute path, or `TEXT_NAME`.
    name: str
    #: Where `#include "..."` looks first. Text has no such folder.
    folder: Path | None

    def located(self) -> str:
        """Return the text behind a `#line`, so that diagnostics name the user's file and line."""
        name = re.sub(r"[\x00-\x1f\ud800-\udfff]", "?", self.name)
        name = name.replace("\\", "\\\\").replace('"', '\\"')
        # The empty line keeps a final backslash from swallowing whatever is appended.
        return f'#line 1 "{name}"\n{self.text}\n'


def read_source(source: str | os.PathLike[str]) -> Source:
    """Take a `str` as source text and a path as a file, or raise `CompileError`."""
    if isinstance(source, str):
        _check_size(len(source), TEXT_NAME)
        if _FILE_NAME.fullmatch(source) and not source.startswith("//"):
            raise CompileError(
                f"{source!r} is taken as source text; to compile the file, pass Path({source!r})"
            )
        return Source(_normalise(source, TEXT_NAME), TEXT_NAME, None)
    path = Path(source).absolute()
    data = _read_file(path, MAX_SOURCE + 1)
    _check_size(len(data), str(path))
    return Source(_normalise(decode(data), str(path)), str(path), path.parent)


def read_linked(item: str | Path | bytes) -> Source | bytes:
    if isinstance(item, Path) and item.suffix.lower() in _IMAGE_SUFFIXES:
        return _read_file(item)
    return item if isinstance(item, bytes) else read_source(item)


def _check_size(size: int, name: str) -> None:
    if size > MAX_SOURCE:
        raise CompileError(
            f"{name} is past the limit of {MAX_SOURCE >> 20} MiB of source; pass large tables as "
            "arrays, or compile it ahead of time for load_module"
        )


def _read_file(path: Path, most: int = -1) -> bytes:
    try:
        with path.open("rb") as file:
            return file.read(most)
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", None) or error
        raise CompileError(f"cannot read {path}: {cause}; check the path") from error


def decode(data: bytes) -> str:
    """Decode a text file as an editor would."""
    for mark, encoding in _MARKS:
        if data.startswith(mark):
            return data.decode(encoding, errors="replace")
    # UTF-16 with no mark: code is mostly ASCII, so nearly every other byte is zero.
    for encoding, high, low in (("utf-16-le", 1, 0), ("utf-16-be", 0, 1)):
        if data[high::2].count(0) > len(data) // 4 and 0 not in data[low:16:2]:
            return data.decode(encoding, errors="replace")
    data = data.removeprefix(codecs.BOM_UTF8)
    try:
        return data.decode()
    except UnicodeDecodeError:
        # Whatever the code page, its letters can only be in comments and strings.
        return data.decode("latin-1")


def _normalise(text: str, name: str) -> str:
    if "\0" in text:
        raise CompileError(
            f"{name} holds binary data, not source text; pass a compiled image to load_module"
        )
    text = text.lstrip("\ufeff").removesuffix("\x1a")
    text = re.sub(r"\r*\n|\r", "\n", text)
    text = text.encode(errors="replace").decode()
    return text if text.endswith("\n") else text + "\n"


def check_name(name: str) -> str:
    """Return a kernel's name if it is safe to paste into C++, or raise `ValueError`."""
    if not isinstance(name, str):
        raise TypeError(f"a kernel's name is a str, not {type(name).__name__}")
    head = _QUALIFIED_NAME.match(name)
    if head is None or not _is_template_arguments(name[head.end() :].strip(" ")):
        raise ValueError(
            f"{name!r} is not a kernel name; write it as in C++, "
            "like 'saxpy', 'image::blur' or 'scale<float, 4>'"
        )
    return name


def _is_template_arguments(text: str) -> bool:
    """Whether `text` is empty, or one `<...>` whose brackets all pair up inside it."""
    if not text:
        return True
    if not _TEMPLATE_ARGUMENTS.fullmatch(text):
        return False
    inside, pairs = text[1:-1], 1
    while pairs:
        inside, pairs = re.subn(r"<[^][<>()]*>|\([^][()]*\)|\[[^][<>()]*\]", "", inside)
    return not re.search(r"[][<>()]", inside)
