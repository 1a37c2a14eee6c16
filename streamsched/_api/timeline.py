"""Renders spans."""

from __future__ import annotations

from typing import Any


def to_json(spans: Any) -> str:
    raise NotImplementedError


def to_svg(spans: Any) -> str:
    raise NotImplementedError
