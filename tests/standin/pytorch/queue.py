"""Puts Python functions on the stand-in's streams, as a GPU's kernels would be."""

from __future__ import annotations

import atexit
import ctypes
import functools
import itertools
import traceback
from collections.abc import Callable, Iterable
from ctypes import POINTER, c_bool, c_char_p, c_double, c_int, c_size_t, c_uint, c_uint64, c_void_p

import torch

from .. import rehearsed
from ..build import SONAMES

_LAUNCH_FAILED = 719


class _Span(ctypes.Structure):
    _fields_ = (("start", c_void_p), ("size", c_size_t), ("writes", c_bool))


class _Operator(ctypes.Structure):
    _fields_ = (
        ("name", c_char_p), ("spans", POINTER(_Span)), ("count", c_uint), ("key", c_uint64),
        ("seconds", c_double),
    )  # fmt: skip


#: The driver keeps the pointer.
_lasting_name = functools.cache(str.encode)


class Queue:
    """Any thread may use it. Its work runs on the stand-in's threads."""

    def __init__(self, runtime: ctypes.CDLL) -> None:
        self._runtime, self._driver = runtime, ctypes.CDLL(SONAMES["cuda"])
        self._keys = itertools.count(1)
        self._pending: dict[int, Callable[[], object]] = {}
        #: A graph may be replayed at any time.
        self._captured: dict[int, Callable[[], object]] = {}
        self._performer = ctypes.CFUNCTYPE(c_int, c_uint64)(self._perform)
        self._driver.standin_set_performer(self._performer)
        atexit.register(self._close)

    def put(
        self,
        name: str,
        work: Callable[[], object],
        accesses: Iterable[tuple[torch.Tensor, bool]] = (),
        seconds: float = 0,
    ) -> None:
        """Enqueue on the current stream. Each access is a tensor, and whether it is written."""
        spans = [
            _Span(tensor.data_ptr(), tensor.nbytes, writes)
            for tensor, writes in accesses
            if tensor.numel() and _has_no_gaps(tensor)
        ]
        key = next(self._keys)
        (self._captured if torch.cuda.is_current_stream_capturing() else self._pending)[key] = work
        table = (_Span * len(spans))(*spans)
        given = _Operator(_lasting_name(name), table, len(spans), key, seconds)
        stream = torch._C._cuda_getCurrentRawStream(torch.cuda.current_device())
        status = self._runtime.standin_launch(c_void_p(stream), ctypes.byref(given))
        if status or not rehearsed().is_threaded():
            self._pending.pop(key, None)
        if status:
            self._runtime.cudaGetLastError()
            raise torch.cuda.CudaError(status)

    def _perform(self, key: int) -> int:
        try:
            with torch.inference_mode(), torch.autocast("cpu", enabled=False):
                (self._pending.pop(key, None) or self._captured[key])()
        except BaseException:  # Such as an index out of range, on which a GPU faults too.
            traceback.print_exc()
            return _LAUNCH_FAILED
        return 0

    def _close(self) -> None:
        """No stream's thread may be in Python while the interpreter ends."""
        rehearsed().release()
        rehearsed().drain()
        self._driver.standin_set_performer(None)


def _has_no_gaps(tensor: torch.Tensor) -> bool:
    reach = sum((size - 1) * step for size, step in zip(tensor.shape, tensor.stride(), strict=True))
    return reach + 1 == tensor.numel()
