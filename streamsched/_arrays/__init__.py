"""Device arrays, and their way in from and out to other libraries."""

from . import dlpack, memory
from .array import GUARD, Array, allocate, checked_dtype, checked_shape
from .export import Operand, Running, inside
from .memory import MemoryStatistics, array_in
from .wrap import is_foreign_device_array, wrap

__all__ = [
    "GUARD",
    "Array",
    "MemoryStatistics",
    "Operand",
    "Running",
    "allocate",
    "array_in",
    "checked_dtype",
    "checked_shape",
    "dlpack",
    "inside",
    "is_foreign_device_array",
    "memory",
    "wrap",
]
