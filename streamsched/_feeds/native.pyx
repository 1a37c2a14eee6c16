# cython: boundscheck=False, wraparound=False
"""What each batched request passes through: its admission, and the lines that it waits in."""

cimport cython
cimport numpy as cnp
from libc.string cimport memcpy

from streamsched._calls.native cimport bytes_of
from streamsched._engine.native cimport Future, Row
from streamsched._runtime.native cimport RuntimeBase, Scope

from collections import OrderedDict, deque

import numpy as np

from .._containers import is_container, items_of
from .._engine import Failure, clear_frames
from . import stacking

cnp.import_array()

#: A priority that has been passed so often goes next, as a task does.
cdef int _PATIENCE = 16
cdef int _MAX_DEPTH = 64


@cython.final
cdef class Request:
    cdef readonly Intake intake
    #: Its layout, as stacking.py describes that, and the user's key. A batch has only one kind.
    cdef readonly tuple kind
    cdef readonly list parts
    cdef readonly Future task
    cdef readonly int priority
    #: The tasks of its batch, once it is in one.
    cdef public list batch
    cdef Py_ssize_t size, nbytes

    def explain(self):
        return self.intake._explain(self)


cdef class Intake:
    """Any thread may call it, and one at a time `_take`. A subclass has `_ask` and `_explain`."""

    cdef object __weakref__
    cdef RuntimeBase runtime
    cdef object key, size, max_size, arrivals
    cdef bint is_stacked
    #: For each priority: a line for each kind, which take turns; and how often it was passed.
    cdef list lines
    cdef int passed[3]
    #: Whether a new request has to `_ask` for a batch.
    cdef public bint _has_room

    def __init__(self, RuntimeBase runtime not None, max_size, key, size, bint is_stacked):
        self.runtime, self.max_size, self.key, self.size = runtime, max_size, key, size
        self.is_stacked, self._has_room, self.arrivals = is_stacked, True, deque()
        self.lines = [OrderedDict(), OrderedDict(), OrderedDict()]

    def __call__(self, given):
        cdef RuntimeBase runtime = self.runtime
        cdef Scope scope = runtime._admit("a request").off_stream()
        cdef Row row = runtime._row("request")
        cdef Request request = Request.__new__(Request)
        request.intake, request.priority, request.parts, failure = self, scope.priority, [], None
        try:
            self._read(request, scope, given)
        except Exception as error:
            clear_frames(error)
            failure = Failure("request", error)
        row.add_promise(request, request.nbytes)
        try:
            request.task = runtime._submit(row, scope)
            if failure is not None:
                runtime.engine.settle([request.task], [None], failure)
                return request.task
            self.arrivals.append(request)
            if self._has_room:
                self._ask(not self.is_stacked)
        except BaseException:  # After an interrupt nothing might ever end it.
            engine = runtime.engine
            engine.cancel([one for one in engine.unfinished() if request_of(one) is request])
            raise
        return request.task

    cdef int _read(self, Request request, Scope scope, given) except -1:
        request.size = 1 if self.size is None else stacking.size_of(self.size(given), self.max_size)
        key = None if self.key is None else self.key(given)
        hash(key)
        if self.is_stacked:
            request.kind = _layout(request, scope, given, 0), key
        else:
            given, request.nbytes = stacking.copied(given)
            request.kind, request.parts = (None, key), [given]
        return 0

    def _has_waiting(self):
        return bool(self.arrivals) or any(self.lines)

    def _take(self):
        """Return a batch, which may be empty, and the tasks that were given up."""
        cdef Request request
        cdef list batch = [], unwanted = []
        cdef int level, first = -1
        while self.arrivals:
            request = self.arrivals.popleft()
            if (line := self.lines[request.priority].get(request.kind)) is None:
                line = self.lines[request.priority][request.kind] = deque()
            line.append(request)
        for level in range(3):
            if self.lines[level] and (first < 0 or self.passed[first] < _PATIENCE):
                first = level
        if first < 0:
            return batch, unwanted
        for level in range(3):
            is_passed = self.lines[level] and level != first
            self.passed[level] = self.passed[level] + 1 if is_passed else 0
        kind, room = next(iter(self.lines[first])), self.max_size
        self.lines[first].move_to_end(kind)
        for level in first, 2, 1, 0:  # The others may fill it up.
            line = self.lines[level].get(kind)
            while line and (<Request>line[0]).size <= room:
                request = line.popleft()
                if request.task.finished or (request.task.abandoned and not request.task.claims):
                    unwanted.append(request.task)
                else:
                    batch.append(request)
                    room -= request.size
            if line is not None and not line:
                del self.lines[level][kind]
        return batch, unwanted


def request_of(Future task not None):
    owner = None if task._payload is None else task._payload.call
    return owner if type(owner) is Request else None


cdef object _layout(Request request, Scope scope, value, int depth):
    """Add a value's leaves to a request's parts, arrays as their bytes."""
    if type(value) is not dict and not (type(value) is cnp.ndarray and cnp.PyArray_ISNUMBER(value)):
        value, is_array = stacking.as_array(value)
    else:
        is_array = type(value) is not dict
    if is_array:
        request.parts.append(data := bytes_of(scope, "batched", "an array of the request", value))
        request.nbytes += len(<bytes>data)
        return value.shape, (<cnp.ndarray>value).descr
    if not is_container(value):
        request.parts.append(value)
        return None
    if depth == _MAX_DEPTH:
        raise ValueError(f"batched: the request is nested past the limit of {_MAX_DEPTH} levels")
    cdef dict items = value if type(value) is dict else dict(items_of(value))
    layouts = [_layout(request, scope, item, depth + 1) for item in items.values()]
    return type(value), tuple(items), tuple(layouts)


def copied_rows(cnp.ndarray array not None):
    """NumPy would give up the GIL for each, and getting that back costs more than the copy."""
    if not (cnp.PyArray_IS_C_CONTIGUOUS(array) and cnp.PyArray_ISNUMBER(array)) or not array.size:
        return [row.copy() for row in array]
    cdef Py_ssize_t count = len(array), size = array.nbytes // count, at
    cdef list found = []
    shape, dtype = (<object>array).shape[1:], array.descr
    for at in range(count):
        found.append(row := np.empty(shape, dtype))
        memcpy(cnp.PyArray_DATA(row), <char*>cnp.PyArray_DATA(array) + at * size, size)
    return found
