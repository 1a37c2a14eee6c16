"""A module's `override` constants, which `options=` and a launch's `block` set."""

from __future__ import annotations

import ast
import math
import re
from collections.abc import Mapping, Sequence

from ..._errors import CompileError
from ..program import Dim3
from .wgsl import Constants, Declaration, Shader, layout_of


def from_options(shader: Shader, options: Sequence[str]) -> dict[str, float]:
    known = {name: one for name, one in shader.declarations.items() if one.keyword == "override"}
    values = {}
    for option in options:
        match = re.fullmatch(r"-D\s*([^=\s]+)=(.+)", option)
        if match is None:
            raise CompileError(f"WGSL takes only options like -DNAME=VALUE, not {option!r}")
        if match[1] not in known:
            has = ", ".join(known) or "none"
            raise CompileError(f"{option}: there is no override {match[1]}; the module has {has}")
        values[match[1]] = value = _number(option, match[2])
        if isinstance(value, float) and _is_integer(shader, known[match[1]]):
            raise CompileError(f"{option}: {match[1]} takes an integer")
    return values


def settable(shader: Shader, entry: Declaration) -> dict[int, str]:
    """Return, by axis, the overrides that stand alone in an entry point's `@workgroup_size`."""
    sizes = Constants(shader, {}).parse(entry.attributes["workgroup_size"])
    names = [str(size.value) if isinstance(size, ast.Constant) else "" for size in sizes]
    found = {axis: shader.declarations.get(name) for axis, name in enumerate(names)}
    return {axis: one.name.text for axis, one in found.items() if one and one.keyword == "override"}


def workgroup_size(constants: Constants, entry: Declaration) -> Dim3:
    x, y, z, *_ = *constants.integers(entry.attributes["workgroup_size"]), 1, 1
    return x, y, z


def by_key(shader: Shader, values: Mapping[str, float]) -> tuple[tuple[str, float], ...]:
    """An override that has an `@id` goes only by that."""

    def key(name: str) -> str:
        number = shader.declarations[name].attributes.get("id")
        return str(Constants(shader, {}).integers(number)[0]) if number else name

    return tuple((key(name), value) for name, value in values.items())


def _number(option: str, text: str) -> float:
    try:
        value = ast.literal_eval({"true": "1", "false": "0"}.get(text, text))
        if type(value) in (int, float) and math.isfinite(value):
            return value  # type: ignore[no-any-return]
    except (SyntaxError, ValueError, OverflowError, RecursionError, MemoryError):
        pass
    raise CompileError(f"{option}: the value is a plain number, true or false")


def _is_integer(shader: Shader, override: Declaration) -> bool:
    constants = Constants(shader, {})
    if override.type:
        return "int" in str(layout_of(constants, override).members[0].dtype)
    try:
        constants.integers(override.value)
    except CompileError:
        return False
    return True
