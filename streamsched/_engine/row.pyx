"""Steps in the form that the engine takes, and the bytes that they touch."""

from libc.stdint cimport int64_t, uint8_t, uintptr_t

from streamsched._engine.core cimport Instruction, Target, Verb, Work
from streamsched._plan cimport (
    Region,
    Route,
    address_limit,
    excludes,
    incidental,
    max_weight,
    mends,
    provisional,
    reads,
    window,
    writes,
)

# The bits of a mode, as tracker.h explains them, and the modes.
READS = <int>reads
WRITES = <int>writes
PROVISIONAL = <int>provisional
INCIDENTAL = <int>incidental
MENDS = <int>mends
READ = READS
OVERWRITE = WRITES | <int>excludes
UPDATE = READ | OVERWRITE
#: Ordered like a reader or like a writer, but blind to the contents.
OBSERVE = 0
FENCE = <int>excludes

WINDOW = window
MAX_WEIGHT = max_weight


cdef class Tracker:
    """The users of one allocation, or by default of a whole address space."""

    def __init__(self, int64_t start=0, int64_t nbytes=0):
        cdef Region whole = Region(start, nbytes if nbytes else address_limit)
        self.native = Ref[CTracker](new CTracker(whole))

    @property
    def start(self):
        return self.native.get().whole().start

    @property
    def stop(self):
        return self.native.get().whole().stop

    def whole(self, int mode):
        cdef Ref[Place] place = Ref[Place](new Place(self.native, self.native.get().whole()))
        return new_access(place, mode, None)


cdef Tracker tracker_of(Ref[CTracker]& native):
    cdef Tracker tracker = Tracker.__new__(Tracker)
    tracker.native = native
    return tracker


cdef class Access:
    """A way of touching some bytes, with their `owner` unless a pool keeps them. Immutable."""

    @property
    def mode(self):
        return self.native.mode

    @property
    def tracker(self):
        """Equal for accesses to one tracker."""
        return <uintptr_t>self.native.place.get().tracker.get()

    @property
    def region(self):
        """The first address, the bytes in a run, and each axis's stride and count."""
        cdef Region* region = &self.native.place.get().region
        axes = [(region.axes[at].stride, region.axes[at].count) for at in range(region.axes.size())]
        return region.start, region.run, tuple(axes)

    @property
    def is_by_address(self):
        """Whether its tracker covers a whole address space, and so outlives the bytes."""
        return self.native.place.get().tracker.get().whole().start == 0

    def overlaps(self, Access other not None):
        return self.native.place.get().overlaps(other.native.place.get()[0])

    def with_mode(self, int mode):
        return new_access(self.native.place, mode, self.owner)

    def without_owner(self):
        return new_access(self.native.place, self.native.mode, None)

    def shadow(self):
        """Return the same access to a twin of the tracker, on which only verdicts meet."""
        cdef Place* real = self.native.place.get()
        cdef Ref[Place] place = Ref[Place](new Place(real.tracker.get().shadow(), real.region))
        return new_access(place, self.native.mode, self.owner)


cdef Access new_access(Ref[Place]& place, int mode, object owner):
    cdef Access access = Access.__new__(Access)
    access.native.place = place
    access.native.mode = mode
    access.owner = owner
    return access


cdef class Program:
    """A stored plan, as step.h describes it. Its first stream is `None`."""

    RUN, RECORD, WAIT, RUN_OWN, UPDATE = range(5)

    def __init__(self, Driver driver not None, streams, commands, instructions, slots=()):
        """`slots` are the handles of a graph and of a node, for each update."""
        cdef Target own
        self._held = tuple(streams), tuple(commands)
        for device, stream in streams:
            own.device, own.handle = device, NULL
            if stream is not None:
                own.handle = driver.stream_of(stream)
            self.native.streams.push_back(own)
        self.native.commands.resize(len(commands))
        for place, command in enumerate(commands):
            driver.translate(command, self.native.commands[place])
        for verb, lane, operand in instructions:
            self.native.instructions.push_back(Instruction(<Verb><uint8_t>verb, lane, operand))
        self.native.slots.resize(len(slots))
        for place, (graph, node) in enumerate(slots):
            self.native.slots[place].graph = <void*><uintptr_t>graph
            self.native.slots[place].node = <void*><uintptr_t>node


cdef class Row(Payload):
    """One task's steps, in order. A `reusable` row can be submitted any number of times."""

    def __init__(self, Driver driver not None, steps, bint reusable=False):
        if not steps:
            raise ValueError("a task has at least one step")
        self._functions, self._held, self._kept, self._borrowed = [], [], [], []
        self._reusable = reusable
        self.steps.resize(len(steps))
        for index, step in enumerate(steps):
            _translate(self, driver, step, self.steps[index])

    cdef object run(self, size_t index, int stream):
        function = self._functions[index]
        if function is None:  # The task was withdrawn while a harmless step was on its way.
            return None
        return function() if stream < 0 else function(stream)

    cdef int skip(self, list trash) except -1:
        if not self._reusable:
            trash.append(self._functions)
            self._functions = [None] * len(self._functions)
        return 0

    def borrowed(self):
        return [access for access in self._borrowed if access.mode & WRITES]

    def kept(self):
        return self._kept

    def accesses(self, int mode):
        """Return an access in one mode to each place that its steps touch."""
        return [
            new_access(self.steps[index].accesses[at].place, mode, None)
            for index in range(self.steps.size())
            for at in range(self.steps[index].accesses.size())
        ]


cdef int _translate(Row row, Driver driver, object step, CStep& native) except -1:
    cdef Access access
    cdef Program program = step.program
    commands = tuple(step.commands)
    native.commands.resize(len(commands))
    for place, command in enumerate(commands):
        driver.translate(command, native.commands[place])
    for access in step.accesses:
        native.accesses.push_back(access.native)
        if access.owner is not None:
            row._borrowed.append(access)
    if program is not None:
        native.program = &program.native
    native.work = <Work><uint8_t>step.work
    native.route = <Route><uint8_t>step.route
    native.limiter = step.limiter
    native.device = step.device
    native.stream = step.stream
    native.kind = step.kind
    native.weight = step.weight + (len(commands) if program is None else 0)
    native.after_completion = step.after_completion
    native.harmless = step.harmless
    native.unordered = step.unordered
    native.gives_back = step.gives_back
    native.verdict = step.verdict
    native.irrevocable = step.irrevocable
    row.nbytes += step.nbytes
    row._functions.append(step.function)
    row._kept.append(step.keep)
    row._held.append((commands, program))
    return 0
