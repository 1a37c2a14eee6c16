# Finds the memory behind an address that has been let out, as a number or in an export.

import weakref


@cython.final
cdef class Extent:
    """All of one array's memory. Immutable."""

    def __init__(self, start, stop, Tracker tracker not None, int device, home, readonly=False):
        self.start, self.stop, self.tracker = start, stop, tracker
        self.device, self.home, self.is_readonly = device, home, readonly


class _Entry(weakref.ref):
    """To what keeps an extent allocated."""

    __slots__ = ("extent",)


@cython.final
cdef class AddressBook:
    """It keeps nothing alive. Any thread may use it, and so may finalizers."""

    def __init__(self, Tracker space not None):
        self._space, self.own, self._others = space, RegionSet(), RegionSet()

    cpdef int add(self, keeper, Extent extent) except -1:
        """Note an extent for as long as what keeps it allocated lives."""
        cdef RegionSet known = self.own if extent.tracker.start else self._others
        for one in weakref.getweakrefs(keeper):
            if type(one) is _Entry:
                if (one.extent.start, one.extent.stop) == (extent.start, extent.stop):
                    return 0
        if extent.start < extent.stop:
            entry = _Entry(keeper, known.discard)
            entry.extent = extent
            known.add(entry, self._space.part(extent.start, extent.stop - extent.start))
        return 0

    def find(self, address, bint own_only=False):
        """Return each extent that holds an address, with its keeper."""
        if not 0 < address < self._space.stop:
            return []
        place = self._space.part(address, 1)
        entries = self.own.overlapping(place)
        if not own_only:
            entries += self._others.overlapping(place)
        return [(keeper, one.extent) for one in entries if (keeper := one()) is not None]
