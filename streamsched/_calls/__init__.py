"""Turns a launch, a copy or a function into steps."""

from . import downloads, general, uploads, values
from .binder import Launcher, is_container, overwrite, read
from .capture import Capture, Captured, stand_ins
from .containers import Spot, transform, unmarked
from .dispatch import dispatch
from .kernel import Kernel, KernelAttributes, Module, compile_module, load_module
from .operands import copyable, mirrored, operand
from .placeholders import Parameter, is_array, leaves
from .recording import Inlet, Recording
from .submission import Plan, name_of, submit
from .submitter import Submitter

__all__ = [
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
    "Spot",
    "Submitter",
    "compile_module",
    "copyable",
    "dispatch",
    "downloads",
    "general",
    "is_array",
    "is_container",
    "leaves",
    "load_module",
    "mirrored",
    "name_of",
    "operand",
    "overwrite",
    "read",
    "stand_ins",
    "submit",
    "transform",
    "unmarked",
    "uploads",
    "values",
]
