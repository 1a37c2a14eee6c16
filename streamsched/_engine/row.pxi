# The one builder of a task's steps, and what those keep alive.

cimport cython
from libc.stdint cimport uint8_t, uint64_t, uintptr_t

from streamsched._backends.native cimport CCopy, CFill, Command, if_copy, if_fill
from streamsched._engine.core cimport Instruction, Target, Verb, Work
from streamsched._plan cimport Accesses, Route, add_access

import dataclasses

from .._backends import Copy, Fill
from .step import Route as _Route
from .step import Step
from .step import Work as _Work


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


@cython.final
@cython.no_gc
@cython.freelist(4)
cdef class Row:
    """One task while it is planned: its steps in order, and what they need. One thread has it.

    Accesses go to the open step, which `add` completes. Native planners fill that step in place.
    """

    def __init__(self, Driver driver not None, str name not None, bint watched=False):
        """Of a `watched` row, planners list the operands, and `steps` can be read back."""
        self.driver, self.name, self.after = driver, name, ()
        if watched:
            self.watch()

    @property
    def watched(self):
        return self.operands is not None

    def watch(self):
        if self.operands is None:
            self.operands, self.kept, self.guards = [], [], []

    cdef CStep* step(self) except NULL:
        """Return the open step, or else open one."""
        if not self._is_open:
            if self.native.size():
                self.native.push_back(CStep())
            else:
                self.native.resize(1)
            self._is_open = True
        return &self.native.back()

    cdef void end_step(self) noexcept:
        self._is_open = False

    cdef int touch_place(self, Ref[Place]& place, int mode, object owner) except -1:
        add_access(self.step().accesses, place, mode)
        return 0 if owner is None else self._keep_owner(place, mode, owner)

    def touch_ends(self, Access access not None):
        """Make the first step wait as if for an access, and later tasks wait for the last."""
        self.touch_both(access.native.place, access.native.mode, access.owner)

    cdef int touch_both(self, Ref[Place]& place, int mode, object owner) except -1:
        add_access(self.native[0].accesses, place, mode)
        if self.native.size() > 1:
            add_access(self.native.back().accesses, place, mode)
        return 0 if owner is None else self._keep_owner(place, mode, owner)

    cdef int keep(self, object thing) except -1:
        """Keep something until the task's work has ended."""
        if self.payload is None and isinstance(thing, Payload):
            self.payload = <Payload>thing
            return 0
        return self._own_payload().add(thing)

    def add_promise(self, owner, Py_ssize_t nbytes):
        """Add a step that `Engine.settle` ends. Its `owner` can `explain` it."""
        self.step().work, self._own_payload().call = Work.promise, owner
        self.borrow(nbytes)
        self.end_step()

    cdef int add_call(self, object call, object lane) except -1:
        """Have the open step, which is the last, run a user's function; perhaps in the lane."""
        cdef Payload payload = self._own_payload()
        cdef CStep* step = self.step()
        payload.call, self._lane, step.in_lane = call, lane, lane is not None
        if step.in_lane:
            step.lane_handle = self.driver.stream_of(lane)
        return payload.set_function(self.native.size() - 1, call)

    cdef int borrow(self, Py_ssize_t nbytes) except -1:
        """Count host memory that it holds, for backpressure."""
        cdef Payload payload = self._own_payload()
        payload.nbytes += nbytes
        return 0

    cdef int _keep_owner(self, Ref[Place]& place, int mode, object owner) except -1:
        needs_access = mode & writes or self.operands is not None
        return self._own_payload().add(new_access(place, mode, owner) if needs_access else owner)

    cdef Payload _own_payload(self):
        cdef Payload shared = self.payload
        if not self._owns_payload:
            self.payload, self._owns_payload = Payload.__new__(Payload), True
            if shared is not None:
                self.payload.add(shared)
        return self.payload

    cpdef int add(self, object draft) except -1:
        """Complete the open step, or a new one, from a `Step`."""
        cdef Access access
        cdef Program program = draft.program
        cdef tuple commands = tuple(draft.commands)
        cdef Payload payload = self._own_payload()
        cdef size_t at
        for access in draft.accesses:
            self.touch_place(access.native.place, access.native.mode, access.owner)
        cdef CStep* step = self.step()
        cdef size_t index = self.native.size() - 1
        step.commands.resize(len(commands))
        for at in range(<size_t>len(commands)):
            self.driver.translate(commands[at], step.commands[at])
        if program is not None:
            step.program = &program.native
        step.work, step.route = <Work><uint8_t>draft.work, <Route><uint8_t>draft.route
        step.limiter, step.device, step.stream = draft.limiter, draft.device, draft.stream
        step.kind = draft.kind
        step.weight = draft.weight + (len(commands) if program is None else 0)
        step.after_completion, step.harmless = draft.after_completion, draft.harmless
        step.unordered, step.gives_back = draft.unordered, draft.gives_back
        step.verdict, step.irrevocable = draft.verdict, draft.irrevocable
        step.in_lane = draft.lane is not None
        if step.in_lane:
            step.lane_handle = self.driver.stream_of(draft.lane)
        self.borrow(draft.nbytes)
        payload.add((draft.keep, commands, program, draft.lane))
        if draft.function is not None:
            payload.set_function(index, draft.function)
        if self._drafts is None:
            self._drafts = {}
        self._drafts[index] = draft
        self.end_step()
        return 0

    cdef int enqueue(self, object stream) except -1:
        """Put its commands on the stream of the function that this thread is in, and drop them."""
        cdef void* handle = self.driver.stream_of(stream)
        cdef size_t index, at
        for index in range(self.native.size()):
            for at in range(self.native[index].commands.size()):
                self.driver.check(
                    self.driver.native.get().enqueue(handle, self.native[index].commands[at])
                )
        self.native.clear()
        self._is_open = False
        return 0

    def extend(self, drafts):
        for draft in drafts:
            self.add(draft)

    cdef int start_from(self, Row stored) except -1:
        """Begin as a copy of a row that serves many tasks."""
        self.native = stored.native
        self.keep(stored.payload)
        if stored.payload._functions is not None:
            self._own_payload()._functions = stored.payload._functions
        return 0

    # For the stages between the planner and the engine

    def steps(self):
        """Return its steps as drafts, for `replace`."""
        cdef dict owners = self._owners()
        cdef CStep* step
        cdef size_t index, at
        cdef dict functions = self.payload is not None and self.payload._functions or {}
        drafts = []
        for index in range(self.native.size()):
            step = &self.native[index]
            draft = None if self._drafts is None else self._drafts.get(index)
            if draft is None:
                commands = [_drafted(step.commands[at]) for at in range(step.commands.size())]
                draft = Step(_Work(<uint8_t>step.work), commands=commands, device=step.device)
                draft.function = functions.get(index)
                draft.lane = self._lane if step.in_lane else None
                draft.limiter, draft.after_completion = step.limiter, step.after_completion
                draft.weight = step.weight - len(commands)
                draft.route = _Route(<uint8_t>step.route)
            accesses = tuple(_listed(step.accesses, owners))
            drafts.append(dataclasses.replace(draft, accesses=accesses, nbytes=0))
        return drafts

    def replace(self, drafts):
        """Put other steps in place of its own. It still keeps all that those kept."""
        self.native.clear()
        self._drafts, self._is_open, self._own_payload()._functions = None, False, None
        self.extend(drafts)

    def accesses(self):
        cdef dict owners = self._owners()
        cdef size_t index
        found = []
        for index in range(self.native.size()):
            found += _listed(self.native[index].accesses, owners)
        return found

    def stand_in(self, list caches not None, list originals not None):
        """Count each use of a cache as one of its original too, and return the modes of those.

        A failure then spoils only the original, since the cache may have the only good values.
        """
        cdef dict starts = {}
        cdef set trackers = set()
        cdef list modes = [0] * len(caches)
        cdef Py_ssize_t place
        cdef size_t index, at
        cdef Place* cache
        cdef CAccess* access
        for place in range(len(caches)):
            cache = (<Access?>caches[place]).native.place.get()
            starts[cache.region.start] = place, starts.get(cache.region.start)
            trackers.add(<uintptr_t>cache.tracker.get())
        for index in range(self.native.size()):
            for at in range(self.native[index].accesses.size()):
                access = &self.native[index].accesses[at]
                if <uintptr_t>access.place.get().tracker.get() not in trackers:
                    continue
                chain = starts.get(access.place.get().region.start)
                while chain is not None:
                    place, chain = <tuple>chain
                    cache = (<Access>caches[place]).native.place.get()
                    if cache.tracker.get() == access.place.get().tracker.get():
                        if cache.region == access.place.get().region:
                            modes[place] |= access.mode
                if access.mode & writes:
                    access.mode = access.mode & ~<int>writes | <int>mends
        for place in range(len(originals)):
            original = <Access?>originals[place]
            self.touch_both(original.native.place, modes[place], original.owner)
        return modes

    cdef uint64_t copied_bytes(self) noexcept:
        """Return how much it gives the copy engines."""
        cdef uint64_t total = 0
        cdef size_t index, at
        cdef CCopy* copy
        for index in range(self.native.size()):
            if self.native[index].route != Route.compute:
                for at in range(self.native[index].commands.size()):
                    copy = if_copy(&self.native[index].commands[at])
                    total += copy.width * copy.height if copy else 0
        return total

    cdef dict _owners(self):
        return {
            <uintptr_t>(<Access>access).native.place.get(): access.owner
            for access in (() if self.payload is None else self.payload.accesses())
            if access.owner is not None
        }


cdef Row new_row(Driver driver, str name):
    cdef Row row = Row.__new__(Row)
    row.driver, row.name, row.after = driver, name, ()
    return row


cdef list _listed(Accesses& accesses, dict owners):
    cdef size_t at
    found = []
    for at in range(accesses.size()):
        owner = owners.get(<uintptr_t>accesses[at].place.get())
        found.append(new_access(accesses[at].place, accesses[at].mode, owner))
    return found


cdef object _drafted(Command& command):
    cdef CFill* fill = if_fill(&command)
    cdef CCopy* copy = if_copy(&command)
    if fill:
        return Fill(fill.address, fill.value, fill.element_size, fill.count)
    if not copy:
        raise RuntimeError("only the launches of a watched row can be read back")
    sides = copy.dst, copy.dst_device, copy.src, copy.src_device
    return Copy(*sides, copy.width, copy.height, copy.dst_pitch, copy.src_pitch)
