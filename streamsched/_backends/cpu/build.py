"""Builds CUDA C++ into a shared library for the host.

This works without a back end. `build` returns the library as bytes; load them with `HostLibrary`,
or write them to a file and use the C interface that abi.h describes.

The source is preprocessed with only the macros of a GPU's compiler, then translated, then compiled
behind the shim. So the user's macros never reach the shim.
"""

from __future__ import annotations

import itertools
import json
import os
import re
import sys
import tempfile
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from ..._errors import CompileError
from ..cache import cached
from ..gpu.prelude import make_way
from ..program import Program
from ..reach import closure
from ..signature import PROBE, blames_members
from ..source import Source, check_name, read_source
from .headers import HEADER_TEXT, write_headers
from .loader import FOLDER, digest_of, load_runtime
from .options import Options, parse_options
from .toolchain import Compiler, find_compiler
from .translate import REQUEST, Definition, Unit, translate

_IMAGE_SUFFIXES = frozenset({".ptx", ".cubin", ".fatbin", ".ltoir", ".hsaco", ".co", ".o", ".a"})
_OWN_FILES = "*.py", "*.h", "shim/*", "../scan.py", "../reach.py"
_WAITS = re.compile(r"__(sync|shfl|ballot|any|all|match|reduce|nanosleep)\w*|clock(64)?")
_FLAGS = (
    "-O3", "-g0", "-nostdinc", "-fsigned-char", "-fno-strict-aliasing", "-fno-math-errno",
    "-fno-trapping-math", "-Wno-narrowing", "-Wno-register", "-Wno-attributes",
    "-Wframe-larger-than=524288",
)  # fmt: skip


def build(program: Program, *, warp_size: int = 32) -> bytes:
    """Return the library for a program, through the disk cache.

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
    if isinstance(item, bytes) or (isinstance(item, Path) and item.suffix in _IMAGE_SUFFIXES):
        raise CompileError("the CPU device cannot link code compiled for a GPU; link its source")
    return read_source(item)


class _Build:
    """One build in a scratch folder. Used once, by one thread."""

    def __init__(self, compiler: Compiler, options: Options, warp_size: int, folder: Path) -> None:
        self._compiler = compiler
        self._options = options
        self._folder = folder
        self._common = [options.standard, f"-DSTREAMSCHED_WARP_SIZE={warp_size}"]
        self._headers = write_headers(folder / "include")
        self._numbers = itertools.count(1)

    def run(
        self, sources: Sequence[Source], directives: Sequence[str], names: Sequence[str]
    ) -> bytes:
        """Each source gets its own of the `directives` ahead of it."""
        requests = "".join(f"{REQUEST} {name};\n" for name in names)
        units = [
            self._translate(directives[0], sources[0], f'#line 1 "<kernel names>"\n{requests}')
        ]
        units += map(self._translate, directives[1:], sources[1:])
        first, *others = [unit.text for unit in units]
        try:
            table = _table(units, names, look=True)
        except CompileError:
            # A mistake in the source may be why a kernel was not found.
            self._compile([first, *others])
            raise
        try:
            return self._compile([first + table, *others])
        except CompileError as error:
            if not blames_members(str(error)):
                raise
        return self._compile([first + _table(units, names, look=False), *others])

    def _translate(self, directives: str, source: Source, ending: str = "") -> Unit:
        path, output = self._folder / "source.cpp", self._folder / "source.txt"
        text = directives + source.located() + ending
        path.write_text(text, encoding="utf-8")
        # Our headers come first, in case the options name the CUDA toolkit's folder.
        flags = ["-E", *self._common, *self._headers]
        if source.folder is not None:
            flags += ["-iquote", str(source.folder)]
        self._compiler.run([*flags, *self._options.preprocessor, path, "-o", output])
        text = output.read_text(encoding="utf-8", errors="replace")
        return translate(text, self._numbers, default_device=self._options.default_device)

    def _compile(self, texts: Sequence[str]) -> bytes:
        compiler, output = self._compiler, self._folder / "kernels.so"
        paths = [self._folder / f"unit{index}.cpp" for index in range(len(texts))]
        for path, text in zip(paths, texts, strict=True):
            path.write_text(f'{PROBE}\n#include "shim.h"\n{text}\n', encoding="utf-8")
        flags = [*_FLAGS, *self._common, self._options.contraction, *compiler.library_flags()]
        if len(texts) > 1:
            flags.append("-DSTREAMSCHED_LINKED")
        if compiler.is_clang:
            flags += ["-Werror=frame-larger-than", "-ferror-limit=5", "-Wno-inline-new-delete"]
        else:
            flags += ["-Werror=frame-larger-than=524288", "-fmax-errors=5"]
        # Leaving out the C++ library halves the time that linking takes.
        libraries = ["-nodefaultlibs", "-lm", "-lc", "-lgcc"]
        if compiler.is_zig or sys.platform != "linux":
            libraries = ["-lm"]
        compiler.run([*flags, "-iquote", FOLDER / "shim", *paths, "-o", output, *libraries])
        return output.read_bytes()


def _table(units: Sequence[Unit], names: Sequence[str], look: bool) -> str:
    """Return the C++ that defines `streamsched_describe`."""
    definitions = [definition for unit in units for definition in unit.definitions]
    kernels = {each.kernel: each for each in units[0].definitions if each.kernel}
    expressions = units[0].requests
    if not names:
        names = expressions = [name for name, each in kernels.items() if not each.is_template]
    lists, rows = [], []
    for index, (name, expression) in enumerate(zip(names, expressions, strict=False)):
        bare = expression.partition("<")[0].rpartition("::")[2].strip()
        if not any(bare in each.names for each in kernels.values()):
            raise CompileError(
                f"the source defines no __global__ function named {name}; "
                f"its kernels are: {', '.join(kernels) or 'none'}"
            )
        used = _reachable(bare, definitions)
        reached = definitions if any(each.calls_blindly for each in used) else used
        globals = " ".join(name for each in reached for name in each.globals)
        shared = "".join(f"{number}, " for each in used for number in each.shared)
        may_spin = any(each.may_spin for each in used)
        waits = may_spin or any(any(map(_WAITS.fullmatch, each.mentions)) for each in used)
        counter = "int" if any(each.signed_index for each in used) else "unsigned"
        lists.append(f"const unsigned streamsched_shared_of_{index}[] = {{{shared}0}};")
        rows.append(
            f"::streamsched::EntryOf<(&{expression})>::kernel<{int(waits)}, {counter}>("
            f"{json.dumps(name, ensure_ascii=False)}, streamsched_shared_of_{index}, "
            f'{int(may_spin)}, "{globals}", streamsched_probe<{index}, '
            f"streamsched_traits::Describe<decltype(&{expression}), {int(look)}>::type>),"
        )
    return "\n".join(
        [
            '\n#line 1 "<kernel names>"',
            *lists,
            "static const streamsched_kernel* streamsched_kernels() {",
            "static const streamsched_kernel streamsched_table[] = {",
            *rows,
            "{}}; return streamsched_table; }",
            "const streamsched_module* streamsched_describe() {",
            "static const streamsched_module module = "
            f"{{{len(rows)}, streamsched_kernels(), ::streamsched::symbols}};",
            "return &module; }",
        ]
    )


def _reachable(name: str, definitions: Sequence[Definition]) -> list[Definition]:
    """Return what a kernel may use, going by names alone. Any operator may be used."""
    candidates = [each for each in definitions if not each.kernel or name in each.names]
    mentions: defaultdict[str, set[str]] = defaultdict(set)
    for each in candidates:
        for declared in each.names or [name]:
            mentions[declared] |= each.mentions
    found = closure([name], mentions)
    return [each for each in candidates if not each.names or not found.isdisjoint(each.names)]
