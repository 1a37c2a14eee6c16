"""Run-time compilation. NVRTC and hiprtc have one API under two prefixes, and need no device."""

from __future__ import annotations

import json
import os
import re
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from .._errors import CompileError
from . import signature
from .cache import cached
from .image import Entry, Image
from .mangling import demangle
from .prelude import make_way
from .program import Parameter, Program
from .source import Source, check_name, read_linked, read_source

# hiprtc appends the name expressions, and their errors must not look like the user's.
_EPILOGUE = '#line 1 "<kernel names>"\n'
_MACRO_OPTION = re.compile(r"-(?P<flag>[DU]) ?(?P<name>\w+(\([\w ,.]*\))?)(=(?P<value>[^\n\\]*))?")
#: Macros that are meant for the built-in headers and the preludes.
_CONFIGURATION_MACROS = ("_", "NDEBUG", "CUDA_", "HIP_", "STREAMSCHED_")


class Compiled(NamedTuple):
    image: Image
    #: By the names that were asked for.
    entries: dict[str, Entry]


class Output(NamedTuple):
    """What one run of the compiler gave. `code` is `None` if it failed."""

    code: bytes | None
    lowered_names: list[str]
    log: str
    #: The same code in a form that tells what each kernel uses, if the compiler has one.
    listing: bytes = b""
    #: Whether that covers all the parts that were linked.
    whole: bool = True


class Facts(NamedTuple):
    """What an image does not show. Kernels and globals go by their symbols."""

    #: The globals that no kernel writes.
    constants: list[str]
    #: The globals that a kernel's code names, where that is known.
    reach: dict[str, list[str]]
    #: The parameters that a kernel may write through, and those through whose entries it may.
    written: dict[str, tuple[list[int], list[int]]]


class Compiler(ABC):
    """Compiles for one architecture. It never changes, so any thread may use it."""

    #: The vendor's module, and the prefix of the functions in it.
    _api: Any
    _prefix: str
    #: The text that goes ahead of the user's, and the headers that need no file, by name.
    _prelude: str
    _headers: Mapping[str, str]
    #: The compiler's version and its target.
    _identity: str

    @abstractmethod
    def _build(
        self,
        source: Source,
        expressions: Sequence[str],
        options: Sequence[str],
        linked: Sequence[Source | bytes],
    ) -> Output:
        """Compile `source`, and link it with the rest into an image that a driver can load."""

    @abstractmethod
    def _read(self, code: bytes) -> Image: ...

    @abstractmethod
    def _study(
        self, code: bytes, output: Output, sources: Sequence[Source], options: Sequence[str]
    ) -> Facts: ...

    def compile(self, program: Program) -> Compiled:
        """Compile through the disk cache, or raise `CompileError`."""
        names = [check_name(name) for name in dict.fromkeys(program.names)]
        source = read_source(program.source)
        linked = [read_linked(item) for item in program.link]
        if any("\0" in option for option in program.options):
            raise ValueError("a compiler option holds a NUL character; remove it")

        sources = [source, *(item for item in linked if isinstance(item, Source))]

        def build() -> bytes:
            code, output = self._build_kernels(source, names, program.options, linked)
            facts = self._study(code, output, sources, program.options)
            return json.dumps([output.lowered_names, *facts]).encode() + b"\n" + code

        images = [item for item in linked if isinstance(item, bytes)]
        fixed = [self._identity, self._prelude, signature.PROBE, *self._headers.values()]
        built = cached(build, sources, program.options, [*fixed, *names, *images])
        header, _, code = built.partition(b"\n")
        lowered, *rest = json.loads(header)
        facts, image = Facts(*rest), self._read(code)
        reach = {kernel: frozenset(globals) for kernel, globals in facts.reach.items()}
        image = replace(image, constants=image.constants.union(facts.constants), reach=reach)
        entries = {}
        for name, symbol, probe in zip(names, lowered[::2], lowered[1::2], strict=True):
            if symbol not in image.kernels:
                raise _no_kernel(source, [name], image)
            parameters = signature.read_signature(probe, name)
            entries[name] = Entry(
                symbol, _as_used(parameters, *facts.written.get(symbol, ((), ())))
            )
        return Compiled(image, entries)

    def _build_kernels(
        self,
        source: Source,
        names: Sequence[str],
        options: Sequence[str],
        linked: Sequence[Source | bytes],
    ) -> tuple[bytes, Output]:
        """Return the image, and an output that names each kernel and then its probe."""
        for look in (True, False):
            pairs = [(name, signature.probe_expression(name, look)) for name in names]
            output = self._build(source, [text for pair in pairs for text in pair], options, linked)
            if output.code is not None:
                return output.code, output
            if not signature.blames_members(output.log):
                break
        # If it compiles without the names, then they are at fault, and we can say what exists.
        bare = self._build(source, (), options, linked) if names else output
        if bare.code is None:
            raise failure(source, bare)
        if re.search(rf"^{re.escape(source.name)}[(:]\d+.*error", output.log, re.MULTILINE):
            # A template that a name instantiates has the error.
            raise failure(source, output)
        raise _no_kernel(source, names, self._read(bare.code))

    def _run(
        self, source: Source, expressions: Sequence[str], options: Sequence[str], product: str
    ) -> Output:
        """Compile one source. `product` is as in `nvrtcGetCUBIN` or `hiprtcGetCode`."""
        failures = []
        for directives in dict.fromkeys([make_way(source, options), ""]):
            output = self._run_once(directives, source, expressions, options, product)
            if output.code is not None:
                return output
            failures.append(output)
        # The wrong guess adds errors of its own to the user's.
        return min(failures, key=lambda output: len(output.log))

    def _run_once(
        self,
        directives: str,
        source: Source,
        expressions: Sequence[str],
        options: Sequence[str],
        product: str,
    ) -> Output:
        macros, options = _split_macros(options)
        text = self._prelude + signature.PROBE + directives + macros + source.located() + _EPILOGUE
        if source.folder is not None:
            options = [f"-I{source.folder}", *options]
        if not any(option.startswith(("-std", "--std")) for option in options):
            options = [*options, "-std=c++17"]
        contents = [content.encode() for content in self._headers.values()]
        names = [name.encode() for name in self._headers]
        file = os.fsencode(self._file_name(source))
        program = self._call("CreateProgram", text.encode(), file, len(names), contents, names)
        try:
            for expression in expressions:
                self._call("AddNameExpression", program, expression.encode())
            run = getattr(self._api, f"{self._prefix}CompileProgram")
            status = run(program, len(options), [os.fsencode(option) for option in options])[0]
            log = self._fetch("ProgramLog", program).decode(errors="replace").strip("\0\n ")
            if status:
                return Output(None, [], log or status.name)
            symbols = [self._lower(program, expression) for expression in expressions]
            return Output(self._fetch(product, program), symbols, log, self._listing(program))
        finally:
            self._destroy(program)

    def _listing(self, program: Any) -> bytes:
        return b""

    def _file_name(self, source: Source) -> str:
        return "kernels.cu"

    def _lower(self, program: Any, expression: str) -> str:
        """Return an expression's symbol, or nothing if it names no kernel."""
        try:
            symbol = self._call("GetLoweredName", program, expression.encode())
        except CompileError:
            return ""
        return symbol.decode() if isinstance(symbol, bytes) else str(symbol)

    def _destroy(self, program: Any) -> None:
        self._call("DestroyProgram", program)

    def _call(self, name: str, *args: Any) -> Any:
        status, *results = getattr(self._api, self._prefix + name)(*args)
        if status:
            raise CompileError(f"{self._prefix}{name} failed: {status.name}")
        return results[0] if len(results) == 1 else results

    def _fetch(self, what: str, program: Any) -> bytes:
        buffer = bytearray(self._call(f"Get{what}Size", program))
        if buffer:
            self._call(f"Get{what}", program, buffer)
        return bytes(buffer)


def failure(source: Source, output: Output) -> CompileError:
    return CompileError(f"{source.name} did not compile:\n{output.log}")


def _as_used(
    parameters: Sequence[Parameter], direct: Sequence[int], indirect: Sequence[int]
) -> tuple[Parameter, ...]:
    """Take `const` back wherever the code belies it."""
    found = list(parameters)
    for place, one in enumerate(parameters):
        if place in indirect and one.entry is not None:
            one = replace(one, entry=replace(one.entry, const=False))
        found[place] = replace(one, const=one.const and place not in direct)
    return tuple(found)


def _no_kernel(source: Source, names: Sequence[str], image: Image) -> CompileError:
    present = [demangle(symbol) for symbol in image.kernels]
    missing = [name for name in names if present.count(name) != 1] or names
    known = ", ".join(sorted(present)) or "none"
    return CompileError(
        f"{source.name} yields no single __global__ function for {', '.join(map(repr, missing))}; "
        f"apart from templates, which need their <arguments>, it has: {known}"
    )


def _split_macros(options: Sequence[str]) -> tuple[str, list[str]]:
    """Turn the user's `-D` and `-U` options into directives, and return the other options too.

    As an option, `-DT=float` would also rewrite hiprtc's built-in header.
    """
    directives, others = "", []
    for option in options:
        match = _MACRO_OPTION.fullmatch(option)
        if match is None or match["name"].startswith(_CONFIGURATION_MACROS):
            others.append(option)
        elif match["flag"] == "U":
            directives += f"#undef {match['name']}\n"
        else:
            value = "1" if match["value"] is None else match["value"]
            directives += f"#define {match['name']} {value}\n"
    return directives, others
