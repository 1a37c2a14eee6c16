"""Reads PTX: its functions and variables, their instructions, and what those touch."""

from .body import (
    Address,
    Body,
    Instruction,
    Operand,
    Real,
    Register,
    Symbol,
    flatten,
    read_body,
    real,
)
from .effects import BLIND_CALLS, Effects
from .module import BITS, BLOCKWISE, Function, Module, Variable, lay_out, read_module, read_number
from .reach import closure

__all__ = [
    "BITS", "BLIND_CALLS", "BLOCKWISE", "Address", "Body", "Effects", "Function", "Instruction",
    "Module", "Operand", "Real", "Register", "Symbol", "Variable", "closure", "flatten", "lay_out",
    "read_body", "read_module", "read_number", "real",
]  # fmt: skip
