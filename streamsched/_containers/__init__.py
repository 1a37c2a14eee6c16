"""Walks nested arguments and results, finds the arrays in them, and rebuilds them."""

from .native import (
    PLAIN,
    Arguments,
    Converter,
    Spot,
    is_container,
    leaves,
    overwrite,
    read,
    replace,
    transform,
    unmarked,
)
from .walk import COPYABLE, items_of, paired

__all__ = [
    "COPYABLE",
    "PLAIN",
    "Arguments",
    "Converter",
    "Spot",
    "is_container",
    "items_of",
    "leaves",
    "overwrite",
    "paired",
    "read",
    "replace",
    "transform",
    "unmarked",
]
