# cython: boundscheck=False, wraparound=False, cdivision=True
"""Turns the arguments of `launch` into a step.

Usual arguments are converted here. For any other, `parameters` and `sizes` do it, or say why not.
"""

cimport cython
cimport numpy as cnp
from cpython.long cimport PyLong_AsLongLongAndOverflow
from libc.math cimport isinf
from libc.stdint cimport uint64_t
from libc.string cimport memcpy

import itertools
from collections.abc import Mapping

import numpy as np

from streamsched._arrays.base cimport ArrayBase
from streamsched._backends.native cimport CLaunch, Extent, Kernel, as_launch, host_memory
from streamsched._engine.core cimport blend, magnitude
from streamsched._engine.row cimport Access, new_access
from streamsched._plan cimport add_access, excludes, reads, writes

from .._arrays import Operand, Placeholder, tensors
from .._backends import Launch
from .._engine import Step
from . import parameters, sizes
from .refusals import not_an_array, refuse_array

cnp.import_array()

cdef tuple _INDIRECT = (list, tuple, np.ndarray)
cdef object _serials = itertools.count()
cdef int _READ = reads
cdef int _OVERWRITE = <int>writes | <int>excludes


@cython.final
@cython.freelist(8)
cdef class Declared:
    """An argument marked by `read` or `overwrite`."""


def is_container(value, bint deep=True):
    """Without `deep`, mappings and dataclasses do not count."""
    if isinstance(value, (ArrayBase, cnp.ndarray)):  # Asking `Mapping` is slow.
        return False
    return isinstance(value, (list, tuple)) or (
        deep and (isinstance(value, Mapping) or hasattr(type(value), "__dataclass_fields__"))
    )


cdef Declared _declare(object value, int mode):
    if not (
        isinstance(value, (ArrayBase, cnp.ndarray, Placeholder))
        or is_container(value)
        or tensors.is_on_host(value)
    ):
        raise not_an_array("the argument of read or overwrite", value)
    cdef Declared declared = Declared.__new__(Declared)
    declared.value, declared.mode = value, mode
    return declared


def read(array):
    """Declare that a task only reads an array, or each array in a container."""
    return _declare(array, _READ)


def overwrite(array):
    """Declare that a task writes all of an array, or of each, and does not need what it held."""
    return _declare(array, _OVERWRITE)


@cython.final
cdef class Loan(Payload):
    """Of a task that uses memory which no pool keeps."""

    cdef int borrow(self, View view, int mode) except -1:
        if self.accesses is None:
            self.accesses = []
        self.accesses.append(new_access(view.place, mode, view.owner))
        return 0

    def borrowed(self):
        return [access for access in self.accesses or () if access.mode & writes]

    def kept(self):
        return self.keep


cdef bint pack(char code, object value, void* out) except -1:
    """Store a number as the `struct` module's type `code`. False unless that plainly works."""
    cdef double real
    cdef float single
    cdef long long whole
    cdef int overflow = 0
    if code == b"f" or code == b"d":
        if type(value) is float or type(value) in _NUMPY_FLOATS:
            real = value
        elif type(value) is int or type(value) in _NUMPY_INTEGERS:
            whole = PyLong_AsLongLongAndOverflow(value, &overflow)
            if overflow:
                return False
            real = <double>whole
        else:
            return False
        if code == b"d":
            memcpy(out, &real, 8)
            return True
        single = <float>real
        memcpy(out, &single, 4)
        return not isinf(single) or isinf(real)
    if code == b"?":
        (<char*>out)[0] = value is True
        return type(value) is bool
    if not code or not (type(value) is int or type(value) in _NUMPY_INTEGERS):
        return False
    whole = PyLong_AsLongLongAndOverflow(value, &overflow)
    return not overflow and _pack_integer(code, whole, out)


cdef bint _pack_integer(char code, long long whole, void* out) noexcept:
    cdef bint is_signed = code >= b"a"
    cdef char lower = code | 0x20
    cdef int size = 1 if lower == b"b" else 2 if lower == b"h" else 4 if lower == b"i" else 8
    cdef long long beyond = whole >> (8 * size - is_signed) if size < 8 else whole >> 63
    memcpy(out, &whole, size)  # Every platform with a GPU is little-endian.
    return beyond == 0 or (is_signed and beyond == -1)


cdef inline uint32_t _with_scalar(uint32_t kind, char code, size_t size, void* value) noexcept:
    """Return the kind of a launch with one more argument, on which its length may depend."""
    cdef uint64_t bits = 0
    cdef size_t at
    if size == 4:
        memcpy(&bits, value, 4)
        return blend(kind, bits >> 23 if code == b"f" else magnitude(bits))
    if size == 8:
        memcpy(&bits, value, 8)
        return blend(kind, bits >> 52 if code == b"d" else magnitude(bits))
    for at in range(size):
        kind = blend(kind, (<unsigned char*>value)[at])
    return kind


cdef set _NUMPY_FLOATS = {np.dtype(code).type for code in "efd"}
cdef set _NUMPY_INTEGERS = {np.dtype(code).type for code in "bBhHiIlLqQ"}


@cython.final
cdef class _Rule:
    """What one parameter takes with no further check."""

    cdef object parameter
    cdef str label
    cdef size_t offset, size
    cdef char code
    cdef int mode
    cdef bint takes_arrays
    cdef int64_t pointee_size, pointee_alignment
    #: The last dtype that it was found to point to, whatever the shape.
    cdef object dtype

    def __init__(self, int place, parameter):
        self.parameter = parameter
        self.label = parameter.label or f"argument {place + 1} ({parameter.spelling})"
        self.offset, self.size = parameter.offset, parameter.size
        self.code = ord(parameters.usual_code(parameter) or "\0")
        self.mode = parameters.mode_of(parameter)
        self.takes_arrays = parameters.takes_arrays(parameter)
        self.pointee_size = max(parameter.pointee_size, 1)
        self.pointee_alignment = parameter.pointee_alignment


@cython.final
cdef class _Target:
    """A kernel on one device."""

    cdef object function, limits
    cdef Kernel kernel
    #: How it uses its module's globals. The module may change them.
    cdef list globals, watched
    cdef long long max_grid[3]
    cdef long long max_block[3]
    cdef long long max_threads, max_span, max_shared
    #: Whether every launch of it is in clusters.
    cdef bint clustered

    def __init__(self, function, limits, uses):
        self.function, self.limits = function, limits
        self.globals, self.watched = uses.accesses, uses.operands
        self.kernel, self.clustered = function.native, function.cluster is not None
        self.max_grid, self.max_block = limits.max_grid, limits.max_block
        self.max_threads = min(limits.max_threads_per_block, function.max_threads_per_block)
        self.max_span = limits.max_threads_per_dimension or 1 << 62
        self.max_shared = limits.max_shared_memory - function.static_shared_memory

    cdef int size(self, str name, grid, block, shared, CLaunch& launch) except -1:
        cdef int axis
        cdef long long nbytes = _count(shared)
        cdef bint usual = (
            0 <= nbytes <= max(self.max_shared, 0)
            and _read_extent(grid, 0, self.max_grid, launch.grid)
            and _read_extent(block, 1, self.max_block, launch.block)
            and <long long>launch.block[0] * launch.block[1] * launch.block[2] <= self.max_threads
        )
        for axis in range(3):
            usual = usual and <long long>launch.grid[axis] * launch.block[axis] <= self.max_span
        if not usual:
            grid, block = sizes.extents(name, grid, block, self.function, self.limits)
            nbytes = sizes.shared_memory(name, shared, self.function, self.limits)
            for axis in range(3):
                launch.grid[axis], launch.block[axis] = grid[axis], block[axis]
        launch.shared_memory = <unsigned>nbytes
        return 0


cdef inline long long _count(object given) except -2:
    """Return a plain integer that is not negative, or else -1."""
    cdef int overflow = 0
    return max(PyLong_AsLongLongAndOverflow(given, &overflow), -1) if type(given) is int else -1


cdef bint _read_extent(object given, int least, long long* most, Extent& extent) except -1:
    cdef bint several = type(given) is tuple
    cdef Py_ssize_t axis, count = len(<tuple>given) if several else 1
    cdef long long size
    for axis in range(3):
        size = _count((<tuple>given)[axis] if several else given) if axis < count else 1
        if not least <= size <= most[axis]:
            return False
        extent[axis] = <unsigned>size
    return 1 <= count <= 3


@cython.final
cdef class Launcher(Payload):
    """All that can be worked out about a kernel before its launch. It keeps the module loaded."""

    def __init__(self, Admission context not None, str name, functions, uses, module):
        self.context, self.name, self.module = context, name, module
        self._kind = blend(0, next(_serials))
        self._rules = [_Rule(*pair) for pair in enumerate(functions[0].parameters)]
        self.slots = tuple([((<_Rule>one).parameter, (<_Rule>one).label) for one in self._rules])
        self._size = max([one.offset + one.size for one in functions[0].parameters], default=0)
        self._targets = [
            _Target(functions[state.number], state.device.limits, uses[state.number])
            for state in context.states
        ]

    def kept(self):
        return self.module

    def layout(self, Py_ssize_t place):
        """Return an argument's offset, and the `struct` code and the alignment that it takes."""
        cdef _Rule rule = self._rules[place]
        return rule.offset, rule.code, rule.pointee_alignment

    def globals(self):
        return tuple([access for target in self._targets for access in (<_Target>target).globals])

    cdef Payload bind(
        self, tuple args, grid, block, shared, DeviceState state, CStep& step, bint resolved
    ):
        """Make a step of a launch on the device of its arrays, or else on `state`'s.

        Unless `resolved`, return `None` for what only `step` can do: an argument that reaches
        memory indirectly, or clusters.
        """
        cdef _Rule rule
        cdef ArrayBase array
        cdef DeviceState home = None
        cdef Loan loan = None
        cdef Py_ssize_t place
        cdef int mode
        cdef bytes packed
        cdef uint32_t kind = self._kind
        if len(args) != len(self._rules):
            raise _miscounted(self, len(args))
        step.commands.resize(1)
        cdef CLaunch* launch = &step.commands[0].make_launch()
        launch.parameters.resize(self._size)
        for place in range(len(args)):
            rule, value = <_Rule>self._rules[place], args[place]
            out = launch.parameters.begin() + rule.offset
            if rule.code and pack(rule.code, value, out):
                kind = _with_scalar(kind, rule.code, rule.size, out)
                continue
            if value is None and rule.takes_arrays:
                continue  # The buffer starts as zeros.
            mode = rule.mode
            if type(value) is Declared:
                mode, value = (<Declared>value).mode, (<Declared>value).value
            if not isinstance(value, ArrayBase):
                if isinstance(value, Placeholder):
                    if resolved:
                        raise value._refusal(f"{self.name}: {rule.label}")
                    return None
                if not resolved and rule.takes_arrays and _is_indirect(value):
                    return None
                packed = parameters.packed(rule.parameter, value, f"{self.name}: {rule.label}")
                if not resolved and rule.size >= 8 and _holds_address(self, rule, value, packed):
                    return None
                memcpy(out, <const char*>packed, min(rule.size, <size_t>len(packed)))
                kind = _with_scalar(kind, rule.code, rule.size, out)
                continue
            array = <ArrayBase>value
            _check_array(self, rule, array, mode, home)
            home = array._state
            if array._view.nbytes:
                memcpy(out, &array._view.address, 8)
                add_access(step.accesses, array._view.place, mode)
                if array._view.owner is not None:
                    if loan is None:
                        loan = Loan.__new__(Loan)
                        loan.keep = self.module, self
                    loan.borrow(array._view, mode)
        step.device = (state if home is None else home).number
        cdef _Target target = <_Target>self._targets[step.device]
        if target.clustered and not resolved:
            return None
        target.size(self.name, grid, block, shared, launch[0])
        for access in target.globals:
            step.accesses.push_back((<Access>access).native)
        if target.kernel is not None:
            launch.kernel = &target.kernel.native
        cdef uint64_t blocks = <uint64_t>launch.grid[0] * launch.grid[1] * launch.grid[2]
        step.kind = blend(kind, magnitude(blocks) << 16 | step.device)
        step.weight = 1
        if not (resolved or blocks):
            step.commands.clear()
        return self if loan is None else loan

    def step(self, tuple args, given, DeviceState state not None):
        """Like `bind`, with resolved arguments, for Python. Also return the step's operands."""
        cdef CStep bound
        cdef _Rule rule
        self.bind(args, given.grid, given.block, given.shared_memory, state, bound, True)
        cdef _Target target = <_Target>self._targets[bound.device]
        operands, lengths = [], []
        for rule, value in zip(self._rules, args):
            mode = rule.mode
            if type(value) is Declared:
                mode, value = value.mode, value.value
            on_device = isinstance(value, ArrayBase) and value._view.device != host_memory
            lengths.append(value._view.nbytes if on_device else 0)
            if isinstance(value, ArrayBase):
                padded = value._allocation is not None
                operands.append(Operand(value._view, mode, rule.label, padded))
        accesses = [access for one in operands for access in one.view.accesses(one.mode)]
        accesses += target.globals
        cdef CLaunch* launch = &as_launch(bound.commands[0])
        command = Launch(
            target.function,
            (launch.grid[0], launch.grid[1], launch.grid[2]),
            (launch.block[0], launch.block[1], launch.block[2]),
            launch.shared_memory,
            launch.parameters.begin()[: self._size],
        )
        sizes.together(self.name, command, given.cooperative, given.cluster)
        command.lengths = tuple(lengths)
        target.function.check(command)
        commands, keep = [command] if all(command.grid) else [], (self.module, self)
        step = Step(accesses=tuple(accesses), commands=commands, device=bound.device, keep=keep)
        step.kind = bound.kind
        return step, operands + target.watched


cdef bint _is_indirect(object value) except -1:
    return value is not None and (isinstance(value, _INDIRECT) or tensors.is_on_host(value))


cdef bint _holds_address(Launcher launcher, _Rule rule, object value, bytes packed) except -1:
    find = launcher.context.runtime.addresses.find
    return any(map(find, parameters.words_in(rule.parameter, value, packed)))


cdef int _check_array(
    Launcher launcher, _Rule rule, ArrayBase array, int mode, DeviceState home
) except -1:
    cdef View view = array._view
    if array._state.context is not launcher.context or (array._readonly and mode & writes):
        refuse_array(launcher.context, launcher.name, rule.label, array, mode)
    if home is not None and array._state is not home:
        raise ValueError(
            f"{launcher.name}: {rule.label} is on {array._state.device}, and an earlier array on "
            f"{home.device}; copy them to one device"
        )
    if (
        view.dtype is not rule.dtype
        or not view.contiguous
        or view.address & (rule.pointee_alignment - 1)
        or (rule.pointee_size != view.dtype.itemsize and view.nbytes % rule.pointee_size)
    ):
        if parameters.check_pointer(rule.parameter, view, f"{launcher.name}: {rule.label}"):
            rule.dtype = view.dtype
    return 0


cdef object _miscounted(Launcher launcher, Py_ssize_t count):
    cdef list rules = launcher._rules
    wanted = ", ".join([(<_Rule>rule).parameter.spelling for rule in rules])
    missing = f"; {(<_Rule>rules[count]).label} is missing" if count < len(rules) else ""
    return TypeError(
        f"{launcher.name}({wanted}) takes {len(rules)} arguments, and got {count}{missing}"
    )


cdef class KernelBase:
    def __init__(self, Launcher launcher not None):
        self._launcher = launcher
