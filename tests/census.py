"""Counts the `.cu` files under some folders that NVRTC and the CPU device each compile.

    python -m tests.census FOLDER... [-I FOLDER] [--keep FOLDER]

Host code is left out first: what is plainly the host's, and then whatever else NVRTC objects to
outside device code. The CPU device gets the same text, so it has no say in what is left out.
"""

from __future__ import annotations

import argparse
import re
from bisect import bisect
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from streamsched._backends.cpu import HostLibrary, read_host_image
from streamsched._compile import Program
from streamsched._compile.cuda.compiler import Nvrtc
from streamsched._compile.hip.scan import Declaration, Tokens, declarations
from streamsched._compile.includes import code_of
from streamsched._compile.source import decode
from streamsched._errors import CompileError

_INCLUDE = re.compile(r'^[ \t]*#[ \t]*include[ \t]*["<]([^">\n]+)[">].*', re.MULTILINE)
_DEVICE_HEADER = re.compile(
    r"cooperative_groups.*|cuda/.*|cuda_(fp\d+|bf16|pipeline|awbarrier)\.h|cuComplex\.h|mma\.h"
    r"|math_constants\.h|type_traits|limits"
)
_DEVICE = frozenset({"__global__", "__device__", "__constant__", "__shared__", "__managed__"})
_ERROR_LINE = re.compile(r"^<source>\((\d+)\): (?:catastrophic )?error", re.MULTILINE)


def flatten(path: Path, folders: Sequence[Path], seen: set[Path]) -> str:
    """Return a file's code with its own headers pasted in, and without the host's."""

    def paste(include: re.Match[str]) -> str:
        for folder in (path.parent, *folders):
            if (header := (folder / include[1]).resolve()).is_file():
                # Libraries such as OpenGL have thousands of declarations, all of them the host's.
                is_hosts = "<" in include[0] and b"__device__" not in header.read_bytes()
                return "" if header in seen or is_hosts else flatten(header, folders, seen)
        if include[1].startswith("cublas"):
            return "#include <cuda_bf16.h>"  # Kernels count on it to bring the 16-bit floats.
        return include[0] if _DEVICE_HEADER.fullmatch(include[1]) else ""

    seen.add(path.resolve())
    return _INCLUDE.sub(paste, code_of(decode(path.read_bytes()).replace("\r", "")))


def without_host_code(text: str, faulty_lines: set[int]) -> str:
    """Blank the host's functions, and unmarked declarations on these lines. Directives stay."""
    tokens, letters = Tokens(text), list(text)

    def is_hosts(one: Declaration, spans: list[tuple[int, int]]) -> bool:
        words = set(tokens.words[one.start : one.stop])
        if words & _DEVICE:
            return False
        if one.body is not None and "constexpr" not in words and not words & markers:
            return True
        first, last = (bisect(line_starts, at) for at in (spans[0][0], spans[-1][1]))
        return any(first <= line <= last for line in faulty_lines)

    line_starts = [match.start() for match in re.finditer("(?m)^", text)]
    markers = set(re.findall(r"#[ \t]*define[ \t]+(\w+).*__(?:device|global)__", text))
    for one in declarations(tokens):
        spans = tokens.spans[one.start : one.stop]
        if is_hosts(one, spans):
            for start, stop in spans:
                letters[start:stop] = " " * (stop - start)
    return "".join(letters)


def device_code(text: str, nvrtc: Nvrtc) -> str:
    """Return as much of the text as NVRTC compiles, or raise its error about device code."""
    text = without_host_code(text, set())
    while True:
        try:
            nvrtc.compile(Program(text, ()))
        except CompileError as error:
            less = without_host_code(text, set(map(int, _ERROR_LINE.findall(str(error)))))
            if less == text:
                raise
            text = less
        else:
            return text


def first_error(error: CompileError) -> str:
    lines = str(error).splitlines()
    return next((line for line in lines if "error" in line), lines[0]).rpartition("error: ")[2]


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("folders", nargs="+", type=Path)
    parser.add_argument("-I", dest="headers", action="append", default=[], type=Path)
    parser.add_argument("--arch", default="sm_80", help="what NVRTC compiles for")
    parser.add_argument("--keep", type=Path, help="a folder for the device code of each file")
    options = parser.parse_args(arguments)
    nvrtc, counts = Nvrtc(options.arch), Counter[str]()
    for path in sorted(path for folder in options.folders for path in folder.rglob("*.cu")):
        counts["files"] += 1
        compiler = "NVRTC"
        try:
            text = device_code(flatten(path, options.headers, set()), nvrtc)
            counts[compiler] += 1
            if options.keep:
                kept = options.keep.joinpath(*path.resolve().parts[1:])
                kept.parent.mkdir(parents=True, exist_ok=True)
                kept.write_text(text, "utf-8")
            compiler = "CPU"
            image, _ = read_host_image(Program(text, (), (f"-arch={options.arch}",)))
            library = HostLibrary(image, None)
            library.unload()
            if library.refusals:
                raise CompileError(*list(library.refusals.values())[:1])
            counts[compiler] += 1
        except CompileError as error:
            print(f"{path}: {compiler}: {first_error(error)}", flush=True)
    print(
        f"Of {counts['files']} files NVRTC compiles {counts['NVRTC']}, "
        f"and of those the CPU device compiles {counts['CPU']}."
    )


if __name__ == "__main__":
    main()
