"""Turns a launch, a copy or a function into steps."""

from . import downloads, general, sizes, uploads, values
from .binder import Launcher, overwrite, read
from .containers import Spot, transform, unmarked
from .globals import Uses
from .kernel import Kernel, KernelAttributes, Module, compile_module, load_module
from .operands import Arguments, copyable, operand
from .parameters import Address
from .recipes import not_a_kernel
from .refusals import not_an_array
from .submission import Capture, Captured, submit
from .submitter import (
    DIVISIBLE,
    ONE,
    UNSIGNED,
    WIDE,
    Recording,
    Repeat,
    Specialised,
    Submitter,
    traits,
)

__all__ = [
    "DIVISIBLE",
    "ONE",
    "UNSIGNED",
    "WIDE",
    "Address",
    "Arguments",
    "Capture",
    "Captured",
    "Kernel",
    "KernelAttributes",
    "Launcher",
    "Module",
    "Recording",
    "Repeat",
    "Specialised",
    "Spot",
    "Submitter",
    "Uses",
    "compile_module",
    "copyable",
    "downloads",
    "general",
    "load_module",
    "not_a_kernel",
    "not_an_array",
    "operand",
    "overwrite",
    "read",
    "sizes",
    "submit",
    "traits",
    "transform",
    "unmarked",
    "uploads",
    "values",
]
