"""Views, and the commands that copy and fill them, against NumPy."""

import ctypes
import random

import numpy as np
import pytest

from streamsched._backends import Fill
from streamsched._engine import Tracker
from streamsched._memory import host_view, raw
from streamsched._memory.layout import Layout, chunks, fill_commands, in_memory_order

from .grids import address, bytes_of, parent, rectangle, strided


def view_of(array):
    return host_view(array, Tracker())


def random_key(rng, ndim):
    def bound():
        return rng.choice((None, rng.randint(-9, 9)))

    def part():
        sliced = slice(bound(), bound(), rng.choice((None, 1, 2, -1, -3)))
        return rng.choice((sliced, sliced, sliced, rng.randint(-5, 5), None, ...))

    return tuple(part() for _ in range(rng.randint(0, ndim + 1)))


def test_indexing_agrees_with_numpy():
    rng = random.Random(0)
    for _ in range(4000):
        array = strided(rng, parent(rng, rng.randint(1, 4)))
        key = random_key(rng, array.ndim)
        try:
            expected = array[key if ... in key else (*key, ...)]
        except IndexError:
            with pytest.raises(IndexError):
                view_of(array).index(key)
            continue
        view = view_of(array).index(key)
        assert (view.shape, view.nbytes) == (expected.shape, expected.nbytes)
        assert view.contiguous == expected.flags.c_contiguous
        if expected.size:
            assert view.address == address(expected)
            assert bytes_of(raw(view)) == bytes_of(expected)
        else:
            assert view.accesses(0) == ()


def test_chunks_cut_an_array_into_bounded_pieces_in_order():
    rng = random.Random(0)
    for _ in range(500):
        shape = tuple(rng.randint(1, 6) for _ in range(rng.randint(0, 4)))
        array, most = np.arange(np.prod(shape, dtype=int)).reshape(shape), rng.randint(1, 80)
        pieces = [array[key].ravel() for key in chunks(shape, most)]
        assert max(map(len, pieces)) <= most
        assert np.concatenate(pieces).tolist() == array.ravel().tolist()


def test_memory_order_runs_forward_and_keeps_elements_paired():
    rng = random.Random(0)
    for _ in range(500):
        leader = strided(rng, np.arange(6**3).reshape(6, 6, 6))
        twin = leader.copy()
        first, second = (raw(view) for view in in_memory_order(view_of(leader), view_of(twin)))
        assert first.ravel().tolist() == sorted(leader.ravel()) == second.ravel().tolist()


def execute(commands, max_pitch):
    """Run commands as a strict driver would, and count them."""
    count = 0
    for command in commands:
        count += 1
        if isinstance(command, Fill):
            size = command.element_size
            assert size in (1, 2, 4)
            assert command.address % size == 0
            data = command.value.to_bytes(size, "little") * command.count
            ctypes.memmove(command.address, data, len(data))
            continue
        sides = (command.dst, command.dst_pitch), (command.src, command.src_pitch)
        width, rows = command.width, range(command.height)
        assert command.height == 1 or all(width <= pitch <= max_pitch for _, pitch in sides)
        to, of = ([start + row * pitch for row in rows] for start, pitch in sides)
        assert all(abs(a - b) >= width for a in to for b in of), "the sides overlap"
        for dst, src in zip(to, of, strict=True):
            ctypes.memmove(dst, src, width)
    return count


def scrambled(rng, array):
    array.base[:] = np.frombuffer(rng.randbytes(array.base.size), "u1")
    return array


def shaped(rng, shape, dtype):
    """Return a view of this shape, laid out at random in memory of its own."""
    order = rng.sample(range(len(shape)), len(shape)) if rng.random() < 0.3 else range(len(shape))
    steps = [rng.choice((1, 1, 1, 2, -1)) for _ in shape]
    sizes = [shape[axis] * abs(steps[axis]) + rng.choice((0, 0, 1)) for axis in order]
    array = np.empty(np.prod(sizes) * dtype.itemsize, "u1").view(dtype).reshape(sizes)
    array = scrambled(rng, array).transpose(np.argsort(order))
    return array[tuple(slice(None, None, step) for step in steps)][tuple(map(slice, shape))]


def result_of(assign, view):
    """Return what an assignment leaves in all the memory around a view, and undo it."""
    before = view.base.copy()
    assign()
    after, view.base[:] = view.base.tobytes(), before
    return after


@pytest.mark.parametrize("max_pitch", [40, 1 << 31])
def test_a_layouts_commands_copy_just_what_numpy_does(max_pitch):
    rng = random.Random(max_pitch)
    for _ in range(800):
        like = parent(rng, rng.randint(1, 4), 5)
        dst, src = (shaped(rng, like.shape, like.dtype) for _ in range(2))
        if rng.random() < 0.1:
            src = np.broadcast_to(src[:1], dst.shape)
        expected = result_of(lambda dst=dst, src=src: np.copyto(dst, src), dst)
        layout = Layout(view_of(dst), view_of(src), max_pitch)
        assert execute(layout.commands(), max_pitch) == layout.count
        assert dst.base.tobytes() == expected


def test_a_tile_of_a_matrix_takes_one_command():
    rng = random.Random(0)
    for _ in range(200):
        tile = rectangle(rng, parent(rng, 2))
        packed = tile.copy()
        assert Layout(view_of(packed), view_of(tile), 1 << 31).count == 1


@pytest.mark.parametrize("max_pitch", [40, 1 << 31])
def test_a_fills_commands_set_just_what_numpy_does(max_pitch):
    rng = random.Random(max_pitch)
    for _ in range(1000):
        array = scrambled(rng, parent(rng, rng.randint(1, 4), 6))
        if rng.random() < 0.2:  # Off its alignment.
            memory = np.zeros(array.nbytes + 1, "u1")
            array = memory[1:].view(array.dtype).reshape(array.shape)
        view = rng.choice((rectangle, strided))(rng, array)
        element = (rng.randbytes(rng.choice((1, 2, 4, 12))) * 12)[: view.itemsize]
        value = np.frombuffer(element, view.dtype)[0]
        expected = result_of(lambda view=view, value=value: view.fill(value), view)
        execute(fill_commands(view_of(view), element, max_pitch), max_pitch)
        assert view.base.tobytes() == expected
