from libc.stdint cimport int64_t, uint8_t, uint64_t
from libcpp cimport bool as cbool
from libcpp.vector cimport vector


cdef extern from "_plan/tracker.h" namespace "streamsched" nogil:
    const int64_t address_limit
    const int window
    const int max_weight

    enum class Route(uint8_t):
        compute, upload, download, transfer

    enum class Role(uint8_t):
        pass

    enum ModeBit:
        reads, writes, excludes, provisional, incidental, mends, token

    cppclass Ref[T]:
        Ref()
        Ref(T*)
        T* get()
        void reset()

    struct Axis:
        int64_t stride
        int64_t count

    cppclass Axes:
        size_t size()
        Axis& operator[](size_t)
        void push_back(Axis) except +

    cppclass Region:
        int64_t start, run, stop
        Axes axes
        Region()
        Region(int64_t, int64_t)
        Region(int64_t, int64_t, Axes) except +
        cbool operator==(const Region&)

    cppclass Cause:
        uint64_t id

    cppclass CTracker "streamsched::Tracker":
        CTracker(Region) except +
        const Region& whole()
        Ref[CTracker] shadow() except +
        cbool was_used "was_used.load"()

    cppclass Place:
        Ref[CTracker] tracker
        Region region
        Place(Ref[CTracker], Region) except +
        cbool overlaps(const Place&)

    cppclass CAccess "streamsched::Access":
        Ref[Place] place
        uint8_t mode

    cppclass Accesses:
        size_t size()
        CAccess& operator[](size_t)
        void push_back(CAccess) except +
        void clear()

    void add_access(Accesses&, const Ref[Place]&, uint8_t) except +


cdef extern from "_plan/schedule.h" namespace "streamsched" nogil:
    cppclass Captured:
        Accesses accesses
        vector[int] after
        int device

    cppclass Item:
        int task, device
        vector[int] deps

    cppclass Turn:
        int item, stream
        vector[int] waits
        cbool records

    vector[Item] dependencies(const vector[Captured]&) except +
    vector[Turn] schedule(const vector[Item]&, int) except +
