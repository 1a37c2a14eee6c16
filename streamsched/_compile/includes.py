"""Finds the user's headers that a source may include, without running a preprocessor."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from .source import Source, decode

_COMMENT_OR_STRING = re.compile(r'//[^\n]*|/\*.*?(?:\*/|\Z)|("(?:\\.|[^"\\\n])*")', re.DOTALL)
_INCLUDE = re.compile(
    r"(?:^[ \t\ufeff]*#[ \t]*(?:include(?:_next)?|embed)\b|__has_include(?:_next)?[ \t]*\()"
    r'[ \t]*(?:"([^"\n]+)"|<([^>\n]+)>)?',
    re.MULTILINE,
)
_FOLDER_FLAGS = ("-I", "--include-path", "--include-directory", "-isystem", "-iquote", "-idirafter")
_HEADER_FLAGS = ("-include", "--pre-include", "-imacros")


class Headers(NamedTuple):
    #: Contents, by real path.
    files: dict[str, bytes]
    #: `False` if a macro names a header, which then cannot be followed.
    complete: bool


def find_headers(sources: Sequence[Source], options: Sequence[str]) -> Headers:
    """Conditions are ignored and every match along the search path counts, so none is missed."""
    folders = [source.folder for source in sources if source.folder is not None]
    folders += map(Path, _values(options, _FOLDER_FLAGS))
    for variable in ("CPATH", "CPLUS_INCLUDE_PATH"):
        folders += map(Path, filter(None, os.environ.get(variable, "").split(os.pathsep)))
    forced = "".join(f'#include "{name}"\n' for name in _values(options, _HEADER_FLAGS))
    # Compilers that are handed text also look in the working directory.
    pending = [(text, Path()) for text in (forced, *(source.text for source in sources))]
    found: dict[str, bytes] = {}
    complete = True
    while pending:
        text, beside = pending.pop()
        for quoted, angled in _INCLUDE.findall(code_of(text)):
            if not (quoted or angled):
                complete = False
                continue
            for folder in (beside, *folders):
                path = folder / (quoted or angled)
                with suppress(OSError, ValueError):
                    if path.is_file() and (real := os.path.realpath(path)) not in found:
                        found[real] = path.read_bytes()
                        pending.append((decode(found[real]), path.parent))
    return Headers(found, complete)


def code_with_headers(sources: Sequence[Source], options: Sequence[str]) -> str:
    """Return the code of some sources, and of every header that they may include."""
    headers = map(decode, find_headers(sources, options).files.values())
    return "\n".join(map(code_of, (*(source.text for source in sources), *headers)))


def code_of(text: str) -> str:
    """Return source text with its lines joined and its comments gone."""
    return _COMMENT_OR_STRING.sub(lambda match: match[1] or " ", re.sub(r"\\\r?\n", "", text))


def _values(options: Sequence[str], flags: Sequence[str]) -> Iterator[str]:
    """Yield the values of these flags, written as `-Ix`, `-I=x`, `-I x` or as two options."""
    for option, following in zip(options, (*options[1:], ""), strict=False):
        for flag in flags:
            if option.startswith(flag):
                yield option[len(flag) :].lstrip("= ").strip('"') or following
