"""Device arrays, and their way in from and out to other libraries."""

from . import dlpack, export, fields, memory
from .addresses import reached
from .array import GUARD, Array, DType, allocate, checked_dtype, checked_shape
from .export import outlive_closing
from .fields import leaves_of
from .libraries import CUPY, TORCH, Library, library_of
from .memory import MemoryStatistics, array_in
from .native import make_capsule, view_of, view_of_host
from .operand import Operand, Running, inside
from .placeholder import Placeholder
from .refusals import is_some_array, not_an_array
from .wrap import alias, is_foreign_device_array, located, wrap

__all__ = [
    "CUPY",
    "GUARD",
    "TORCH",
    "Array",
    "DType",
    "Library",
    "MemoryStatistics",
    "Operand",
    "Placeholder",
    "Running",
    "alias",
    "allocate",
    "array_in",
    "checked_dtype",
    "checked_shape",
    "dlpack",
    "export",
    "fields",
    "inside",
    "is_foreign_device_array",
    "is_some_array",
    "leaves_of",
    "library_of",
    "located",
    "make_capsule",
    "memory",
    "not_an_array",
    "outlive_closing",
    "reached",
    "view_of",
    "view_of_host",
    "wrap",
]
