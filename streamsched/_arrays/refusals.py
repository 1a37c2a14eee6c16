"""Why an argument is no array that a task can use."""

from __future__ import annotations

import numpy as np

from .placeholder import Placeholder


def is_some_array(value: object) -> bool:
    """Whether it is any library's array. From NumPy 2.6 on, scalars speak DLPack too."""
    if isinstance(value, np.generic):
        return False
    return hasattr(type(value), "__dlpack__") or hasattr(value, "__cuda_array_interface__")


def not_an_array(label: str, value: object) -> Exception:
    if isinstance(value, Placeholder):
        return value._refusal(label)
    kind = type(value).__name__
    if is_some_array(value):
        return TypeError(f"{label} is another library's {kind}; pass sched.wrap(array)")
    return TypeError(f"{label} must be an Array or a NumPy array, not {kind}")
