"""When each task ran, and on which stream."""

from .trace import Span, Trace

__all__ = ["Span", "Trace"]
