# The bytes that steps touch.

cimport cython
from libc.stdint cimport int64_t, uintptr_t

from streamsched._plan cimport (
    Region,
    address_limit,
    excludes,
    incidental,
    max_weight,
    mends,
    provisional,
    reads,
    token,
    window,
    writes,
)

# The bits of a mode, as tracker.h explains them, and the modes.
READS = <int>reads
WRITES = <int>writes
PROVISIONAL = <int>provisional
INCIDENTAL = <int>incidental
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

    @property
    def was_used(self):
        return self.native.get().was_used()

    def whole(self, int mode):
        cdef Ref[Place] place = Ref[Place](new Place(self.native, self.native.get().whole()))
        return new_access(place, mode, None)

    def part(self, int64_t start, int64_t nbytes):
        cdef Ref[Place] place = Ref[Place](new Place(self.native, Region(start, nbytes)))
        return new_access(place, 0, None)

    cpdef Access token(self, thing, bint exclusive):
        """Return an access that stands for an object, and keeps it. No failure spoils that."""
        cdef Region region = Region(<int64_t><void*>thing, 1)
        cdef Ref[Place] place = Ref[Place](new Place(self.native, region))
        return new_access(place, <int>token | (<int>excludes if exclusive else 0), thing)


cdef Tracker tracker_of(Ref[CTracker]& native):
    cdef Tracker tracker = Tracker.__new__(Tracker)
    tracker.native = native
    return tracker


@cython.final
@cython.no_gc
@cython.freelist(8)
cdef class Access:
    """A way of touching some bytes, with their `owner` unless a pool keeps them. Immutable."""

    @property
    def mode(self):
        return self.native.mode

    @property
    def writes(self):
        return self.native.mode & writes != 0

    @property
    def excludes(self):
        return self.native.mode & excludes != 0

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


@cython.final
cdef class RegionSet:
    """Objects, found by the bytes that they stand for.

    No call runs Python code before its change is made, so any thread and any finalizer may use it.
    """

    def __cinit__(self):
        #: By identity: each object, with its access.
        self._items = {}

    def add(self, thing, Access access not None):
        entry = thing, access
        if self._items.setdefault(<uintptr_t><void*>thing, entry) is entry:
            self.native.add(access.native.place.get()[0], <void*>thing)

    def discard(self, thing):
        entry = self._items.pop(<uintptr_t><void*>thing, None)
        if entry is not None:
            self.native.remove((<Access>entry[1]).native.place.get()[0], <void*>thing)

    def overlapping(self, Access access not None):
        return self.at(access.native.place.get())

    def has(self, Access access not None):
        return self.native.meets(access.native.place.get()[0])

    def met_by(self, Row row not None):
        """Return the accesses of a row that overlap any."""
        if not self.meets(row):
            return []
        return [
            access for access in row.accesses()
            if self.native.meets((<Access>access).native.place.get()[0])
        ]

    def __iter__(self):
        return iter([entry[0] for entry in self._items.copy().values()])

    def __len__(self):
        return len(self._items)

    cdef list at(self, Place* place):
        cdef list found = []  # First, since making it can set off a finalizer.
        for thing in self.native.overlapping(place[0]):
            found.append(<object>thing)
        return found

    cdef bint meets(self, Row row) except -1:
        cdef size_t index, at
        for index in range(row.native.size() if self._items else 0):
            for at in range(row.native[index].accesses.size()):
                if self.native.meets(row.native[index].accesses[at].place.get()[0]):
                    return True
        return False
