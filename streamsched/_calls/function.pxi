# Plans `run_on_host` and `run_on_stream`, and runs their functions.

from cpython.ref cimport Py_REFCNT

from streamsched._containers.native cimport Arguments, new_arguments
from streamsched._engine.core cimport CStep
from streamsched._engine.core cimport Work as CWork
from streamsched._engine.native cimport Tracker
from streamsched._runtime.native cimport DeviceState

from _thread import RLock
from collections.abc import Mapping
from functools import partial
from types import FunctionType

from .._arrays import Running, export, inside
from .._backends import DEFAULT_STREAMS
from .._containers import unmarked
from .._engine import Work
from .._runtime import Stream, context_for_thread, current_caller
from . import adapters, results

#: A guess at how much of the driver's queue a function fills.
cdef int _WEIGHT = 32
#: Past so many arrays, a function stops guarding those that its producers only took over.
cdef Py_ssize_t _MOST_INHERITED = 64


def run_function(
    RuntimeBase runtime not None, bint on_stream, fn, tuple arguments not None, after, name
):
    """`arguments` are `kwargs`, `uses` and then the function's own."""
    cdef Scope scope = runtime._admit()
    cdef _Function planner = _Function.__new__(_Function)
    call = "run_on_stream" if on_stream else "run_on_host"
    adapter = getattr(fn, "_adapter", None) if type(fn) is FunctionType else None
    if adapter is None or len(fn.__dict__) > 1:
        title, adapter = adapters.describe(call, fn, call)
    else:
        title = fn.__name__
    planner.fn, planner.on_stream = fn, on_stream
    if not on_stream:
        scope = scope.off_stream()
    elif adapter is not None:
        planner.library, planner.is_ordered = adapter.library, adapter.is_ordered
        planner.modes = planner.library.modes()
    return submit_call(planner, arguments, scope, name_of(name, title), _earlier(runtime, after))


def calls_function(runtime, step):
    """Whether a step runs a function of the user's."""
    return step.work == Work.ENQUEUE or step.limiter == runtime.functions


@cython.final
cdef class _Function(Planner):
    cdef object fn, library, modes
    cdef bint on_stream, is_ordered

    cpdef plan(self, Row row, Scope scope, tuple arguments):
        cdef RuntimeBase runtime = scope.state.runtime
        cdef Arguments found = new_arguments(runtime, row, row.name)
        cdef Call call = Call.__new__(Call)
        call.bind(self, found, arguments)
        cdef Py_ssize_t borrowed = 0
        for operand in row.operands:
            if (<View>operand[0]).device == host_memory:
                borrowed += (<View>operand[0]).nbytes
        cdef set sources = found.sources or set()
        if self.on_stream:
            self._find_stream(call, row, found.state(scope), sources)
        for library, device in () if row.reusable else sources:
            if (mark := runtime.external.follow(library, device)) is not None:
                row.after += (mark,)
        row.add_call(call, None if call.lane is None else call.caller._native)
        row.borrow(borrowed)
        cdef CStep* step = row.step()
        if self.on_stream:
            step.work, step.device, step.weight = CWork.enqueue, call.device, _WEIGHT
            # Where it does the work itself, or may touch the host's memory, all before must end.
            step.after_completion = not call.enqueues or borrowed > 0 or call.takes_download
        else:
            step.work, step.limiter = CWork.host, runtime.functions
        row.end_step()

    cdef int _find_stream(self, Call call, Row row, DeviceState state, set sources) except -1:
        runtime = call.runtime
        if not runtime.lanes:
            raise TypeError(
                f"run_on_stream: no other library can use the streams of {state.device}; "
                "launch a kernel, or download the arrays for run_on_host"
            )
        lane = runtime.lanes[state.number]
        call.device, call.enqueues = state.number, lane.is_on_gpu
        if self.library is None:
            return 0
        call.caller = lane.current(self.library) if call.enqueues else lane.default
        if self.is_ordered:
            if not runtime.check:  # Which looks at its arrays from another stream.
                sources.discard((self.library, call.device))
            call.lane, turn = lane, (<Tracker>lane.callers).token(current_caller(), True)
            row.touch_place(turn.native.place, turn.native.mode, turn.owner)
        elif call.enqueues:
            sources.add((self.library, call.device))
        return 0


@cython.final
cdef class Call:
    """A function with its arguments. It lives until its task is done, or is sure not to run.

    The GIL guards it.
    """

    cdef object __weakref__
    cdef _Function function
    cdef RuntimeBase runtime
    cdef str name
    cdef list args, operands, mirrored, kept, keep
    cdef dict kwargs
    #: By identity: whether it may write each array among its arguments.
    cdef dict arrays
    cdef object variables, loans, lane, caller
    cdef int device
    #: How many of its operands are its own. The rest are its producers'.
    cdef Py_ssize_t own
    cdef bint enqueues, takes_tasks, takes_download
    #: While it runs.
    cdef object running
    cdef list holders
    #: The downloads that wait for its result, and a lock that one has while it is submitted.
    cdef list downloads
    cdef object lock
    cdef object value
    cdef bint has_returned
    #: Whether a later function may change its result.
    cdef bint is_shared

    cdef int bind(self, _Function function, Arguments found, tuple arguments) except -1:
        cdef Row row = found.row
        row.watch()
        found.is_function = True
        found.add_uses(arguments[1])
        self.function, self.runtime, self.name, self.keep = function, found.runtime, row.name, []
        self.args = [
            transform(arguments[at], found, f"argument {at - 1}") for at in range(2, len(arguments))
        ]
        self.kwargs = {} if arguments[0] is None else _keywords(found, arguments[0])
        self.operands, self.own, self.loans = row.operands, len(row.operands), found.loans
        self.arrays = {}
        for array, operand in zip(row.kept, row.operands):
            key = <size_t><void*>array
            self.arrays[key] = self.arrays.get(key) or <int>operand[1] & writes
        if found.tasks:
            self._take_tasks(found)
        if row.lent:
            self.mirrored = [array._view.bounds for array in row.lent]
        self.variables = context_for_thread()
        self.kept = row.kept
        row.keep(self.keep)
        if found.hint is not None:
            self.runtime.capacity.note_function(self, row.kept)
        return 0

    cdef int _take_tasks(self, Arguments found) except -1:
        """A function's result may be a view of any of its arrays, so they count as ours too."""
        cdef Call other
        cdef dict inherited = {}
        self.takes_tasks = True
        found.row.after += tuple([task for task, _ in found.tasks])
        for task, may_write in found.tasks:
            if (other := _call_of(task)) is None:
                self.takes_download = True
                continue
            other.is_shared |= <bint>may_write
            for operand in other.operands[: max(other.own, _MOST_INHERITED)]:
                inherited[id(operand)] = operand
                (<View>operand[0]).touch(found.row, <int>operand[1] & excludes if may_write else 0)
            if found.hint is None and other.function.on_stream:
                found.hint = self.runtime.states[other.device]
        self.operands = [*self.operands, *inherited.values()]
        return 0

    def __call__(self, int number=-1):
        stream = None
        if number >= 0:
            stream = self.runtime.streams[number] if self.lane is None else self.caller
        running = inside.running = self.running = Running(
            self.runtime, self.device, self.operands,
            stream if self.enqueues else None, self.caller, self.keep, self,
        )
        self.holders = []
        try:
            value = self._guarded(stream)
        finally:
            inside.running = self.running = None
            holders, self.holders = self.holders, None
            for at in range(len(holders)):
                if Py_REFCNT(holders[at]) > 2:
                    export.outlive_function(holders[at][0], running, holders[at])
        if self.mirrored is not None:
            value = results.without_views(value, self.mirrored)
        if self.enqueues and self.lane is None and self.caller is not None:
            results.share(value, self.function.library, self.caller)
        self.value, self.has_returned = value, True
        if self.lock is not None:
            with self.lock:
                for download in self.downloads:
                    _issue_download(self, running, download)
        return value

    cdef object _guarded(self, stream):
        cdef dict exposed = None if self.lane is None else self.lane.exposed
        if exposed:
            self.lane.look()
        try:
            if self.loans is None:
                return self._run(stream)
            with self.loans:
                return self._run(stream)
        finally:
            if exposed:
                self.lane.forgive()

    cdef object _run(self, stream):
        args, kwargs, backend = self.args, self.kwargs, self.runtime.backend
        if self.takes_tasks:
            args = [transform(arg, _result_of) for arg in args]
            kwargs = transform(kwargs, _result_of)
        call = self.runtime.serve, self.function.fn, (*args,) if stream is None else (stream, *args)
        if stream is None or not self.enqueues or stream._handle in DEFAULT_STREAMS:
            return self.variables.run(*call, kwargs)
        backend.lend(stream._native)
        try:
            value = self.variables.run(*call, kwargs)
        finally:
            # Or the task's event, and every later task on the stream, would land in the graph.
            if captured := backend.is_capturing(stream._native):
                backend.abort_capture(stream._native)
        if captured:
            raise RuntimeError(
                f"{self.name} left its stream capturing; end the capture before returning"
            )
        return value

    def adapt(self, adapter, tuple args not None, dict kwargs not None):
        """Call an adapter's function. As a method, or through `partial`, it gets more first."""
        name, library, is_ordered, fn = adapter
        cdef Py_ssize_t place = 0
        while place < len(args) and type(args[place]) is not Stream:
            place += 1
        if place == len(args):
            raise TypeError(f"a function from {name} is run by sched.run_on_stream")
        if is_ordered and self.lane is None:
            raise RuntimeError(
                f"{self.name} calls a function from {name} that run_on_stream could not see, so "
                f"its order is lost; use functools.wraps, or put {name} around {self.name}"
            )
        cdef _Adapted body = _Adapted.__new__(_Adapted)
        body.call, body.library, body.endings = self, library, []
        modes = self.function.modes if library is self.function.library else None
        run = partial(body.run, fn, args[:place], args[place + 1 :], kwargs)
        return library.run(args[place]._for(library), modes, run)


@cython.final
cdef class _Adapted(Converter):
    """Calls a function with a library's arrays in place of ours."""

    cdef Call call
    cdef object library
    cdef list endings

    def run(self, fn, tuple first, tuple args, dict kwargs):
        converted = [transform(arg, self) for arg in args]
        value = fn(*first, *converted, **(transform(kwargs, self) if kwargs else kwargs))
        for ending in self.endings:
            ending()
        return value

    cdef object convert(self, object leaf, Spot spot):
        if not isinstance(leaf, ArrayBase):
            return leaf
        may_write = self.call.arrays.get(<size_t><void*>leaf, True)
        return self.library.adopt(leaf, self.lend, self.endings if may_write else None)

    def lend(self, ArrayBase array not None):
        """Most tensors end with their function, and need none of an export's bookkeeping."""
        cdef Call call = self.call
        kind = call.runtime.backend.dlpack_type
        if kind is None or <size_t><void*>array not in call.arrays:
            return None
        holder = [array]
        call.holders.append(holder)
        index = array._state.device.index if call.enqueues else 0
        return make_capsule(array._view, holder, kind, index, False, False)


cdef Call _call_of(Future task):
    call = None if task._payload is None else task._payload.call
    return call if type(call) is Call else None


def _result_of(leaf, spot):
    if not isinstance(leaf, Future):
        return leaf
    cdef Call call = _call_of(leaf)
    return leaf._runtime.engine.block(leaf) if call is None else call.value


cdef dict _keywords(Arguments found, marked):
    kwargs, mode = unmarked(marked)
    if not isinstance(kwargs, Mapping):
        raise TypeError(f"{found.call}: kwargs= takes a mapping, not {type(kwargs).__name__}")
    for key in kwargs:
        if not isinstance(key, str):
            raise TypeError(f"{found.call}: a keyword is a string, not {type(key).__name__}")
    return {key: transform(one, found, f'argument "{key}"', mode) for key, one in kwargs.items()}
