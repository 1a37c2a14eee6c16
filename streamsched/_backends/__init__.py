"""The drivers, behind one interface. Importing this loads no driver."""

from .base import DEFAULT_STREAMS, Backend, Platform
from .commands import HOST, Command, Copy, Fill, GraphNode, Launch, Replay
from .device import Clocks, Device, Limits
from .discovery import BACKENDS, GPU_BACKENDS, devices, platform, resolve
from .program import CacheConfig, Function, Global, Inspection, Library, Span

__all__ = [
    "BACKENDS",
    "DEFAULT_STREAMS",
    "GPU_BACKENDS",
    "HOST",
    "Backend",
    "CacheConfig",
    "Clocks",
    "Command",
    "Copy",
    "Device",
    "Fill",
    "Function",
    "Global",
    "GraphNode",
    "Inspection",
    "Launch",
    "Library",
    "Limits",
    "Platform",
    "Replay",
    "Span",
    "devices",
    "platform",
    "resolve",
]
