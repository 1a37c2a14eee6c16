"""Compiled modules, their kernels, and turning a launch's arguments into a step."""

from . import sizes
from .drafts import spans_of
from .globals import Uses
from .kernel import Kernel, KernelAttributes, Module, compile_module, load_module, load_on
from .native import FIRST_ARGUMENT, Launcher
from .parameters import Address

__all__ = [
    "FIRST_ARGUMENT",
    "Address",
    "Kernel",
    "KernelAttributes",
    "Launcher",
    "Module",
    "Uses",
    "compile_module",
    "load_module",
    "load_on",
    "sizes",
    "spans_of",
]
