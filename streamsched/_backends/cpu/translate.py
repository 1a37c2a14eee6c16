"""Rewrites preprocessed CUDA C++ as plain C++, keeping every token on its line.

Macros alone cannot do it: they cannot tell `extern __shared__` from `__shared__`, list a module's
globals, or reach into a kernel's body. What the inserted code means is in the shim's headers.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass, field

from ..._compile import (
    ATTRIBUTES,
    Declaration,
    Tokens,
    declarations,
    is_constant,
    own_words,
    variables,
)
from . import phases
from .loops import add_laps, add_poll
from .refusals import ASM, HostCode, refuse, refuse_words

#: Goes before each kernel name that is put through the preprocessor with the source.
REQUEST = "__streamsched_request__"

_SPACES = frozenset({"__device__", "__constant__", "__managed__"})
# A host's compiler takes `__restrict__` to hold across barriers too, where a GPU's does not.
_DROPPED = _SPACES | {"__host__", "__grid_constant__", "__restrict__", "__restrict"}
_READS_FRESH = re.compile(r"atomic\w*|__threadfence\w*|__ldc[gv]")
_SIGNED_INDEX = re.compile(
    r"(?<!unsigned )(?<!unsigned long )\b(int|long|int\d+_t) (const )?\w+ (=|\( \))[^;]*threadIdx"
)
# The end of a type in a cast, or what may hide one.
_POINTER_CAST = re.compile(
    r"[*&] (const |volatile |__restrict\w* )*[)>]|\( [*&] \)|\bunion\b"
    r"|\b(typedef|using)\b[^;]{0,200}[*&]"
)
_SHIM_INCLUDE = re.compile(r"^[ \t]*#pragma streamsched (include .*)", re.MULTILINE)
_GPU_PRAGMA = re.compile(r"^[ \t]*#[ \t]*pragma[ \t]+(unroll|nounroll|nv_).*", re.MULTILINE)


@dataclass
class Definition:
    """What one declaration holds that matters to the kernels that use it."""

    names: tuple[str, ...]
    mentions: frozenset[str]
    #: Its qualified name, if it defines a kernel.
    kernel: str | None = None
    is_template: bool = False
    #: The numbers of its static `__shared__` declarations.
    shared: list[int] = field(default_factory=list)
    #: The qualified names of its `__device__` variables, and a made-up one for any that has none.
    globals: list[str] = field(default_factory=list)
    #: Whether it may call a function that it does not name.
    calls_blindly: bool = False
    may_spin: bool = False
    #: Whether it seems to keep a thread's index in a signed type.
    signed_index: bool = False
    casts_pointers: bool = False
    holds_addresses: bool = False
    #: Whether it is a kernel whose own barriers allow it to be cut into phases.
    has_phases: bool = False
    has_body: bool = False


@dataclass(frozen=True)
class Unit:
    text: str
    definitions: list[Definition]
    #: The requested kernel names, with macros expanded.
    requests: list[str]
    #: The words that it uses and does not declare.
    borrowed: set[str]


@dataclass(frozen=True)
class Mode:
    """How one library is built."""

    lockstep: bool = False
    #: Whether misaligned accesses fault, and the kernels that are spared the checks even so.
    check_alignment: bool = False
    unchecked: frozenset[str] = frozenset()
    #: The kernels to cut into phases.
    phased: frozenset[str] = frozenset()


PLAIN = Mode()


def translate(
    text: str, numbers: Iterator[int], *, default_device: bool, mode: Mode = PLAIN
) -> Unit:
    """Translate one source. `numbers` supplies names that are unique across linked sources."""
    return _Translator(Tokens(text), numbers, default_device, mode).run()


class _Translator:
    """Collects edits to the tokens. Used once, by one thread."""

    def __init__(
        self, tokens: Tokens, numbers: Iterator[int], default_device: bool, mode: Mode
    ) -> None:
        self._tokens = tokens
        self._words = tokens.words
        self._edited = list(tokens.words)
        self._numbers = numbers
        self._mode = mode
        self._vocabulary = set(tokens.words)
        self._reads_fresh = any(map(_READS_FRESH.fullmatch, self._vocabulary))
        self._host_code = HostCode(tokens, default_device)

    def run(self) -> Unit:
        refuse_words(self._tokens, self._vocabulary)
        tokens, requests, definitions = self._tokens, [], []
        for index, word in enumerate(self._words):
            if word == REQUEST:
                end = tokens.find(";", index)
                requests.append(tokens.join(index + 1, end))
                self._erase(index, end + 1)
            elif word in _DROPPED:
                self._edited[index] = ""
            elif word == "volatile" and self._words[index - 1] in ASM:
                self._words[index] = "__volatile__"  # It has nothing to do with memory.
            elif word == "[" and self._may_leave_first_row(index):
                self._edited[index + 1] = "::streamsched::first_row()"
        if self._mode.lockstep:
            add_laps(tokens, self._edited)
        for declaration in declarations(tokens):
            if self._words[declaration.start] != REQUEST:
                definitions.append(self._rewrite(declaration))
        pieces: list[str] = []
        position = 0
        for (start, stop), word in zip(tokens.spans, self._edited, strict=False):
            # Padding keeps the compiler's columns right.
            pieces += (tokens.text[position:start], word.ljust(stop - start))
            position = stop
        text = _SHIM_INCLUDE.sub(r"#\1", _GPU_PRAGMA.sub("", "".join(pieces)))
        declared = {name for each in definitions for name in each.names}
        return Unit(text, definitions, requests, self._vocabulary - declared)

    def _may_leave_first_row(self, bracket: int) -> bool:
        if self._words[bracket + 1 : bracket + 4] != ["0", "]", "["]:
            return False
        column, closing, following = self._words[bracket + 4 : bracket + 7]
        return not (column.isdigit() and closing == "]" and following != "[")

    def _erase(self, start: int, stop: int) -> None:
        self._edited[start:stop] = [""] * (stop - start)

    def _rewrite(self, declaration: Declaration) -> Definition:
        words = self._words
        span = range(declaration.start, min(declaration.stop, self._tokens.count))
        own = {words[index] for index in declaration.outer}
        definition = Definition(declaration.names, frozenset(words[span.start : span.stop]))
        definition.is_template = words[declaration.start] == "template"
        text = " ".join(words[span.start : span.stop])
        definition.signed_index = "threadIdx" in text and bool(_SIGNED_INDEX.search(text))
        definition.casts_pointers = bool(_POINTER_CAST.search(text))
        definition.holds_addresses = phases.may_hold_address(self._tokens, span.start, span.stop)
        definition.has_body = "{" in definition.mentions
        if "__global__" in own:
            self._rewrite_kernel(declaration, definition)
        elif own & _SPACES and not declaration.is_function:
            if not own & {"extern", "__shared__"}:
                self._export(declaration, definition)
        else:
            self._host_code.refuse(declaration, own)
        outer = set(declaration.outer)
        shared_end = static_end = 0  # So that no statement is read twice.
        for index in span:
            if words[index] == "__shared__" and index >= shared_end:
                shared_end = self._rewrite_shared(index, definition)
            elif words[index] == "static" and index >= static_end and index not in outer:
                static_end = self._note_static(index, definition)
            elif words[index] == "virtual" or self._declares_function_pointer(index):
                definition.calls_blindly = True
            elif words[index] in ("while", "for") and not self._mode.lockstep:
                definition.may_spin |= add_poll(
                    self._tokens, self._edited, index, self._reads_fresh
                )
            elif words[index] == "__nanosleep":
                definition.may_spin |= self._reads_fresh
        return definition

    def _rewrite_kernel(self, declaration: Declaration, definition: Definition) -> None:
        tokens, words, bounds = self._tokens, self._words, "()"
        instantiates = definition.is_template and words[declaration.start + 1] != "<"
        attributes = "always_inline"
        if not self._mode.unchecked.isdisjoint(declaration.names):
            attributes += ', no_sanitize("alignment")'
        for index in declaration.outer:
            if words[index] == "__global__":
                self._edited[index] = (
                    "" if instantiates else f"inline __attribute__(({attributes}))"
                )
            elif words[index] in ("inline", "__inline__"):
                self._edited[index] = ""
            elif words[index] in ("__launch_bounds__", "__maxnreg__"):
                end = tokens.close(index + 1) + 1
                if words[index] == "__launch_bounds__":
                    bounds = tokens.join(index + 1, end)
                self._erase(index, end)
        if declaration.body is not None and declaration.names:
            definition.kernel = declaration.prefix + declaration.names[0]
            definition.has_phases = bool(phases.barriers(tokens, declaration.body))
            if declaration.names[0] in self._mode.phased:
                phases.cut(tokens, self._edited, declaration.body)
            self._edited[declaration.body] += (
                " struct streamsched_scope; if (::streamsched::describing)"
                f" return ::streamsched::describe<streamsched_scope>{bounds};"
            )

    def _declares_function_pointer(self, index: int) -> bool:
        words = self._words
        return words[index : index + 2] == ["(", "*"] and (
            words[self._tokens.close(index) + 1] == "("
        )

    def _note_static(self, keyword: int, definition: Definition) -> int:
        """Name any state that a `static` in a function or a class declares. Return its end."""
        tokens, words = self._tokens, self._words
        start, stop = self._statement_start(keyword), keyword
        while words[stop] not in (";", "=", "{"):
            stop = tokens.close(stop) + 1
        own = own_words(tokens, list(tokens.outer(start, stop)))
        # Only a member function is marked for the device and has parentheses.
        if not ("__shared__" in own or is_constant(own) or {"(", "__device__"} <= set(own)):
            definition.globals.append(f"#{next(self._numbers)}")
        return stop

    def _statement_start(self, index: int) -> int:
        while index and self._words[index - 1] not in (";", "{", "}"):
            index -= 1
        return index

    def _export(self, declaration: Declaration, definition: Definition) -> None:
        own = own_words(self._tokens, declaration.outer)
        if definition.is_template:
            definition.globals += [] if is_constant(own) else [f"#{next(self._numbers)}"]
            return
        for name in variables(self._tokens, declaration.outer):
            definition.globals.append(declaration.prefix + name)
            self._edited[declaration.stop - 1] += (
                f" static ::streamsched::Symbol streamsched_symbol_{next(self._numbers)}"
                f'("{declaration.prefix}{name}", &{name}, {int("__constant__" in own)});'
            )

    def _rewrite_shared(self, marker: int, definition: Definition) -> int:
        """Return the declaration's end."""
        tokens, words, edited = self._tokens, self._words, self._edited
        start, end = self._statement_start(marker), tokens.find(";", marker)
        outer = list(tokens.outer(start, end))
        own = [words[index] for index in outer]
        if "=" in own:
            refuse(tokens, marker, "a __shared__ variable cannot have an initialiser")
        for index in outer:
            if words[index] in ("__shared__", "static", "extern"):
                edited[index] = ""
        # `alignas` may only come first.
        first = next(
            (i for i in outer if edited[i] and words[i] != "(" and words[i] not in ATTRIBUTES), end
        )
        if "extern" in own:
            self._refer_to_dynamic_shared(outer, end)
            storage = "static thread_local "
        else:
            number = next(self._numbers)
            definition.shared.append(number)
            members = re.sub(r"\b(__shared__|__device__|static)\b", "", tokens.join(start, end))
            edited[end] += (
                f" struct streamsched_layout_{number} {{ {members}; }};"
                f" [[maybe_unused]] static constexpr auto* streamsched_shared_{number} ="
                f" &::streamsched::SharedIn<streamsched_scope, {number},"
                f" sizeof(streamsched_layout_{number})>::entry;"
            )
            # Kernels cast these to vector types, and on a GPU they turn out to be aligned.
            storage = "static thread_local __attribute__((aligned(128))) "
        edited[first] = storage + edited[first]
        return end

    def _refer_to_dynamic_shared(self, outer: list[int], end: int) -> None:
        """Make each declarator a reference, which keeps the variable's type and address."""
        words, name, depth = self._words, None, 0
        for index in [*outer, end]:
            word = words[index]
            depth += (word == "<") - (word == ">")
            if word in (",", ";") and not depth and name is not None:
                self._edited[name] = f"(&{words[name]})"
                self._edited[index] = f" = ::streamsched::DynamicShared(){word}"
            elif word.isidentifier() and word not in ATTRIBUTES:
                name = index
