"""Finds out whether a tensor was changed while a task had borrowed it."""

from __future__ import annotations

import threading
import weakref
from typing import Any, Final

from .._errors import HazardError

#: Guards the accounts.
_lock: Final = threading.RLock()


class _Account:
    """Tells the changes that functions make to a tensor and its views from all others."""

    def __init__(self, base: Any) -> None:
        self._base = base
        self._by_functions = self._frozen = self._writers = 0

    @property
    def by_others(self) -> int:
        return self._frozen if self._writers else self._base._version - self._by_functions

    def add_writers(self, count: int) -> None:
        self._frozen = self.by_others
        self._writers += count
        self._by_functions = self._base._version - self._frozen


_accounts: Final[weakref.WeakValueDictionary[int, _Account]] = weakref.WeakValueDictionary()


class Loans:
    """One function's tensors. Enter it around the function. Any thread may use it."""

    def __init__(self, call: str) -> None:
        self._call = call
        self._lent: list[tuple[_Account, object]] = []
        self._counts: list[int] = []
        self._written: list[_Account] = []
        self._changed: object = None

    def add(self, tensor: Any, label: object, may_write: bool) -> None:
        if tensor.is_inference():  # It has no version.
            return
        base = tensor if tensor._base is None else tensor._base
        with _lock:
            account = _accounts.setdefault(id(base), _Account(base))
            self._lent.append((account, label))
            self._counts.append(account.by_others)
        if may_write:
            self._written.append(account)

    def look(self) -> None:
        """Note any change so far."""
        with _lock:
            for (account, label), count in zip(self._lent, self._counts, strict=True):
                if account.by_others != count:
                    self._changed = label

    def forgive(self) -> None:
        """Accept the changes since the last look."""
        with _lock:
            self._counts = [account.by_others for account, _ in self._lent]

    def __enter__(self) -> None:
        self._require_unchanged()
        self._add_writers(1)

    def __exit__(self, kind: object, error: object, traceback: object) -> None:
        self._add_writers(-1)
        if kind is None:
            self._require_unchanged()

    def _add_writers(self, count: int) -> None:
        with _lock:
            for account in self._written:
                account.add_writers(count)

    def _require_unchanged(self) -> None:
        self.look()
        if self._changed is not None:
            raise HazardError(
                f"{self._call}: {self._changed}, or a view of the same tensor, was changed while "
                "the task had borrowed it; await the task first, or pass a clone. A function that "
                "changes it must take it unmarked, as an argument or in uses="
            )
