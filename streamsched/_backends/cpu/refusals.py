"""What a host's compiler would take, but the CPU device lacks or a GPU's compiler refuses."""

from __future__ import annotations

import re
from collections.abc import Collection
from typing import NoReturn

from ..._compile import Declaration, Tokens
from ..._errors import CompileError

ASM = "asm", "__asm", "__asm__"

_LACKING = {
    "inline PTX": re.compile("|".join(ASM)),
    "textures or surfaces": re.compile(r"cuda(Texture|Surface)Object_t"),
    "clusters": re.compile(r"this_cluster|__cluster_dims__"),
    "thread_local variables, like a GPU": re.compile(r"thread_local"),
}
# A member may have been marked in its class.
_NOT_HOST_CODE = frozenset({"constexpr", "consteval", "typedef", "__shared__", "::", "operator"})
_NUMBERS = frozenset({"bool", "char", "short", "int", "long", "unsigned", "float", "double"})


def refuse(tokens: Tokens, index: int, reason: str) -> NoReturn:
    raise CompileError(f"{tokens.locate(index)}: error: {reason}")


def refuse_words(tokens: Tokens, vocabulary: Collection[str]) -> None:
    words = tokens.words
    lacking = {
        word: feature
        for feature, pattern in _LACKING.items()
        for word in filter(pattern.fullmatch, vocabulary)
    }
    for index, word in enumerate(words):
        # An empty `asm` is only a barrier to the optimiser.
        if word in lacking and not re.match(r'\w*\(""[:)]', "".join(words[index + 1 : index + 5])):
            refuse(tokens, index, f"the CPU device has no {lacking[word]}")
        elif word in ("(", "?", "case") and (extension := _gnu_extension(tokens, index)):
            refuse(tokens, index, f"{extension} is a GNU extension, which NVRTC refuses")


def _gnu_extension(tokens: Tokens, index: int) -> str | None:
    """GCC can refuse these only together with anonymous structs, which kernels do use."""
    words = tokens.words
    if words[index] == "(" and words[index + 1] == "{":
        return "a statement expression" if words[tokens.close(index + 1) - 1] == ";" else None
    if words[index] == "?" and words[index + 1] == ":":
        return "?: with no middle operand"
    if words[index] == "case" and words[index + 2] == ".":
        return "a range of cases" if words[index + 3] == "." else None
    return None


class HostCode:
    """Sees one source's declarations in order. Used by one thread."""

    def __init__(self, tokens: Tokens, default_device: bool) -> None:
        self._tokens = tokens
        self._default_device = default_device
        self._device_names: set[str] = set()

    def refuse(self, declaration: Declaration, own: set[str]) -> None:
        tokens = self._tokens
        if "__device__" in own:
            self._device_names.update(declaration.names)
        if (
            self._default_device
            or own & _NOT_HOST_CODE
            or not (declaration.names and tokens.balanced)
            or not self._device_names.isdisjoint(declaration.names)
        ):
            return
        name, start = declaration.names[0], declaration.outer[0]
        refused = "which a GPU's run-time compiler refuses; mark it __device__"
        if declaration.body is not None:
            refuse(tokens, start, f"{name} is a host function, {refused} or __global__")
        kind = tokens.words[start + (tokens.words[start] == "static")]
        if kind in _NUMBERS and not (declaration.is_function or "const" in own):
            refuse(tokens, start, f"{name} is a host variable, {refused} or __constant__")
