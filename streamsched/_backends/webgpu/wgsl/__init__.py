"""Reads the declarations of WGSL, since wgpu has no reflection. The source must be valid."""

from .constants import Constants
from .declarations import Declaration, Shader
from .flow import branches_on_memory, has_loops
from .layouts import Layout, layout_of
from .tokens import closer

__all__ = [
    "Constants",
    "Declaration",
    "Layout",
    "Shader",
    "branches_on_memory",
    "closer",
    "has_loops",
    "layout_of",
]
