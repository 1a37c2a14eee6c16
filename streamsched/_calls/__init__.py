"""Copies, fills, uploads, downloads and functions, each planned once. Start at native.pyx."""

from . import uploads, values
from .adapters import adapt
from .checks import add_checks
from .downloads import is_downloaded
from .fills import ZEROS
from .native import (
    COPY,
    Downloads,
    Launchable,
    Mover,
    Replayable,
    Submitter,
    calls_function,
    copyable,
    name_of,
    run_function,
    submit_call,
)
from .parameter import Parameter, is_array, is_one_value
from .records import record

__all__ = [
    "COPY",
    "ZEROS",
    "Downloads",
    "Launchable",
    "Mover",
    "Parameter",
    "Replayable",
    "Submitter",
    "adapt",
    "add_checks",
    "calls_function",
    "copyable",
    "is_array",
    "is_downloaded",
    "is_one_value",
    "name_of",
    "record",
    "run_function",
    "submit_call",
    "uploads",
    "values",
]
