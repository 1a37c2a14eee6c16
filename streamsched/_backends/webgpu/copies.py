"""Copies and fills of any alignment and pitch. WebGPU's own move only runs of whole words."""

from __future__ import annotations

import ctypes
import struct
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any, Final

import numpy as np
from numpy.typing import NDArray

from ..commands import Copy, Fill
from .batches import PIECE, Batcher
from .memory import Place, aligned
from .recipe import Recipe

_SOURCE: Final = Path(__file__).with_name("rows.wgsl").read_text(encoding="utf-8")
_KERNEL: Final = Recipe(_SOURCE, "main", storage=(0, 1), uniform=(2,))
_THREADS: Final = 256
_ROWS: Final = struct.Struct("=8I")
#: Every device can bind twice this, so a binding on this grid holds any span that is no longer.
_SPAN: Final = 64 << 20
#: A smaller upload rides with its batch. A larger one is worth a submit, to spare two copies.
_SMALL: Final = 64 << 10

#: The start of the first row, and the pitch.
_Side = tuple[Place, int]


def fill(dst: Place, command: Fill, batcher: Batcher) -> None:
    size = command.element_size
    nbytes = command.count * size
    if not command.value and not (dst.offset | nbytes) % 4:
        batcher.make_room(nbytes // 4)
        batcher.encoder.clear(*dst, nbytes)
        return
    pattern = int.from_bytes(command.value.to_bytes(size, "little") * (4 // size), "little")
    for start in range(0, nbytes, PIECE):
        width = min(nbytes - start, PIECE)
        batcher.make_room(width // 4)
        _run_kernel(batcher, (dst.plus(start), 0), (dst, 0), width, 1, pattern)


def on_device(dst: Place, src: Place, command: Copy, batcher: Batcher) -> None:
    for to, of, width, height in _pieces(command):
        batcher.make_room(_threads(width, height))
        sides = (dst.plus(to), command.dst_pitch), (src.plus(of), command.src_pitch)
        _move(batcher, *sides, width, height)


def upload(dst: Place, command: Copy, batcher: Batcher) -> None:
    for to, of, width, height in _pieces(command):
        rows = _host_rows(command.src + of, width, height, command.src_pitch)
        batcher.settle(*_bounds(rows))
        if height == 1 and width > _SMALL and not (dst.offset + to | width) % 4:
            batcher.write(dst.plus(to), rows.data)
        else:
            batcher.make_room(_threads(width, height), staged=rows.nbytes)
            staged = batcher.stage(rows.tobytes())
            _move(batcher, (dst.plus(to), command.dst_pitch), (staged, width), width, height)


def download(src: Place, command: Copy, batcher: Batcher) -> None:
    for to, of, width, height in _pieces(command):
        rows, packed = _host_rows(command.dst + to, width, height, command.dst_pitch), src.plus(of)
        batcher.make_room(_threads(width, height), read=rows.nbytes)
        if height > 1:
            packed, apart = batcher.packing, packed
            _move(batcher, (packed, width), (apart, command.src_pitch), width, height)
        lead = packed.offset % 4
        land = partial(_land, rows, lead)
        batcher.read_back(packed.plus(-lead), aligned(lead + rows.nbytes, 4), land, _bounds(rows))


def _pieces(command: Copy) -> Iterator[tuple[int, int, int, int]]:
    """Yield the offsets in the destination and the source, the width and the height of each."""
    width, height = command.width, command.height
    pitch = max(command.dst_pitch, command.src_pitch, 1)
    rows = max(min(PIECE // width, _SPAN // pitch), 1)
    for row in range(0, height, rows):
        to, of = row * command.dst_pitch, row * command.src_pitch
        for at in range(0, width, PIECE):
            yield to + at, of + at, min(width - at, PIECE), min(height - row, rows)


def _move(batcher: Batcher, dst: _Side, src: _Side, width: int, height: int) -> None:
    (to, _), (of, _) = dst, src
    if height == 1 and to.buffer is not of.buffer and not (to.offset | of.offset | width) % 4:
        batcher.encoder.copy(*to, *of, width)
    else:
        _run_kernel(batcher, dst, src, width, height)


def _run_kernel(
    batcher: Batcher, dst: _Side, src: _Side, width: int, height: int, pattern: int | None = None
) -> None:
    (to, dst_pitch), (of, src_pitch) = dst, src
    sides = to.offset % _SPAN, dst_pitch, of.offset % _SPAN, src_pitch
    rows = _ROWS.pack(*sides, width, height, pattern is not None, pattern or 0)
    grid = -(-_threads(width, height) // _THREADS), 1, 1
    batcher.dispatch(batcher.gpu.build(_KERNEL), (_window(to), _window(of)), (rows,), grid)


def _threads(width: int, height: int) -> int:
    return (width + 6) // 4 * height


def _window(place: Place) -> tuple[Any, int, int]:
    start = place.offset - place.offset % _SPAN
    return place.buffer, start, min(place.buffer.size - start, 2 * _SPAN)


def _host_rows(address: int, width: int, height: int, pitch: int) -> NDArray[np.uint8]:
    pitch = pitch if height > 1 else width
    memory = memoryview((ctypes.c_uint8 * _SPAN).from_address(address))
    return np.ndarray((height, width), np.uint8, memory, 0, (pitch, 1))


def _bounds(rows: NDArray[np.uint8]) -> tuple[int, int]:
    return np.lib.array_utils.byte_bounds(rows)


def _land(rows: NDArray[np.uint8], lead: int, data: NDArray[np.uint8]) -> None:
    rows[...] = data[lead : lead + rows.size].reshape(rows.shape)
