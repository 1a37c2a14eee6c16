"""The drivers that the engine calls: the native ones, and one that calls a Python back end."""

from cpython.pycapsule cimport PyCapsule_GetName, PyCapsule_GetPointer
from cpython.pythread cimport PyThread_get_thread_ident
from cpython.ref cimport Py_DECREF, Py_INCREF
from libc.stdint cimport uintptr_t
from libc.string cimport memcpy
from libcpp.memory cimport static_pointer_cast

from functools import partial

from .._errors import DeviceError, DeviceLostError
from .commands import Copy, Fill, Launch


cdef extern from "_backends/gpu/driver.h" namespace "streamsched" nogil:
    cppclass Entry "streamsched::Table::Entry":
        void* load "address.load"()
        void store "address.store"(void*)
        string name

    cppclass CTable "streamsched::Table":
        vector[int] fatal
        Entry* find(const string&) except +

    cppclass CGpuDriver "streamsched::GpuDriver":
        Status stock(int, cbool, int) except +
        vector[uintptr_t] surrender(int) except +

    shared_ptr[CGpuDriver] open_cuda(const CTable&, vector[uintptr_t]) except +
    shared_ptr[CGpuDriver] open_hip(const CTable&, vector[uintptr_t]) except +


cdef extern from "_backends/cpu/driver.h" namespace "streamsched" nogil:
    const int no_thread "streamsched::CpuDriver::no_thread"

    void run_copy(const CCopy&)
    void run_fill(const CFill&)

    cppclass CCpuDriver "streamsched::CpuDriver":
        CCpuDriver() except +
        void* create_stream() except +
        void finish(void*) except +
        void destroy_stream(void*) except +
        void fail(const string&) except +
        string fault() except +


cdef extern from "_backends/callbacks.h" namespace "streamsched" nogil:
    enum class Verb "streamsched::CallbackDriver::Verb":
        bind, unbind, launch, copy, fill, replay, record, wait, query, elapsed, recycle, now

    cppclass Call "streamsched::CallbackDriver::Call":
        Verb verb
        void* subject
        const void* object
        int number
        cbool flag
        double seconds

    cppclass CCallbackDriver "streamsched::CallbackDriver":
        CCallbackDriver(Status (*)(void*, Call*) noexcept nogil, void*, cbool) except +


cdef class Kernel:
    """A loaded kernel, as a native driver launches it."""

    def __init__(self, uintptr_t handle, str name, parameters):
        self.native.handle = <void*>handle
        self.native.name = name.encode(errors="replace")
        self.native.offsets = [one.offset for one in parameters]
        self.size = max([one.offset + one.size for one in parameters], default=0)


cdef CCopy _native_copy(object copy) except *:
    return CCopy(
        copy.dst, copy.src, copy.width, copy.height, copy.dst_pitch, copy.src_pitch,
        copy.dst_device, copy.src_device,
    )


cdef CFill _native_fill(object fill) except *:
    return CFill(fill.address, fill.count, fill.value, fill.element_size)


def run_on_host(command):
    """Carry out a copy or a fill whose addresses are the host's."""
    cdef CCopy copy
    cdef CFill fill
    if isinstance(command, Copy):
        copy = _native_copy(command)
        with nogil:
            run_copy(copy)
    else:
        fill = _native_fill(command)
        with nogil:
            run_fill(fill)


cdef class Driver:
    """The calls of driver.h. A stream has a `handle` and a `device`, and an event is a number."""

    cdef void* stream_of(self, object stream) except? NULL:
        return <void*><uintptr_t>int(stream.handle)

    cdef int translate(self, object command, Command& out) except -1:
        """Put a command in native form. The command outlives that."""
        cdef CLaunch* launch
        cdef CCopy* copy
        cdef CFill* fill
        cdef Kernel kernel
        cdef bytes parameters
        if isinstance(command, Copy):
            copy = &out.make_copy()
            copy[0] = _native_copy(command)
        elif isinstance(command, Fill):
            fill = &out.make_fill()
            fill[0] = _native_fill(command)
        elif not isinstance(command, Launch):
            out.make_replay().graph = (
                <void*><uintptr_t>command.graph.handle if self.is_native else <void*>command
            )
        elif not self.is_native:
            out.make_launch().kernel = <void*>command
        else:
            kernel, parameters = <Kernel?>command.function.native, command.parameters
            if <size_t>len(parameters) != kernel.size:
                raise ValueError(f"the arguments are {kernel.size} bytes, not {len(parameters)}")
            launch = &out.make_launch()
            launch.kernel = &kernel.native
            for axis in range(3):
                launch.grid[axis], launch.block[axis] = command.grid[axis], command.block[axis]
            for axis, blocks in enumerate(command.cluster or ()):
                launch.cluster[axis] = blocks
            launch.shared_memory, launch.cooperative = command.shared_memory, command.cooperative
            if command.inspection is not None:
                launch.inspection = <void*><uintptr_t>command.inspection.address
            launch.parameters.resize(kernel.size)
            memcpy(launch.parameters.begin(), <const char*>parameters, kernel.size)
        return 0

    cdef object explain(self, Status status):
        """Return a function that makes a status's exception. This itself runs no Python code."""
        if status.code < 0:  # The engine's own.
            return partial(DeviceLostError, status.call.decode())
        return partial(self._error, status.code, status.call.decode())

    cdef object interrupt(self, Status status):
        """If the call met no error but such as Ctrl-C, return that and the thread it struck."""
        return None

    cdef int check(self, Status status) except -1:
        if status.code:
            raise self.explain(status)()
        return 0

    def bind(self, int device):
        cdef int previous = 0
        self.check(self.native.get().bind(device, previous))
        return previous

    def unbind(self, int previous):
        self.check(self.native.get().unbind(previous))

    def adopt_thread(self):
        self.check(self.native.get().adopt_thread())

    def enqueue(self, stream, command):
        cdef Command native
        cdef Status status
        cdef void* handle = self.stream_of(stream)
        self.translate(command, native)
        with nogil:
            status = self.native.get().enqueue(handle, native)
        self.check(status)

    def record(self, stream, bint timed):
        cdef Status status
        cdef void* event = NULL
        cdef void* handle = self.stream_of(stream)
        cdef int device = stream.device
        with nogil:
            status = self.native.get().record(device, handle, timed, event)
        self.check(status)
        return <uintptr_t>event

    def wait(self, stream, uintptr_t event):
        cdef Status status
        cdef void* handle = self.stream_of(stream)
        with nogil:
            status = self.native.get().wait(handle, <void*>event)
        self.check(status)

    def query(self, uintptr_t event):
        cdef Status status
        cdef cbool complete = False
        with nogil:
            status = self.native.get().query(<void*>event, complete)
        self.check(status)
        return complete

    def block_on(self, uintptr_t event):
        cdef Status status
        with nogil:
            status = self.native.get().block_on(<void*>event)
        self.check(status)

    def elapsed(self, uintptr_t start, uintptr_t end):
        cdef double seconds = 0
        self.check(self.native.get().elapsed(<void*>start, <void*>end, seconds))
        return seconds

    def recycle(self, uintptr_t event):
        self.native.get().recycle(<void*>event)


cdef class Table:
    """A vendor's entry points by role, taken from the C interface of its bindings."""

    # Never freed, since a watcher may outlive the interpreter.
    cdef CTable* native

    def __cinit__(self, bindings, dict names, fatal):
        self.native = new CTable()
        self.native.fatal = list(fatal)
        for role, name in names.items():
            capsule = bindings.__pyx_capi__[name]
            self._entry(role).name = name.encode()
            self._entry(role).store(PyCapsule_GetPointer(capsule, PyCapsule_GetName(capsule)))

    def get(self, str role, default=None):
        return <uintptr_t>self._entry(role).load()

    def __setitem__(self, str role, uintptr_t address):
        self._entry(role).store(<void*>address)

    cdef Entry* _entry(self, str role) except NULL:
        cdef Entry* entry = self.native.find(role.encode())
        if not entry:
            raise KeyError(role)
        return entry


cdef class GpuDriver(Driver):
    """`error` makes an exception of a status and the name of a call."""

    cdef shared_ptr[CGpuDriver] gpu
    cdef readonly object _error

    def __init__(self, str vendor, Table table not None, vector[uintptr_t] contexts, error):
        if vendor == "cuda":
            self.gpu = open_cuda(table.native[0], contexts)
        else:
            self.gpu = open_hip(table.native[0], contexts)
        self.native = static_pointer_cast[CDriver, CGpuDriver](self.gpu)
        self.is_native = True
        self._error = error

    def stock(self, int device, bint timed, int count):
        self.check(self.gpu.get().stock(device, timed, count))

    def surrender(self, int device):
        return self.gpu.get().surrender(device)


cdef class CpuDriver(Driver):
    cdef shared_ptr[CCpuDriver] cpu

    def __cinit__(self):
        self.cpu.reset(new CCpuDriver())
        self.native = static_pointer_cast[CDriver, CCpuDriver](self.cpu)
        self.is_native = True

    def create_stream(self):
        return <uintptr_t>self.cpu.get().create_stream()

    def finish(self, stream):
        cdef void* handle = self.stream_of(stream)
        with nogil:
            self.cpu.get().finish(handle)

    def destroy_stream(self, stream):
        cdef void* handle = self.stream_of(stream)
        with nogil:
            self.cpu.get().destroy_stream(handle)

    def fail(self, str cause):
        self.cpu.get().fail(cause.encode())

    def _error(self, int code, call):
        if code == no_thread:
            return DeviceError("cannot start a thread for a stream of the CPU device")
        return DeviceLostError(self.cpu.get().fault().decode("utf-8", "replace"))


cdef class CallbackDriver(Driver):
    """Calls a back end's Python methods. Streams and events are its objects. It never blocks."""

    cdef object _backend
    #: Exceptions and what `bind` returned, by the numbers that stand for them in C++.
    cdef dict _held
    cdef int _count
    cdef long _struck

    def __init__(self, backend):
        self.reports = backend.reports
        self.native.reset(<CDriver*>new CCallbackDriver(_call_back, <void*>self, self.reports))
        self._backend = backend
        self._held = {}

    cdef void* stream_of(self, object stream) except? NULL:
        return <void*>stream

    cdef object explain(self, Status status):
        if status.code < 0:
            return Driver.explain(self, status)
        return partial(_identity, self._held.pop(status.code))

    cdef object interrupt(self, Status status):
        error = self._held.get(status.code)
        return None if error is None or isinstance(error, Exception) else (error, self._struck)

    def adopt_thread(self):
        pass

    cdef int _hold(self, object thing) except -1:
        self._count = self._count % 0x40000000 + 1
        self._held[self._count] = thing
        return self._count

    cdef int _answer(self, Call* call) except -1:
        cdef Verb verb = call.verb
        cdef const CCopy* copy = <const CCopy*>call.object
        cdef const CFill* fill = <const CFill*>call.object
        backend = self._backend
        subject = <object>call.subject if call.subject else None
        if verb == Verb.bind:
            call.number = self._hold(backend.bind(call.number))
        elif verb == Verb.unbind:
            backend.unbind(self._held.pop(call.number))
        elif verb == Verb.launch or verb == Verb.replay:
            backend.enqueue(subject, <object>call.object)
        elif verb == Verb.copy:
            sides = copy.dst, copy.dst_device, copy.src, copy.src_device
            backend.copy(
                subject, Copy(*sides, copy.width, copy.height, copy.dst_pitch, copy.src_pitch)
            )
        elif verb == Verb.fill:
            backend.fill(subject, Fill(fill.address, fill.value, fill.element_size, fill.count))
        elif verb == Verb.record:
            event = backend.record(subject, call.flag)
            Py_INCREF(event)
            call.subject = <void*>event
        elif verb == Verb.wait:
            backend.wait(subject, <object>call.object)
        elif verb == Verb.query:
            call.flag = backend.query(subject)
        elif verb == Verb.elapsed:
            call.seconds = backend.elapsed(subject, <object>call.object)
        elif verb == Verb.recycle:
            Py_DECREF(subject)
            backend.recycle(subject)
        else:
            call.seconds = backend.now()
        return 0


def _identity(thing):
    return thing


cdef Status _call_back(void* owner, Call* call) noexcept with gil:
    cdef Status status
    try:
        (<CallbackDriver>owner)._answer(call)
    except BaseException as error:
        status.code = (<CallbackDriver>owner)._hold(error)
        status.fatal = isinstance(error, DeviceLostError) or not isinstance(error, Exception)
        if not isinstance(error, Exception):
            (<CallbackDriver>owner)._struck = PyThread_get_thread_ident()
    return status
