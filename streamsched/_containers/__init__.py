"""Walks nested arguments and results, finds the arrays in them, and rebuilds them."""

from .native import (
    Arguments,
    Spot,
    is_container,
    leaves,
    overwrite,
    read,
    replace,
    transform,
    unmarked,
)

__all__ = [
    "Arguments",
    "Spot",
    "is_container",
    "leaves",
    "overwrite",
    "read",
    "replace",
    "transform",
    "unmarked",
]
