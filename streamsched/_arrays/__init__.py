"""Device arrays, and their way in from and out to other libraries."""

from . import dlpack, memory, tensors
from .addresses import reached, view_of_host
from .array import GUARD, Array, DType, allocate, checked_dtype, checked_shape
from .dlpack import is_extension
from .export import outlive_closing
from .memory import MemoryStatistics, array_in
from .operand import Operand, Running, inside
from .placeholder import Placeholder
from .wrap import alias, is_foreign_device_array, wrap

__all__ = [
    "GUARD",
    "Array",
    "DType",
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
    "inside",
    "is_extension",
    "is_foreign_device_array",
    "memory",
    "outlive_closing",
    "reached",
    "tensors",
    "view_of_host",
    "wrap",
]
