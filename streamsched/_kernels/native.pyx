# cython: boundscheck=False, wraparound=False, cdivision=True
"""The binder, which turns the arguments of `launch` into a step.

It converts the usual values itself. `indirect` and `sizes` convert any other, or say why not.
"""

cimport cython

from streamsched._arrays.native cimport ArrayBase, view_of
from streamsched._backends.native cimport CLaunch, Extent, Kernel, as_launch
from streamsched._containers.native cimport Arguments, Declared, new_arguments
from streamsched._engine.core cimport CStep
from streamsched._engine.native cimport Access
from streamsched._memory.native cimport View
from streamsched._runtime.native cimport DeviceState

import itertools

from .._arrays import Operand
from .._backends import Launch
from . import drafts, indirect, parameters, sizes

include "scalars.pxi"

FIRST_ARGUMENT = _FIRST
cdef object _serials = itertools.count()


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
cdef class Launcher(Planner):
    """All that can be worked out about a kernel before its launch. It keeps the module loaded.

    It plans the fields of `Sizes`, then `uses`, then the kernel's own arguments.
    """

    def __init__(
        self, RuntimeBase runtime not None, str name, functions, uses, module, bint strided=False
    ):
        """A kernel that is `strided` is told its arrays' strides by its caller."""
        self.runtime, self.name, self.module, self._strided = runtime, name, module, strided
        self._kind = blend(0, next(_serials))
        self._rules = [_Rule(*pair) for pair in enumerate(functions[0].parameters)]
        self._size = max([one.offset + one.size for one in functions[0].parameters], default=0)
        self._targets = [
            _Target(functions[state.number], state.device.limits, uses[state.number])
            for state in runtime.states
        ]
        self._payload = Payload.__new__(Payload)
        self._payload.add((module, self._targets))

    def layout(self, Py_ssize_t place):
        """Return an argument's offset, and the `struct` code and the alignment that it takes."""
        cdef _Rule rule = self._rules[place]
        return rule.offset, rule.code, rule.pointee_alignment

    def globals(self):
        return tuple([access for target in self._targets for access in (<_Target>target).globals])

    cpdef plan(self, Row row, Scope scope, tuple arguments):
        cdef _Target target = self._bind(row, scope, arguments)
        row.keep(self._payload)
        cdef bint together = arguments[3] is not False or arguments[4] is not None
        if together or target.clustered or row.operands is not None or not row.driver.is_native:
            return row.add(self._draft(row, target, arguments))
        cdef CStep* step = row.step()
        cdef CLaunch* launch = &as_launch(step.commands[0])
        if not (launch.grid[0] and launch.grid[1] and launch.grid[2]):
            step.commands.clear()

    def draft(self, Row row not None, Scope scope not None, tuple arguments not None):
        """Like `plan`, but return the rest of the row's open step instead of adding it."""
        return self._draft(row, self._bind(row, scope, arguments), arguments)

    cdef object _bind(self, Row row, Scope scope, tuple arguments):
        """Fill the open step, for the device of the arrays or else the scope's."""
        cdef _Rule rule
        cdef DeviceState home = None
        cdef Arguments others = None
        cdef list tables = None
        cdef bytes data
        cdef Py_ssize_t place
        cdef uint32_t kind = self._kind
        if len(arguments) - _FIRST != len(self._rules):
            raise _miscounted(self, len(arguments) - _FIRST)
        cdef CStep* step = row.step()
        step.commands.resize(1)
        cdef CLaunch* launch = &step.commands[0].make_launch()
        launch.parameters.resize(self._size)
        if arguments[_FIRST - 1] is not None:
            others = new_arguments(self.runtime, row, self.name)
            others.add_uses(arguments[_FIRST - 1])
        for place in range(len(self._rules)):
            rule, value = <_Rule>self._rules[place], arguments[_FIRST + place]
            out = launch.parameters.begin() + rule.offset
            if rule.code and pack(rule.code, value, out):
                kind = _with_scalar(kind, rule.code, rule.size, out)
            elif value is None and rule.takes_arrays:
                pass  # The buffer starts as zeros.
            elif isinstance(_bare(value), ArrayBase):
                home = _point(self, row, rule, value, home, out)
            else:
                others = others or new_arguments(self.runtime, row, self.name)
                packed = indirect.resolve(others, rule.parameter, rule.label, value)
                if type(packed) is list:
                    tables = [*(tables or ()), (rule.offset, packed)]
                else:
                    data = <bytes?>packed
                    memcpy(out, <const char*>data, min(rule.size, <size_t>len(data)))
                    kind = _with_scalar(kind, rule.code, rule.size, out)
        if others is not None:
            if home is not None:
                others.require(home)
            home = others.state(scope)
        elif home is None:
            home = scope.state
        cdef _Target target = <_Target>self._targets[home.number]
        target.size(self.name, arguments[0], arguments[1], arguments[2], launch[0])
        cdef uint64_t address
        cdef size_t offset
        if tables is not None:
            for offset, entries in tables:
                address = indirect.upload_table(others, home, entries, scope.priority)
                memcpy(launch.parameters.begin() + offset, &address, 8)
        for access in target.globals:
            step.accesses.push_back((<Access>access).native)
        if row.operands is not None:
            row.operands.extend(target.watched)
        if target.kernel is not None:
            launch.kernel = &target.kernel.native
        cdef uint64_t blocks = <uint64_t>launch.grid[0] * launch.grid[1] * launch.grid[2]
        step.device, step.weight = home.number, 1
        step.kind = blend(kind, magnitude(blocks) << 16 | step.device)
        return target

    cdef object _draft(self, Row row, object target, tuple arguments):
        cdef CStep* step = row.step()
        cdef CLaunch* launch = &as_launch(step.commands[0])
        command = Launch(
            (<_Target>target).function,
            (launch.grid[0], launch.grid[1], launch.grid[2]),
            (launch.block[0], launch.block[1], launch.block[2]),
            launch.shared_memory,
            launch.parameters.begin()[: self._size],
        )
        return drafts.completed(self, row, command, arguments, step.device, step.kind)


cdef inline object _bare(object value):
    return (<Declared>value).value if type(value) is Declared else value


cdef DeviceState _point(
    Launcher launcher, Row row, _Rule rule, object value, DeviceState home, void* out
):
    """Pass an `Array` for a pointer, and return its device."""
    cdef ArrayBase array = <ArrayBase>_bare(value)
    cdef int mode = (<Declared>value).mode if type(value) is Declared else rule.mode
    cdef View view = view_of(launcher.runtime, launcher.name, rule.label, array, mode)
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
        # The strides of a mirror's memory are not its caller's to know.
        strided = launcher._strided and array not in (row.lent or ())
        label = f"{launcher.name}: {rule.label}"
        if parameters.check_pointer(rule.parameter, view, label, strided):
            rule.dtype = view.dtype
    if view.nbytes:
        memcpy(out, &view.address, 8)
        view.touch(row, mode)
    if row.operands is not None:
        row.operands.append(Operand(view, mode, rule.label))
    return array._state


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
