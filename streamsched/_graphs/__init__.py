"""Tasks recorded once, to be replayed as one."""

from .graph import Graph, capturing

__all__ = ["Graph", "capturing"]
