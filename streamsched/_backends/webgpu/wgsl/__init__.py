"""Reads the declarations of WGSL, since wgpu has no reflection. The source must be valid."""

from .constants import Constants
from .declarations import Declaration, Shader
from .layouts import Layout, layout_of
from .tokens import closer

__all__ = ["Constants", "Declaration", "Layout", "Shader", "closer", "layout_of"]
