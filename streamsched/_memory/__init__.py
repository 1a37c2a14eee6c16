"""Views of memory, the allocators, and the plans for copies."""

from .addresses import AddressBook, Extent
from .allocator import CachingAllocator, Export
from .blocks import MAX_SLOT, Allocation
from .copier import Copier
from .host import copy_on_host, raw
from .layout import Shape
from .pacing import PIECE, paced
from .view import MAX_DIMENSIONS, View, host_view, ndarray_at

__all__ = [
    "MAX_DIMENSIONS",
    "MAX_SLOT",
    "PIECE",
    "AddressBook",
    "Allocation",
    "CachingAllocator",
    "Copier",
    "Export",
    "Extent",
    "Shape",
    "View",
    "copy_on_host",
    "host_view",
    "ndarray_at",
    "paced",
    "raw",
]
