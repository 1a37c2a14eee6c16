"""Checking PTX, and listing its kernels, its globals and which of those each kernel names."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator

from ..._errors import CompileError
from ..image import Image, damaged, is_users_kernel, is_users_variable
from ..reach import closure
from ..source import decode

_NOISE = re.compile(r'"[^"\n]*"|//[^\n]*|/\*.*?(?:\*/|\Z)', re.DOTALL)
_NAME = re.compile(r"[\w$]+")
_FUNCTION = re.compile(r"\.(entry|func|alias)\b\s*+(?:\([^()]*+\)\s*+)?([\w$]*)")
_SPACE = re.compile(r"(?<!\S)\.(global|const)\s")
#: A call through a pointer needs one of these, and could get to anything.
_BLIND = frozenset({"callprototype", "calltargets"})


def read_ptx(data: bytes) -> Image:
    text = decode(data).rstrip("\0")
    code = _NOISE.sub(" ", text)
    if "\0" in text or not re.match(r"\s*\.version\s+\d", code):
        raise CompileError(
            "the image is not PTX, a cubin or a fatbin; for CUDA C++ source, use compile_module"
        )
    if code.count("{") != code.count("}") or code.count("(") != code.count(")"):
        raise damaged("the PTX ends within a function")
    kernels: list[str] = []
    spaces: dict[str, str] = {}
    mentions: defaultdict[str, set[str]] = defaultdict(set)
    for head, body in _statements(code):
        if function := _FUNCTION.search(head):
            names = [function[2]]
            if function[1] == "entry" and body and is_users_kernel(function[2]):
                kernels += names
        elif (space := _SPACE.search(head)) and ".extern" not in head:
            declarators = head[space.end() :].partition("=")[0].split(",")
            words = [_NAME.findall(one.partition("[")[0]) for one in declarators]
            names = [found[-1] for found in words if found]
            spaces |= dict.fromkeys(filter(is_users_variable, names), space[1])
        else:
            continue
        used = set(_NAME.findall(head + body))
        for name in names:
            mentions[name] |= used
    # A function whose name we could not read might be called by anyone.
    found = {kernel: closure([kernel, ""], mentions) for kernel in kernels if spaces}
    reach = {
        name: frozenset(seen & spaces.keys()) for name, seen in found.items() if not seen & _BLIND
    }
    constants = frozenset(name for name, space in spaces.items() if space == "const")
    # The driver reads PTX up to a NUL.
    terminated = text.encode("ascii", errors="replace") + b"\0"
    return Image(terminated, tuple(kernels), tuple(spaces), False, constants, reach)


def _statements(code: str) -> Iterator[tuple[str, str]]:
    """Yield each statement at the top level, as its head and what it has in braces."""
    start = opening = depth = 0
    for mark in re.finditer(r"[{};]", code):
        if mark[0] == "{" and not depth:
            opening = mark.start()
        depth += (mark[0] == "{") - (mark[0] == "}")
        if not depth:
            split = opening if mark[0] == "}" else mark.end()
            yield code[start:split], code[split : mark.end()]
            start = mark.end()
