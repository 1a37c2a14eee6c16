# cython: boundscheck=False, wraparound=False
"""Finds the kernel of a function that has one for each sort of arguments, for a repeated launch."""

cimport cython
cimport numpy as cnp
from cpython.long cimport PyLong_AsLongLongAndOverflow

from streamsched._arrays.native cimport ArrayBase
from streamsched._calls.native cimport Launchable, name_of, submit_call
from streamsched._containers.native cimport Declared
from streamsched._engine.native cimport Future
from streamsched._kernels.native cimport _FIRST, Launcher
from streamsched._memory.native cimport View
from streamsched._runtime.native cimport DeviceState, Scope

cnp.import_array()

cdef enum:
    _DIVISIBLE = 1
    _ONE = 2
    _WIDE = 4
    _UNSIGNED = 8
    _FLOAT = 16
    _BOOL = 32
    _NONE = 64

DIVISIBLE, ONE, WIDE, UNSIGNED = _DIVISIBLE, _ONE, _WIDE, _UNSIGNED


cpdef int traits(object value) except -2:
    """Return what a compiler may assume of an array or a Python number, or -1 for anything else.

    An address or an integer may be `DIVISIBLE` by 16. A size or an integer is `WIDE` past 32 bits.
    """
    cdef View view
    cdef long long whole
    cdef int overflow = 0
    if type(value) is int:
        whole = PyLong_AsLongLongAndOverflow(value, &overflow)
        if overflow:
            return _WIDE | _UNSIGNED | (0 if value & 15 else _DIVISIBLE)
        if whole == 1:
            return _ONE
        return (0 if whole & 15 else _DIVISIBLE) | (0 if whole == <int>whole else _WIDE)
    if isinstance(value, ArrayBase):
        view = (<ArrayBase>value)._view
        overflow = view.nbytes >> 31 != 0 or not view.contiguous
        return (0 if view.address & 15 else _DIVISIBLE) | (_WIDE if overflow else 0)
    if type(value) is float:
        return _FLOAT
    return _BOOL if type(value) is bool else _NONE if value is None else -1


@cython.final
cdef class Repeat:
    """How to launch again with arguments of one sort.

    `picks` finds the kernel's arguments among the positional ones, the keywords and `rest`, in that
    order. `implied` has the parameters that the caller leaves out, for a grid's function.
    """

    cdef Launcher launcher
    cdef object block, shared_memory, keep
    cdef tuple picks, rest
    cdef dict implied

    def __init__(self, launcher, block, shared_memory, picks, rest, implied, keep):
        self.launcher, self.block, self.shared_memory = launcher, block, shared_memory
        self.picks, self.rest, self.implied, self.keep = picks, rest, implied, keep

    cdef tuple arguments(self, grid, uses, tuple args, dict kwargs):
        cdef list values = [*args, *kwargs.values(), *self.rest]
        cdef list found = [grid, self.block, self.shared_memory, False, None, uses]
        for pick in self.picks:
            found.append(values[<Py_ssize_t>pick])
        return tuple(found)


cdef class Specialised(Launchable):
    """A subclass has `launch_anew`, for all that is no repeat. Any thread may use it."""

    cdef tuple _names, _is_free, _by_identity
    cdef frozenset _free
    cdef list _watched
    cdef bint _completes
    cdef dict _repeats

    def __init__(self, names, free, by_identity, watched, completes):
        """Only the traits of the `free` parameters matter, and the values of any other.

        `by_identity` are the classes of such values that never change. `watched` has a namespace,
        a name and an object for each global that must not. If it `completes`, every launch's
        keywords go through the method `complete`, which may return `None`.
        """
        self._names, self._free, self._by_identity = tuple(names), frozenset(free), by_identity
        self._is_free = tuple([name in self._free for name in names])
        self._watched, self._completes, self._repeats = watched, completes, {}

    def remember(self, tuple args, dict kwargs, DeviceState state, Repeat repeat not None):
        key = self._key(args, kwargs, state)
        if key is not None:
            self._repeats[key] = repeat

    cdef Future launch(self, Scope scope, tuple arguments, kwargs, tuple after, name):
        cdef Repeat repeat = None
        cdef tuple args = arguments[_FIRST:]
        grid, keywords = arguments[0], {} if kwargs is None else kwargs
        is_usual = arguments[1] is None and arguments[3] is False and arguments[4] is None
        if is_usual and arguments[2] == 0 and type(keywords) is dict:
            if self._completes:
                keywords = self.complete(args, keywords, scope.state)
            if keywords is not None:
                repeat = self.find(args, keywords, scope.state)
        if repeat is None:
            return self.launch_anew(scope, arguments, kwargs, after, name)
        if callable(grid):
            grid = self.call_grid(grid, repeat, args, keywords)
        arguments = repeat.arguments(grid, arguments[_FIRST - 1], args, keywords)
        title = name_of(name, repeat.launcher.name)
        return submit_call(repeat.launcher, arguments, scope, title, after)

    cdef Repeat find(self, tuple args, dict kwargs, DeviceState state):
        for namespace, name, value in self._watched:
            if (<dict>namespace).get(name) is not value:
                return None
        return self._repeats.get(self._key(args, kwargs, state))

    cdef object call_grid(self, object grid, Repeat repeat, tuple args, dict kwargs):
        cdef dict meta = repeat.implied.copy()
        for place in range(len(args)):
            meta[self._names[place]] = _bare(args[place])
        for name, value in kwargs.items():
            meta[name] = _bare(value)
        return grid(meta)

    cdef tuple _key(self, tuple args, dict kwargs, DeviceState state):
        cdef list key = [state]
        if len(args) > len(self._names):
            return None
        for place in range(len(args)):
            if not self._describe(args[place], self._is_free[place] is True, key):
                return None
        for name, value in kwargs.items():
            key.append(name)
            if not self._describe(value, name in self._free, key):
                return None
        return tuple(key)

    cdef bint _describe(self, object value, bint free, list key) except -1:
        if type(value) is not int:
            value = value.item() if isinstance(value, cnp.generic) else _bare(value)
        cdef int found = traits(value) if free else -1
        if found >= 0:
            key.append(found)
            if isinstance(value, ArrayBase):
                key.append((<ArrayBase>value)._view.dtype)
                key.append((<ArrayBase>value)._state)
            return True
        key.append(type(value))
        if type(value) is int or type(value) is bool or type(value) is str or value is None:
            key.append(value)
        elif type(value) is float:
            key.append(value.hex())  # Zeros are equal, and NaNs are not.
        elif isinstance(value, self._by_identity):
            key.append(<size_t><void*>value)
        else:
            return False
        return True


cdef inline object _bare(object value):
    return (<Declared>value).value if type(value) is Declared else value
