"""Turns a launch, a copy or a function into steps."""

from . import downloads, general, uploads, values
from .binder import Launcher, overwrite, read
from .containers import Spot, transform
from .kernel import Kernel, KernelAttributes, Module, compile_module, load_module
from .operands import copyable, operand
from .submission import Capture, Captured, submit
from .submitter import Recording, Submitter

__all__ = [
    "Capture",
    "Captured",
    "Kernel",
    "KernelAttributes",
    "Launcher",
    "Module",
    "Recording",
    "Spot",
    "Submitter",
    "compile_module",
    "copyable",
    "downloads",
    "general",
    "load_module",
    "operand",
    "overwrite",
    "read",
    "submit",
    "transform",
    "uploads",
    "values",
]
