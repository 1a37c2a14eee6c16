"""`check=True`: tells a kernel what memory is its task's, and hears what it did wrong."""

from __future__ import annotations

import ctypes
from collections.abc import Iterable

from ..._errors import HazardError
from ..program import Inspection, Span
from . import abi


class HostInspection(Inspection):
    """Its launch fills it in, and then its verdict reads it. A graph's replays take turns."""

    def __init__(self, spans: Iterable[Span]) -> None:
        merged: list[Span] = []
        for span in sorted(spans, key=lambda span: (span.start, -span.stop)):
            if not merged or span.start >= merged[-1].stop:
                merged.append(span)
                continue
            start, stop, label, writable = merged[-1]
            merged[-1] = Span(start, max(stop, span.stop), label, writable or span.writable)
        rows = (
            abi.Span(start, stop, label.encode(errors="replace"), writable)
            for start, stop, label, writable in merged
        )
        self._native = abi.Inspection((abi.Span * len(merged))(*rows), len(merged))
        self.address = ctypes.addressof(self._native)

    def judge(self, name: str) -> None:
        if finding := self._native.finding:
            self._native.finding = b""
            raise HazardError(f"{name}: {finding.decode(errors='replace')}")
