"""Device arrays, and their way in from and out to other libraries."""

from . import dlpack, memory
from .addresses import reached, view_of_host
from .array import GUARD, Array, allocate, checked_dtype, checked_shape
from .dlpack import is_extension
from .memory import MemoryStatistics, array_in
from .operand import Operand, Running, inside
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
    "is_extension",
    "is_foreign_device_array",
    "memory",
    "reached",
    "view_of_host",
    "wrap",
]
