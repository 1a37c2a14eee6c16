"""All that a pipeline is built from, as plain data."""

from __future__ import annotations

from typing import NamedTuple


class Recipe(NamedTuple):
    text: str
    #: With none, the text is only checked.
    entry: str | None = None
    #: Binding numbers, all in group 0. Every storage binding is `read_write`.
    storage: tuple[int, ...] = ()
    uniform: tuple[int, ...] = ()
    #: By name, or by `@id` where there is one.
    overrides: tuple[tuple[str, float], ...] = ()
