# Puts copies and fills into a row. Those of packed arrays need no search for a layout.

from libc.stdint cimport uint32_t
from libc.string cimport memcmp, memcpy

from streamsched._backends.native cimport CCopy, CFill, host_memory
from streamsched._engine.core cimport CStep
from streamsched._plan cimport Route, excludes, max_weight, reads, writes

cdef int _OVERWRITE = <int>writes | <int>excludes
#: Moving this much as a task ends takes less time than waking a worker.
cdef int64_t _SMALL = 32 << 10
#: A driver fills with at most four bytes, so a wider value is uploaded, this much of it.
cdef int64_t _SEED = 4 << 10


cdef class CopierBase:
    """`Copier` adds the `plan_` methods, for all that takes more than one command."""

    def __init__(self, BlockCache pinned not None, Slots slots not None):
        self._pinned, self._slots = pinned, slots
        self._copies_pageable = pinned.engine.backend.copies_pageable

    cdef int copy(self, Row row, View dst, View src, int device) except -1:
        """Copy between views of one shape, on `device` if there is a choice."""
        cdef View host = dst if dst.device == host_memory else src
        cdef bint packed = dst.contiguous and src.contiguous and dst.nbytes
        if dst.device == src.device:
            packed = packed and dst.device != host_memory
        elif host.device == host_memory:
            packed = packed and (
                self._copies_pageable
                or self._pinned.free_list.holds(host.address, host.address + host.nbytes)
            )
        else:
            packed = False
        if not packed or dst.overlaps(src):
            row.extend(self.plan_copy([(dst, src)], row.name, device, row.reusable))
            return 0
        _add_copy(row, dst.address, dst.device, src.address, src.device, dst.nbytes)
        src.touch(row, reads)
        dst.touch(row, _OVERWRITE)
        if host.device == host_memory:
            row.borrow(host.nbytes)
        return 0

    cdef int snapshot(self, Row row, View dst, View src) except -1:
        """Read a host view now, and upload that to a packed array."""
        cdef bint packed = src.contiguous and src.nbytes and dst.device != host_memory
        cdef Slot slot = self._slots.take(src.nbytes) if packed else None
        if slot is None:
            row.end_step()
            return row.add(self.plan_snapshot(dst, src, row.name))
        memcpy(<void*>slot.block.address, <void*>src.address, src.nbytes)
        _add_copy(row, dst.address, dst.device, slot.block.address, host_memory, src.nbytes)
        dst.touch(row, _OVERWRITE)
        return row.keep(slot)

    cdef bint download(self, Row row, cnp.ndarray result, View src) except -1:
        """Fill a new array that no other task knows, unless that takes `plan_downloads`."""
        cdef void* target = cnp.PyArray_DATA(result)
        cdef Slot slot
        if not src.contiguous or not src.nbytes or src.device == host_memory:
            return False
        if self._copies_pageable:
            row.keep(result)
            row.borrow(src.nbytes)
        else:
            slot = self._slots.take(src.nbytes) if src.nbytes <= _SMALL else None
            if slot is None:
                return False
            slot.target, slot._first, target = target, result, <void*>slot.block.address
            row.keep(slot)
        _add_copy(row, <uint64_t>target, host_memory, src.address, src.device, src.nbytes)
        src.touch(row, reads)
        return True

    cdef int fill(self, Row row, View view, const char* element, int device) except -1:
        cdef int64_t size = view.dtype.itemsize, word = min(size, 4)
        cdef uint32_t value = 0
        cdef bint packed = view.contiguous and view.nbytes and view.device != host_memory
        cdef CStep* step
        if (
            packed and word != 3 and not (size | view.address) & (word - 1)
            and not memcmp(element, element + word, size - word)
        ):
            memcpy(&value, element, word)
            step = row.step()
            step.commands.resize(1)
            (&step.commands[0].make_fill())[0] = CFill(
                view.address, view.nbytes >> (word >> 1), value, word
            )
            step.device, step.weight = view.device, 1
        elif not (packed and row.operands is None and self._fill_from_seed(row, view, element)):
            return row.add(self.plan_fill([(view, element[:size])], row.name, device))
        return view.touch(row, _OVERWRITE)

    cdef bint _fill_from_seed(self, Row row, View view, const char* element) except -1:
        cdef int64_t size = view.dtype.itemsize, done = size, more
        cdef int64_t seed = min(view.nbytes, _SEED // size * size)
        cdef Slot slot = self._slots.take(seed) if seed else None
        if slot is None:
            return False
        cdef char* staged = <char*>slot.block.address
        memcpy(staged, element, size)
        while done < seed:
            more = min(done, seed - done)
            memcpy(staged + done, staged, more)
            done += more
        cdef CStep* step = row.step()
        _push(step, view.address, view.device, <uint64_t>staged, host_memory, seed)
        while done < view.nbytes:
            more = min(done, view.nbytes - done)
            _push(step, view.address + done, view.device, view.address, view.device, more)
            done += more
        step.device = view.device
        row.keep(slot)
        return True


cdef int _add_copy(
    Row row, uint64_t dst, int dst_device, uint64_t src, int src_device, uint64_t nbytes
) except -1:
    """Add a command to the open step, or if that is of no use to a new one."""
    cdef int device = max(dst_device, src_device)
    cdef CStep* step = row.step()
    if step.weight and (step.device != device or step.weight == max_weight):
        row.end_step()
        step = row.step()
    step.device = device
    step.route = (
        Route.upload if src_device == host_memory
        else Route.download if dst_device == host_memory
        else Route.transfer
    )
    return _push(step, dst, dst_device, src, src_device, nbytes)


cdef int _push(
    CStep* step, uint64_t dst, int dst_device, uint64_t src, int src_device, uint64_t nbytes
) except -1:
    step.commands.resize(step.weight + 1)
    cdef CCopy* copy = &step.commands[step.weight].make_copy()
    copy[0] = CCopy(dst, src, nbytes, 1, 0, 0, dst_device, src_device)
    step.weight += 1
    return 0
