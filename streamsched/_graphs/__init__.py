"""Tasks recorded once, to be replayed as one."""

from .graph import Graph

__all__ = ["Graph"]
