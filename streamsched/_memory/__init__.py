"""Views of memory, the allocators, and the plans for copies."""

from .allocator import CachingAllocator, Export
from .blocks import Allocation
from .copier import Copier
from .host import ndarray_at, raw
from .layout import Shape
from .view import View, host_view

__all__ = [
    "Allocation",
    "CachingAllocator",
    "Copier",
    "Export",
    "Shape",
    "View",
    "host_view",
    "ndarray_at",
    "raw",
]
