"""Builds CUDA C++ into shared libraries for the host.

This works without a back end. `build` returns an image for `HostLibrary` to load. It holds an
optimised library, or one whose warps run in lockstep, or one of each.

The source is preprocessed with only the macros of a GPU's compiler, then translated, then compiled
behind the shim. So the user's macros never reach the shim.
"""

from __future__ import annotations

import itertools
import os
import tempfile
from collections.abc import Sequence
from pathlib import Path

from ..._compile import (
    INCLUDE,
    PROBE,
    Program,
    Source,
    blames_members,
    cached,
    check_name,
    make_way,
    read_linked,
    read_source,
)
from ..._errors import CompileError
from .flags import kernel_flags, link_flags
from .headers import HEADER_TEXT, include_shim, write_headers
from .loader import FOLDER, digest_of, load_runtime, pack
from .options import Options, parse_options
from .table import Request, find_kernels, plan_libraries, write_table
from .toolchain import Compiler, find_compiler
from .translate import PLAIN, REQUEST, Mode, Unit, translate

_BORROWED = (f"../../_compile/{name}" for name in ("scan.py", "reach.py", "include/*.h"))
_OWN_FILES = "*.py", "*.h", "shim/**/*.h", *_BORROWED


def build(program: Program, *, warp_size: int = 32) -> bytes:
    """Return the image of a program, through the disk cache.

    With no `names`, it has every kernel that is not a template. A `warp_size` of 64 also gives
    HIP's macros and its warp functions.
    """
    if warp_size not in (32, 64):
        raise ValueError(f"a warp has 32 or 64 lanes, not {warp_size}")
    names = [check_name(name) for name in program.names]
    sources = [read_source(program.source), *map(_read_linked, program.link)]
    options = parse_options(program.options)
    compiler = find_compiler()
    load_runtime()
    identity = [
        *(compiler.version, os.uname().machine, *compiler.library_flags()),
        *(str(warp_size), PROBE, digest_of(*_OWN_FILES), HEADER_TEXT, *names),
    ]

    def compile_now() -> bytes:
        errors = []
        guess = tuple(make_way(source, program.options) for source in sources)
        for directives in dict.fromkeys([guess, ("",) * len(sources)]):
            with tempfile.TemporaryDirectory(prefix="streamsched-") as folder:
                attempt = _Build(compiler, options, warp_size, Path(folder))
                try:
                    return attempt.run(sources, directives, names)
                except CompileError as error:
                    errors.append(error)
        # The wrong guess adds errors of its own to the user's.
        raise min(errors, key=lambda error: len(str(error)))

    return cached(compile_now, sources, program.options, identity)


def _read_linked(item: str | Path | bytes) -> Source:
    if isinstance(source := read_linked(item), bytes):
        raise CompileError("the CPU device cannot link code compiled for a GPU; link its source")
    return source


class _Build:
    """One build in a scratch folder. Used once, by one thread."""

    def __init__(self, compiler: Compiler, options: Options, warp_size: int, folder: Path) -> None:
        self._compiler = compiler
        self._options = options
        self._folder = folder
        self._common = [options.standard, f"-DSTREAMSCHED_WARP_SIZE={warp_size}"]
        self._headers = write_headers(folder / "include")

    def run(
        self, sources: Sequence[Source], directives: Sequence[str], names: Sequence[str]
    ) -> bytes:
        """Each source gets its own of the `directives` ahead of it."""
        asked = "".join(f"{REQUEST} {name};\n" for name in names)
        texts = [self._preprocess(directives[0], sources[0], f'#line 1 "<kernel names>"\n{asked}')]
        texts += map(self._preprocess, directives[1:], sources[1:])
        plain = self._translate(texts, PLAIN)
        try:
            requests = find_kernels(plain, names)
        except CompileError:
            # A mistake in the source may be why a kernel was not found.
            self._compile(plain, "", PLAIN)
            raise
        libraries = []
        for mode, chosen in plan_libraries(requests):
            units = plain if mode == PLAIN else self._translate(texts, mode)
            libraries.append(self._library(units, requests, chosen, mode))
        return pack(libraries)

    def _preprocess(self, directives: str, source: Source, ending: str = "") -> str:
        path, output = self._folder / "source.cpp", self._folder / "source.txt"
        text = directives + source.located() + ending
        path.write_text(text, encoding="utf-8")
        # Our headers come first, in case the options name the CUDA toolkit's folder.
        flags = ["-E", *self._common, *self._headers]
        if source.folder is not None:
            flags += ["-iquote", str(source.folder)]
        self._compiler.run([*flags, *self._options.preprocessor, path, "-o", output])
        return output.read_text(encoding="utf-8", errors="replace")

    def _translate(self, texts: Sequence[str], mode: Mode) -> list[Unit]:
        numbers, default = itertools.count(1), self._options.default_device
        return [translate(text, numbers, default_device=default, mode=mode) for text in texts]

    def _library(
        self, units: list[Unit], requests: list[Request], chosen: set[int], mode: Mode
    ) -> bytes:
        def attempt(look: bool) -> bytes:
            table = write_table(requests, chosen, mode, look=look)
            return self._compile(units, table, mode)

        try:
            return attempt(look=True)
        except CompileError as error:
            if not blames_members(str(error)):
                raise
        return attempt(look=False)

    def _compile(self, units: Sequence[Unit], table: str, mode: Mode) -> bytes:
        compiler, output = self._compiler, self._folder / "kernels.so"
        paths = [self._folder / f"unit{index}.cpp" for index in range(len(units))]
        for path, unit, ending in itertools.zip_longest(paths, units, [table]):
            shim = include_shim(unit.borrowed)
            path.write_text(f"{PROBE}\n{shim}{unit.text}{ending or ''}\n", encoding="utf-8")
        flags = kernel_flags(compiler, mode)
        flags += [*self._common, self._options.contraction]
        flags += ["-iquote", str(FOLDER / "shim"), "-iquote", str(INCLUDE)]
        if len(units) > 1:
            flags.append("-DSTREAMSCHED_LINKED")
        compiler.run([*flags, *paths, "-o", output, *link_flags(compiler)])
        return output.read_bytes()
