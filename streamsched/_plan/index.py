"""Finds the regions that overlap a given one, in time that does not grow with the others."""

from __future__ import annotations

from typing import Final, Generic, TypeVar

from .region import Region, extent

T = TypeVar("T")

# The pitch of regions that are no rectangle: all of memory is then one row.
_ONE_ROW: Final = 1 << 61


class _Grid(Generic[T]):
    """Rectangles of one pitch and of like size, filed under the cell of their first corner."""

    __slots__ = ("cells", "column_bits", "pitch", "row_bits")

    def __init__(self, pitch: int, row_bits: int, column_bits: int) -> None:
        self.pitch = pitch
        self.row_bits = row_bits
        self.column_bits = column_bits
        self.cells: dict[tuple[int, int], dict[T, Region]] = {}

    def cell_of(self, region: Region) -> tuple[int, int]:
        row, column = divmod(region.start, self.pitch)
        return row >> self.row_bits, column >> self.column_bits

    def near(self, region: Region) -> list[dict[T, Region]]:
        """Return the cells whose rectangles might reach a region."""
        pitch = self.pitch
        top, left = divmod(region.start, pitch)
        bottom = (region.stop - 1) // pitch
        right = left + _width(region, pitch) - 1
        if right >= pitch:
            left, right = 0, pitch - 1
        # No rectangle is larger than a cell, so one that reaches us starts within a cell of us.
        top = (top - (1 << self.row_bits) + 1) >> self.row_bits
        left = (left - (1 << self.column_bits) + 1) >> self.column_bits
        bottom >>= self.row_bits
        right >>= self.column_bits
        if (bottom - top + 1) * (right - left + 1) >= len(self.cells):
            return list(self.cells.values())
        found = []
        for row in range(top, bottom + 1):
            for column in range(left, right + 1):
                cell = self.cells.get((row, column))
                if cell is not None:
                    found.append(cell)
        return found


class Index(Generic[T]):
    """Items with a region each, on one grid for each pitch and power of two in size."""

    __slots__ = ("_grids",)

    def __init__(self) -> None:
        self._grids: dict[tuple[int, int, int], _Grid[T]] = {}

    def is_empty(self) -> bool:
        return not self._grids

    def add(self, item: T, region: Region) -> None:
        level = _level(region)
        grid = self._grids.get(level)
        if grid is None:
            grid = self._grids[level] = _Grid(level[0], level[1], level[2])
        grid.cells.setdefault(grid.cell_of(region), {})[item] = region

    def discard(self, item: T, region: Region) -> None:
        level = _level(region)
        grid = self._grids.get(level)
        if grid is None:
            return
        place = grid.cell_of(region)
        cell = grid.cells.get(place)
        if cell is not None and cell.pop(item, None) is not None and not cell:
            del grid.cells[place]
            if not grid.cells:
                del self._grids[level]

    def overlapping(self, region: Region) -> list[T]:
        return [
            item
            for grid in self._grids.values()
            for cell in grid.near(region)
            for item, other in cell.items()
            if other.overlaps(region)
        ]


def _width(region: Region, pitch: int) -> int:
    """Return the bytes that a region spans across rows of this pitch, were it not to wrap."""
    axes = region.axes
    while axes and axes[0][0] % pitch == 0:
        axes = axes[1:]
    return extent(region.run, axes)


def _level(region: Region) -> tuple[int, int, int]:
    if region.axes:
        pitch, rows = region.axes[0]
        width = extent(region.run, region.axes[1:])
        if region.start % pitch + width <= pitch:
            return pitch, (rows - 1).bit_length(), (width - 1).bit_length()
    return _ONE_ROW, 0, (region.stop - region.start - 1).bit_length()
