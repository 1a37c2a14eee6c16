from libc.stdint cimport int16_t, int64_t, uint8_t, uint16_t, uint32_t, uint64_t
from libcpp cimport bool as cbool
from libcpp.memory cimport shared_ptr
from libcpp.vector cimport vector

from streamsched._backends.native cimport CDriver, Command, Commands, Status
from streamsched._plan cimport Accesses, CAccess, Cause, CTracker, Place, Ref, Role, Route


cdef extern from "_engine/engine.h" namespace "streamsched" nogil:
    const int any_stream
    const uint8_t no_worker
    const uint32_t extension

    uint32_t blend(uint32_t, uint64_t)
    uint64_t magnitude(uint64_t)

    enum class Work(uint8_t):
        commands, enqueue, host, join, signal, promise

    enum class Priority(uint8_t):
        low, normal, high

    enum class Verb "streamsched::Program::Instruction::Verb"(uint8_t):
        pass

    struct Target "streamsched::Program::Target":
        int device
        void* handle

    struct Instruction "streamsched::Program::Instruction":
        Verb verb
        int stream, operand

    cppclass Slot "streamsched::Program::Slot":
        void* graph
        void* node

    cppclass CProgram "streamsched::Program":
        vector[Target] streams
        vector[Command] commands
        vector[Instruction] instructions
        vector[Slot] slots

    cppclass CStep "streamsched::Step":
        CStep()
        Commands commands
        Accesses accesses
        const CProgram* program
        void* lane_handle
        int stream
        uint32_t kind
        int16_t device
        uint16_t weight
        Work work
        Route route
        uint8_t limiter
        cbool after_completion, harmless, in_lane, unordered, gives_back, verdict, irrevocable

    cppclass Steps:
        size_t size()
        CStep* begin()
        CStep& back()
        CStep& operator[](size_t)
        void push_back(CStep) except +
        void resize(size_t) except +
        void clear()

    cppclass Node:
        pass

    cppclass Ticket:
        uint64_t number
        double elapsed
        Priority priority
        cbool finished, failed, withdrawn, on_device

    enum class Kind "streamsched::Notice::Kind":
        refused, raised, withdrawn, inherited, forgotten, finished, done, job, hire, fault

    cppclass Notice:
        Kind kind
        cbool at_fault
        int stream
        Ticket* ticket
        uint64_t cause
        Node* node
        Status status

    cppclass Span:
        Ticket* ticket
        uint64_t number
        int stream
        Priority priority
        double start, end
        vector[uint64_t] waited

    cppclass Counts:
        uint64_t records, waits, queries

    cppclass Snapshot:
        Counts counts
        size_t live, waiting, working
        uint64_t activity
        cbool in_flight, attended

    cppclass Blocker:
        Ticket* ticket
        int stream
        cbool external

    cppclass Blockers:
        vector[Blocker] tasks
        Ref[Cause] poison

    enum class State(uint8_t):
        pass

    enum class Reason "streamsched::Wait::Reason"(uint8_t):
        pass

    cppclass Run:
        int64_t start, stop

    cppclass CWait "streamsched::Wait":
        Ticket* ticket
        Reason reason
        Run bytes, whole

    cppclass CStage "streamsched::Stage":
        Ticket* ticket
        State state
        Work work
        int stream
        Priority priority
        vector[CWait] waits

    cppclass Job:
        Node* node
        Ticket* ticket
        uint32_t index
        int stream, device
        Priority priority
        cbool hire

    cppclass Worker:
        int stream

    cppclass Waker:
        void wake()

    cppclass Interpreter:
        void* (*release)() noexcept nogil
        void (*acquire)(void*) noexcept nogil

    cppclass CEngine "streamsched::Engine":
        CEngine(shared_ptr[CDriver], Interpreter) except +
        int add_stream(int, Role, void*) except +
        void set_urgent(int) except +
        uint8_t add_limiter(int, cbool) except +
        int use_external(int, void*) except +
        cbool submit(Ticket&, CStep*, size_t, const vector[Ticket*]&) except +
        void extend(Ticket&, CStep*, size_t) except +
        cbool settle(Ticket&, cbool) except +
        size_t cancel(const vector[Ticket*]&) except +
        cbool poll() except +
        cbool has_notices()
        void take(vector[Notice]&, vector[Span]&) except +
        Blockers blockers(const CAccess&) except +
        cbool is_idle(CTracker&) except +
        void fence(const Place&, const Ticket&) except +
        void expire(const Place&, uint64_t) except +
        Status handoff(const Ticket&, int, void*) except +
        Status handoff(const CAccess&, int, void*) except +
        int borrow(int) except +
        void give_back(int) except +
        cbool is_lane_busy(int) except +
        void hold(cbool) except +
        cbool are_streams_idle(cbool) except +
        cbool watch(Ticket&, shared_ptr[Waker]) except +
        void unwatch(Ticket&, const Waker*) except +
        void signal(Ticket&) except +
        cbool finish_with_next(Ticket&) except +
        void lie_down(Ticket&) except +
        void sleep_on(const Ticket&) except +
        void drain() except +
        cbool is_drained()
        cbool take_job(Worker&, Job&) except +
        Job job_of(Node&)
        void record_job(const Job&) except +
        void end_job(const Job&, cbool) except +
        cbool rest(Worker&) except +
        void cancel_hire() except +
        cbool pause() except +
        void attend() except +
        Snapshot snapshot() except +
        vector[CStage] explain(const Ticket&) except +
        void trace(cbool, void (*)(Ticket*, cbool) noexcept nogil) except +
        double clock_offset(int) except +
        void validate() except +
        cbool abandon(double) except +
        void stop(cbool) except +
        void release() except +


cdef extern from "_engine/region_set.h" namespace "streamsched" nogil:
    cppclass CRegionSet "streamsched::RegionSet":
        void add(const Place&, void*) except +
        void remove(const Place&, void*) except +
        cbool meets(const Place&) except +
        vector[void*] overlapping(const Place&) except +
