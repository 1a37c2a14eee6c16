"""The blocks of a simulated machine, and whether an access stays inside one."""

from __future__ import annotations

import bisect

from ..._errors import DeviceError, HazardError
from ..commands import HOST
from ..cpu.memory import Heap, is_mapped, total_memory
from .audit import Access

#: Fixed, so that a test behaves alike on every machine. Pages cost nothing until they are used.
DEVICE_MEMORY = 16 << 30

#: Whose memory an access may name. `None` stands for host memory that is not ours.
Owners = tuple[int | None, ...]


class Memory:
    """An owner is a device's index or `HOST`. The machine's lock guards it."""

    def __init__(self, devices: int) -> None:
        self.heaps = {owner: Heap(_name(owner), DEVICE_MEMORY) for owner in range(devices)}
        self.heaps[HOST] = Heap(_name(HOST), total_memory())
        self._starts: list[int] = []
        self._blocks: dict[int, tuple[int, int]] = {}

    def allocate(self, owner: int, nbytes: int) -> int:
        if nbytes <= 0:
            raise DeviceError(f"cannot allocate {nbytes} bytes; a block has at least one")
        start = self.heaps[owner].allocate(nbytes)
        self.adopt(owner, start, nbytes)
        return start

    def adopt(self, owner: int, start: int, nbytes: int) -> None:
        bisect.insort(self._starts, start)
        self._blocks[start] = (start + nbytes, owner)

    def size_of(self, owner: int, start: int) -> int:
        stop, actual = self._blocks.get(start, (0, None))
        if actual != owner:
            raise DeviceError(f"{start:#x} is not an allocation of {_name(owner)}")
        return stop - start

    def free(self, owner: int, start: int) -> None:
        self.heaps[owner].free(start)
        self.disown(start)

    def disown(self, start: int) -> None:
        del self._blocks[start]
        del self._starts[bisect.bisect_left(self._starts, start)]

    def find(self, address: int) -> tuple[int, int | None]:
        """Return the end and the owner of the block that holds an address."""
        index = bisect.bisect_right(self._starts, address)
        if index:
            stop, owner = self._blocks[self._starts[index - 1]]
            if address < stop:
                return stop, owner
        return address, None

    def check(self, name: str, access: Access, owners: Owners) -> None:
        """Raise `HazardError` unless the access lies inside one block of one of these owners."""
        stop, owner = self.find(access.start)
        if owner is None:
            if None in owners and is_mapped(access.start, access.stop - access.start):
                return
            cause = "pageable or freed" if owners == (HOST,) else "freed, or was never allocated"
            raise HazardError(f"{name} {access}, but that memory is {cause}")
        if owner not in owners:
            raise HazardError(
                f"{name} {access}, which belongs to {_name(owner)} and not {_name(owners[0])}"
            )
        if access.stop > stop:
            raise HazardError(f"{name} {access}, {access.stop - stop} bytes past its block's end")


def _name(owner: int | None) -> str:
    return "pinned host memory" if owner == HOST else f"sim:{owner}"
