"""The top level of PTX. What is not understood here is left for a driver to judge."""

from __future__ import annotations

import math
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Final, NamedTuple

from .._errors import CompileError

#: Says that each block is one program, which its threads run in order, as Triton has it.
BLOCKWISE: Final = '.pragma "streamsched blockwise";'
BITS: Final = {
    **{f"{kind}{bits}": bits for kind in "bsu" for bits in (8, 16, 32, 64)},
    "pred": 8,
    "f16": 16,
    "bf16": 16,
    "e4m3x2": 16,
    "e5m2x2": 16,
    "f16x2": 32,
    "bf16x2": 32,
    "tf32": 32,
    "f32": 32,
    "f64": 64,
    "b128": 128,
}

_NAME: Final = re.compile(r"[\w$%]+", re.ASCII)
_STRING: Final = r'"(?:\\.|[^"\\\n])*+"'
_FILE: Final = re.compile(rf"\.file\s+(\d{{1,9}})\s+({_STRING})[^\n]*")
_NOISE: Final = re.compile(
    rf"{_FILE.pattern}|\.pragma[^;{{}}]*+;?|{_STRING}|\"[^\n]*|//[^\n]*|/\*.*?(?:\*/|\Z)", re.DOTALL
)
_FUNCTION: Final = re.compile(
    r"\.(entry|func)\b\s*+(?:\(([^()]*+)\)\s*+)?([\w$]*+)\s*+(?:\(([^()]*+)\))?"
)
_VARIABLE: Final = re.compile(
    r"(?<![\w$])\.(global|const|shared|local|param|reg)\b((?:\s*+\.\w++(?:\s++\d++|\([^()]*+\))?)*+)"
)
_DECLARATOR: Final = re.compile(r"\s*+([\w$%]++)\s*+(?:<\d++>)?((?:\[\s*+\w*+\s*+\]\s*+)*+)")
_INTEGER: Final = re.compile(r"(-?)(0[xX][0-9a-fA-F]{1,32}|0[bB][01]{1,128}|\d{1,40})U?", re.ASCII)


class Variable(NamedTuple):
    name: str
    space: str
    type: str
    alignment: int
    #: 0 if it is left open, as for dynamic shared memory.
    size: int
    initialiser: str = ""


class Function(NamedTuple):
    name: str
    is_kernel: bool
    results: tuple[Variable, ...]
    parameters: tuple[Variable, ...]
    #: What stands between its parameters and its body.
    directives: str
    text: str
    #: Where its body starts in the PTX.
    line: int
    #: The source files that its `.loc` lines number.
    files: dict[int, str]


@dataclass
class Module:
    functions: dict[str, Function] = field(default_factory=dict)
    variables: dict[str, Variable] = field(default_factory=dict)
    #: The names in each one's definition, for all that it may get to.
    mentions: dict[str, set[str]] = field(default_factory=dict)
    #: Those that are not its own: an `.extern`, or an `.alias`.
    unknown: set[str] = field(default_factory=set)


def read_module(text: str) -> Module:
    """Read one text, or link several that stand end to end."""
    module, strong = Module(), set[str]()
    for number, (code, files) in enumerate(_units(text)):
        if number:
            code = _set_apart(code, number)
        for head, body, line in _statements(code):
            for one in _definitions(head, body, line, files, module.unknown):
                if ".weak" not in head and ".common" not in head:
                    if one.name in strong and ".extern" not in head:
                        raise CompileError(f"the program defines {one.name} twice")
                    strong.add(one.name)
                elif one.name in module.mentions:
                    continue
                if isinstance(one, Function):
                    module.functions[one.name] = one
                else:
                    module.variables[one.name] = one
                used = one.text if isinstance(one, Function) else one.initialiser
                module.mentions[one.name] = set(_NAME.findall(used))
    module.unknown -= module.mentions.keys()
    return module


def _units(text: str) -> Iterator[tuple[str, dict[int, str]]]:
    """Yield each one's code, with its lines where they were, and the names of its files."""
    names: list[tuple[int, str]] = []

    def blank(match: re.Match[str]) -> str:
        if match[1]:
            names.append((int(match[1]), match[2][1:-1]))
        return (" \0" if match[1] else " ") + "\n" * match[0].count("\n")

    code = "\0" if "\0" in text else _NOISE.sub(blank, text)
    if not re.match(r"\s*+\.version\s+\d", code):
        raise CompileError(
            "the image is not PTX, a cubin or a fatbin; for CUDA C++ source, use compile_module"
        )
    if code.count("{") != code.count("}") or code.count("(") != code.count(")"):
        raise CompileError("the PTX is damaged or cut short: its brackets do not pair up")
    remaining = iter(names)
    for unit in re.split(r"(?<=\n)(?=\.version\s)", code):
        if unit.strip() or not unit:
            yield unit.replace("\0", ""), dict(next(remaining) for _ in range(unit.count("\0")))


def _set_apart(code: str, number: int) -> str:
    """Rename what is private to one of several texts."""
    private = {
        one.name
        for head, body, line in _statements(code)
        if not re.search(r"\.(visible|weak|common|extern)\b", head)
        for one in _definitions(head, body, line, {}, set())
    }
    return _NAME.sub(lambda name: f"{name[0]}${number}$" if name[0] in private else name[0], code)


def _statements(code: str) -> Iterator[tuple[str, str, int]]:
    """Yield each statement at the top level: its head, what it has in braces, and their line."""
    start = opening = depth = counted = 0
    line = 1
    for mark in re.finditer(r"[{};]", code):
        if mark[0] == "{" and not depth:
            opening = mark.start()
        depth += (mark[0] == "{") - (mark[0] == "}")
        if depth < 0:
            raise CompileError("the PTX is damaged: it closes a brace that is not open")
        if not depth:
            split = opening if mark[0] == "}" else mark.start()
            line, counted = line + code.count("\n", counted, split), split
            yield code[start:split], code[split : mark.end()].removesuffix(";"), line
            start = mark.end()


def _definitions(
    head: str, body: str, line: int, files: dict[int, str], unknown: set[str]
) -> Iterator[Function | Variable]:
    if (function := _FUNCTION.search(head)) is None:
        unknown.update(re.findall(r"\.alias\s+([\w$]+)", head))
        for one in read_variables(head + body):
            if ".extern" in head and one.space != "shared":
                unknown.add(one.name)
            elif one.space in ("global", "const", "shared"):
                yield one
    elif body:
        results, parameters = (
            tuple(one for text in (listed or "").split(",") for one in read_variables(text))
            for listed in (function[2], function[4])
        )
        is_kernel, directives = function[1] == "entry", head[function.end() :]
        yield Function(function[3], is_kernel, results, parameters, directives, body, line, files)
    else:
        unknown.add(function[3])


def read_variables(statement: str) -> Iterator[Variable]:
    """Yield what a declaration declares. A range of registers, `%r<9>`, has the name `%r<`."""
    declaration, _, initialiser = statement.partition("=")
    if (head := _VARIABLE.search(declaration)) is None:
        return
    words = re.findall(r"\w+", head[2])
    kind = next((word for word in words if word in BITS), "")
    lanes = next((int(word[1]) for word in words if word in ("v2", "v4")), 1)
    width = BITS.get(kind, 0) // 8 * lanes
    # After `.ptr` comes the alignment of what it points to.
    aligned = re.search(r"\.align\s+(\d{1,6})\b", head[2].partition(".ptr")[0])
    alignment = max(int(aligned[1]) if aligned else width, 1)
    for text in declaration[head.end() :].split(","):
        if declarator := _DECLARATOR.match(text):
            sides = re.findall(r"\[\s*(\w*)", declarator[2])[:8]
            count = math.prod(read_number(side) or 0 for side in sides)
            if not count and initialiser:
                count = initialiser.count(",") + 1
            name = declarator[1] + "<" * ("<" in text)
            yield Variable(name, head[1], kind, alignment, width * count, initialiser.strip())


def read_number(text: str) -> int | None:
    """Return an integer literal's value."""
    if (match := _INTEGER.fullmatch(text)) is None:
        return None
    is_octal = re.fullmatch("0[0-7]*", match[2])
    base = 8 if is_octal else 10 if match[2].isdigit() else 0
    return int(match[1] + match[2], base)


def lay_out(variables: Iterable[Variable], start: int = 0) -> tuple[dict[str, int], int]:
    """Return the offset of each when they stand in a row, and where the last ends."""
    offsets = {}
    for one in variables:
        offsets[one.name] = start = start + -start % one.alignment
        start += one.size
    return offsets, start
