"""A graph's parameters."""

from __future__ import annotations

from typing import Any

import numpy as np

from .._arrays import Array, Placeholder
from .._containers import is_container, unmarked
from .._torch import tensors


class Parameter(Placeholder):
    """Stands for a scalar or an array in a capture. Each replay may give it another value.

    An array's values have the shape, the dtype, the strides and the device of its default.
    """

    __slots__ = ("_default",)

    def __init__(self, default: Any) -> None:
        if not is_one_value(default):
            raise TypeError(
                f"a Parameter stands for one scalar or one array, not {type(default).__name__}"
            )
        self._default = default

    @property
    def default(self) -> Any:
        return self._default

    def __repr__(self) -> str:
        shown = self._default
        if is_array(shown) and not isinstance(shown, Array | Placeholder):
            return f"Parameter(<{type(shown).__name__} {shown.dtype}{list(shown.shape)}>)"
        return f"Parameter({shown!r})"

    def _refusal(self, label: object) -> Exception:
        return TypeError(f"{label} is a Parameter, which only a task inside a capture takes")


def is_one_value(value: object) -> bool:
    """Whether a parameter can stand for it."""
    return not (is_container(value) or isinstance(value, Parameter) or unmarked(value)[1])


def is_array(value: object) -> bool:
    """A placeholder that is no parameter stands for an array."""
    if isinstance(value, Placeholder):
        return not isinstance(value, Parameter)
    return isinstance(value, Array | np.ndarray) or tensors.is_on_host(value)
