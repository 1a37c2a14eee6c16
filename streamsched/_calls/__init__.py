"""Turns a launch, a copy or a function into steps."""

from . import downloads, general, sizes, uploads, values
from .binder import Launcher, is_container, overwrite, read
from .capture import Capture, Captured, stand_ins
from .containers import Spot, transform, unmarked
from .dispatch import dispatch
from .globals import Uses
from .kernel import Kernel, KernelAttributes, Module, compile_module, load_module
from .operands import Arguments, copyable, mirrored, operand
from .parameters import Address
from .placeholders import Parameter, is_array, is_one_value, leaves
from .recipes import not_a_kernel
from .recording import Inlet, Recording
from .refusals import is_some_array, not_an_array
from .submission import Plan, name_of, submit
from .submitter import (
    DIVISIBLE,
    ONE,
    UNSIGNED,
    WIDE,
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
    "Inlet",
    "Kernel",
    "KernelAttributes",
    "Launcher",
    "Module",
    "Parameter",
    "Plan",
    "Recording",
    "Repeat",
    "Specialised",
    "Spot",
    "Submitter",
    "Uses",
    "compile_module",
    "copyable",
    "dispatch",
    "downloads",
    "general",
    "is_array",
    "is_container",
    "is_one_value",
    "is_some_array",
    "leaves",
    "load_module",
    "mirrored",
    "name_of",
    "not_a_kernel",
    "not_an_array",
    "operand",
    "overwrite",
    "read",
    "sizes",
    "stand_ins",
    "submit",
    "traits",
    "transform",
    "unmarked",
    "uploads",
    "values",
]
