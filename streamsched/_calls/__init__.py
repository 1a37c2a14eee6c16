"""Copies, fills, uploads, downloads and functions, each planned once. Start at native.pyx."""

from . import uploads, values
from .checks import add_checks
from .downloads import is_downloaded
from .fills import ZEROS
from .functions import calls_function, run_on_host, run_on_stream
from .native import (
    COPY,
    Downloads,
    Launchable,
    Replayable,
    Submitter,
    copyable,
    name_of,
    submit_call,
)
from .parameter import Parameter, is_array, is_one_value
from .records import record

__all__ = [
    "COPY",
    "ZEROS",
    "Downloads",
    "Launchable",
    "Parameter",
    "Replayable",
    "Submitter",
    "add_checks",
    "calls_function",
    "copyable",
    "is_array",
    "is_downloaded",
    "is_one_value",
    "name_of",
    "record",
    "run_on_host",
    "run_on_stream",
    "submit_call",
    "uploads",
    "values",
]
