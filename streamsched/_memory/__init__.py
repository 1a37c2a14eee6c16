"""Views of memory, the allocators, and the plans for copies."""

from .allocator import CachingAllocator
from .copier import Copier
from .dtypes import EXTENSIONS, dtype_named, is_extension
from .host import copy_on_host, fill_on_host, raw
from .layout import Shape, fill_commands
from .native import (
    MAX_DIMENSIONS,
    MAX_SLOT,
    AddressBook,
    Allocation,
    Export,
    Extent,
    View,
    host_view,
    ndarray_at,
)
from .pacing import paced

__all__ = [
    "EXTENSIONS",
    "MAX_DIMENSIONS",
    "MAX_SLOT",
    "AddressBook",
    "Allocation",
    "CachingAllocator",
    "Copier",
    "Export",
    "Extent",
    "Shape",
    "View",
    "copy_on_host",
    "dtype_named",
    "fill_commands",
    "fill_on_host",
    "host_view",
    "is_extension",
    "ndarray_at",
    "paced",
    "raw",
]
