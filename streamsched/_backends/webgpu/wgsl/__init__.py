"""Reads the declarations of WGSL, since wgpu has no reflection. The source must be valid."""

from .constants import Constants
from .declarations import Declaration, Shader
from .layouts import Layout, layout_of

__all__ = ["Constants", "Declaration", "Layout", "Shader", "layout_of"]
