"""The drivers, behind one interface. Importing this loads no driver."""

from .base import Backend, Platform
from .commands import HOST, Command, Copy, Fill, GraphNode, Launch, Replay
from .device import Clocks, Device, Limits
from .discovery import BACKENDS, GPU_BACKENDS, devices, name_of_device, platform, resolve
from .program import CacheConfig, Function, Global, Library

__all__ = [
    "BACKENDS",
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
    "Launch",
    "Library",
    "Limits",
    "Platform",
    "Replay",
    "devices",
    "name_of_device",
    "platform",
    "resolve",
]
