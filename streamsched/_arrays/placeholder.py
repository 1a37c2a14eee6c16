"""Arguments that a task's array or scalar is put in place of."""

from __future__ import annotations


class Placeholder:
    __slots__ = ()

    def _refusal(self, label: object) -> Exception:
        """Return the error for one that has got as far as an argument's checks."""
        raise NotImplementedError
