"""Rewrites preprocessed CUDA C++ as plain C++, keeping every token on its line.

Macros alone cannot do it: they cannot tell `extern __shared__` from `__shared__`, list a module's
globals, or reach into a kernel's body. What the inserted code means is in the shim's headers.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NoReturn

from ..._errors import CompileError
from ..scan import ATTRIBUTES, Declaration, Tokens, declarations, is_constant, own_words, variables

#: Goes before each kernel name that is put through the preprocessor with the source.
REQUEST = "__streamsched_request__"

_SPACES = frozenset({"__device__", "__constant__", "__managed__"})
_DROPPED = _SPACES | {"__host__", "__grid_constant__"}
# A member may have been marked in its class.
_NOT_HOST_CODE = frozenset({"constexpr", "consteval", "typedef", "__shared__", "::", "operator"})
_NUMBERS = frozenset({"bool", "char", "short", "int", "long", "unsigned", "float", "double"})
_READS_FRESH = re.compile(r"volatile|atomic[A-Z]\w*|__threadfence\w*|__ldc[gv]")
_LACKING = {
    "inline PTX": re.compile(r"asm|__asm|__asm__"),
    "textures or surfaces": re.compile(r"cuda(Texture|Surface)Object_t"),
    "__activemask; get the mask from __ballot_sync instead": re.compile(r"__activemask"),
    "thread_local variables, like a GPU": re.compile(r"thread_local"),
}
_SIGNED_INDEX = re.compile(
    r"(?<!unsigned )(?<!unsigned long )\b(int|long|int\d+_t) (const )?\w+ (=|\( \))[^;]*threadIdx"
)
_VOLATILE_NAME = re.compile(r"^[\w :*&]*?(\w+) ?[=\[,);]")
_ASSIGNMENT = re.compile(r"[-+*/%&|^]?=")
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


@dataclass(frozen=True)
class Unit:
    text: str
    definitions: list[Definition]
    #: The requested kernel names, with macros expanded.
    requests: list[str]


def translate(text: str, numbers: Iterator[int], *, default_device: bool) -> Unit:
    """Translate one source. `numbers` supplies names that are unique across linked sources."""
    return _Translator(Tokens(text), numbers, default_device).run()


class _Translator:
    """Collects edits to the tokens. Used once, by one thread."""

    def __init__(self, tokens: Tokens, numbers: Iterator[int], default_device: bool) -> None:
        self._tokens = tokens
        self._words = tokens.words
        self._edited = list(tokens.words)
        self._numbers = numbers
        self._default_device = default_device
        self._vocabulary = set(tokens.words)
        self._reads_fresh = any(map(_READS_FRESH.fullmatch, self._vocabulary))
        self._device_names: set[str] = set()

    def run(self) -> Unit:
        self._refuse_what_is_lacking()
        tokens, requests, definitions = self._tokens, [], []
        for index, word in enumerate(self._words):
            if word == REQUEST:
                end = tokens.find(";", index)
                requests.append(tokens.join(index + 1, end))
                self._erase(index, end + 1)
            elif word in _DROPPED:
                self._edited[index] = ""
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
        return Unit(text, definitions, requests)

    def _refuse(self, index: int, reason: str) -> NoReturn:
        raise CompileError(f"{self._tokens.locate(index)}: error: {reason}")

    def _erase(self, start: int, stop: int) -> None:
        self._edited[start:stop] = [""] * (stop - start)

    def _refuse_what_is_lacking(self) -> None:
        for feature, pattern in _LACKING.items():
            if found := set(filter(pattern.fullmatch, self._vocabulary)):
                for index, word in enumerate(self._words):
                    # An empty `asm` is only a barrier to the optimiser.
                    if word in found and not re.match(r'\w*\(""[:)]', self._after(index)):
                        self._refuse(index, f"the CPU device has no {feature}")

    def _after(self, index: int) -> str:
        return "".join(self._words[index + 1 : index + 5])

    def _rewrite(self, declaration: Declaration) -> Definition:
        words = self._words
        span = range(declaration.start, min(declaration.stop, self._tokens.count))
        own = {words[index] for index in declaration.outer}
        definition = Definition(declaration.names, frozenset(words[span.start : span.stop]))
        definition.is_template = words[declaration.start] == "template"
        definition.signed_index = "threadIdx" in definition.mentions and bool(
            _SIGNED_INDEX.search(" ".join(words[span.start : span.stop]))
        )
        if "__global__" in own:
            self._rewrite_kernel(declaration, definition)
        elif own & _SPACES and not declaration.is_function:
            if not own & {"extern", "__shared__"}:
                self._export(declaration, definition)
        else:
            self._refuse_host_code(declaration, own)
        volatile: set[str] = set()
        outer = set(declaration.outer)
        shared_end = static_end = 0  # So that no statement is read twice.
        for index in span:
            if words[index] == "volatile":
                volatile.update(_VOLATILE_NAME.findall(self._tokens.join(index, index + 12)))
            elif words[index] in volatile:
                self._keep_in_step(index)
            elif words[index] == "__shared__" and index >= shared_end:
                shared_end = self._rewrite_shared(index, index in outer, definition)
            elif words[index] == "static" and index >= static_end and index not in outer:
                static_end = self._note_static(index, definition)
            elif words[index] == "virtual" or self._declares_function_pointer(index):
                definition.calls_blindly = True
            elif words[index] in ("while", "for"):
                definition.may_spin |= self._add_poll(index)
            elif words[index] == "__nanosleep":
                definition.may_spin |= self._reads_fresh
        return definition

    def _refuse_host_code(self, declaration: Declaration, own: set[str]) -> None:
        if "__device__" in own:
            self._device_names.update(declaration.names)
        if (
            self._default_device
            or own & _NOT_HOST_CODE
            or not (declaration.names and self._tokens.balanced)
            or not self._device_names.isdisjoint(declaration.names)
        ):
            return
        name, start = declaration.names[0], declaration.outer[0]
        refused = "which a GPU's run-time compiler refuses; mark it __device__"
        if declaration.body is not None:
            self._refuse(start, f"{name} is a host function, {refused} or __global__")
        if self._words[start] in _NUMBERS and not (declaration.is_function or "const" in own):
            self._refuse(start, f"{name} is a host variable, {refused} or __constant__")

    def _rewrite_kernel(self, declaration: Declaration, definition: Definition) -> None:
        tokens, words, bounds = self._tokens, self._words, "()"
        instantiates = definition.is_template and words[declaration.start + 1] != "<"
        for index in declaration.outer:
            if words[index] == "__global__":
                self._edited[index] = (
                    "" if instantiates else "inline __attribute__((always_inline))"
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

    def _rewrite_shared(self, marker: int, is_global: bool, definition: Definition) -> int:
        """Return the declaration's end."""
        tokens, words, edited = self._tokens, self._words, self._edited
        start, end = self._statement_start(marker), tokens.find(";", marker)
        outer = list(tokens.outer(start, end))
        own = [words[index] for index in outer]
        if "=" in own:
            self._refuse(marker, "a __shared__ variable cannot have an initialiser")
        for index in outer:
            if words[index] in ("__shared__", "static", "extern"):
                edited[index] = ""
        # `alignas` may only come first.
        first = next(
            (i for i in outer if edited[i] and words[i] != "(" and words[i] not in ATTRIBUTES), end
        )
        if "extern" in own:
            for index in outer:
                if words[index : index + 2] == ["[", "]"]:
                    edited[index - 1 : index + 2] = [f"(*const {words[index - 1]})", "", ""]
                elif words[index] == "," and words[index - 1] == "]":
                    edited[index] = " = ::streamsched::DynamicShared(),"
            edited[end] = " = ::streamsched::DynamicShared();"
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
        if is_global or "extern" not in own:
            edited[first] = "static thread_local " + edited[first]
        return end

    def _keep_in_step(self, name: int) -> None:
        """Rewrite the statement `name[...] += value;`, if that is what starts here."""
        tokens, words = self._tokens, self._words
        if words[name + 1] != "[" or words[name - 1] not in (";", "{", "}", ")", "else"):
            return
        operator = name + 1
        while words[operator] == "[":
            operator = tokens.close(operator) + 1
        end = tokens.find(";", operator)
        value = {words[index] for index in tokens.outer(operator, end)}
        if _ASSIGNMENT.fullmatch(words[operator]) and value.isdisjoint(",{)"):
            self._edited[operator] += f" ::streamsched::in_step({operator},"
            self._edited[end] = f"), ::streamsched::keep_step({end});"

    def _add_poll(self, keyword: int) -> bool:
        """Make a loop that might wait on memory give way now and then. Return whether it does."""
        tokens, words = self._tokens, self._words
        opening, closing = keyword + 1, tokens.close(keyword + 1)
        inside = [words[index] for index in tokens.outer(opening + 1, closing)]
        endless = inside in (["true"], ["1"], [";", ";"])
        if not (endless or self._reads_fresh) or inside in ([], ["0"], ["false"]):
            return False
        if words[keyword] == "for" and inside[-1] == ";":
            self._edited[closing] = "::streamsched::poll())"
        elif words[keyword] == "while" and not {"=", "{"}.intersection(inside):
            self._edited[opening] = "(::streamsched::poll(), "
        else:
            return False
        return True
