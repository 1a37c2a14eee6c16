"""The simulator refuses unordered conflicts and stray accesses."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from streamsched._backends.commands import HOST, Copy, Fill
from streamsched._backends.simulator.audit import Access, Audit, History
from streamsched._compile import Program
from streamsched._errors import HazardError
from streamsched.testing import Simulator

from .. import kernels as shared
from .host import launch


class Bench:
    def __init__(self):
        sim = Simulator(devices=2)
        self.backend = sim._platform.open(sim.devices)
        self.a, self.b, self.c = (self.backend.create_stream(0) for _ in range(3))
        self.x = self.backend.allocate(0, 1024)

    def write(self, stream):
        self.backend.fill(stream, Fill(self.x, 0, 1, 64))

    def read(self, stream):
        self.backend.copy(stream, Copy(self.backend.allocate_host(8), HOST, self.x + 60, 0, 8))


@pytest.fixture
def bench():
    return Bench()


@pytest.mark.parametrize("pair", [("write", "read"), ("read", "write"), ("write", "write")])
def test_a_conflict_needs_an_edge_which_may_be_transitive(bench, pair):
    backend, (first, second) = bench.backend, (getattr(bench, name) for name in pair)
    too_early = backend.record(bench.a)
    first(bench.a)
    backend.wait(bench.c, too_early)
    with pytest.raises(HazardError, match="no event orders the two"):
        second(bench.c)
    backend.wait(bench.b, backend.record(bench.a))
    backend.wait(bench.c, backend.record(bench.b))
    second(bench.c)


def test_readers_do_not_conflict_but_a_writer_must_follow_them_all(bench):
    bench.read(bench.a)
    bench.read(bench.b)
    with pytest.raises(HazardError, match="reads 8 bytes"):
        bench.write(bench.a)


def test_having_finished_orders_nothing_until_the_host_has_seen_it(bench):
    backend = bench.backend
    bench.write(bench.a)
    event = backend.record(bench.a)
    assert backend.step()
    with pytest.raises(HazardError):
        bench.write(bench.b)
    with pytest.raises(HazardError, match="being freed"):
        backend.free(0, bench.x)
    assert backend.query(event)
    bench.write(bench.b)


def test_a_launch_is_judged_by_what_it_touches(bench):
    backend, x = bench.backend, bench.x
    source = shared.SOURCE + "__device__ int table[4];"
    library = backend.compile(0, Program(source, ("add",)))
    add, (table, size) = library.functions["add"], library.symbol("table")
    backend.fill(bench.a, Fill(table, 0, 1, size))
    backend.launch(bench.b, launch(add, x, 1, 1, touches=((x, 4, True),)))
    with pytest.raises(HazardError, match=r"the kernel add .* while a fill"):
        backend.launch(bench.b, launch(add, x, 1, 1, touches=((table, size, False),)))


def test_a_launch_may_touch_another_librarys_array_but_not_a_freed_block(bench):
    backend, theirs = bench.backend, np.zeros(1, "int32")
    add = backend.compile(0, Program(shared.SOURCE, ("add",))).functions["add"]
    backend.free(0, bench.x)
    with pytest.raises(HazardError, match="freed"):
        backend.launch(bench.a, launch(add, bench.x, 1, 1, touches=((bench.x, 4, True),)))
    backend.launch(bench.a, launch(add, theirs, 5, 1, touches=((theirs.ctypes.data, 4, True),)))
    backend.step()
    assert theirs[0] == 5


def test_stray_copies_are_refused(bench):
    backend, x, pageable = bench.backend, bench.x, np.zeros(8, "uint8")
    pinned, elsewhere, freed = backend.allocate_host(64), *(backend.allocate(d, 8) for d in (1, 0))
    backend.free(0, freed)
    for copy, cause in [
        (Copy(x, 0, pageable.ctypes.data, HOST, 8), "pageable"),
        (Copy(x, 0, freed, 0, 8), "freed"),
        (Copy(x, 0, elsewhere, 0, 8), "belongs to sim:1"),
        (Copy(x + 1020, 0, pinned, HOST, 8), "4 bytes past"),
        (Copy(x, 0, pinned, HOST, 8, 3, 512, 8), "8 bytes past"),
        (Copy(x, 0, x + 4, 0, 8), "overlap"),
    ]:
        with pytest.raises(HazardError, match=cause):
            backend.copy(bench.a, copy)


@st.composite
def accesses(draw):
    start, width, height, gap = (draw(st.integers(*r)) for r in [(0, 99), (1, 20), (1, 6), (0, 20)])
    return Access(start, width, height, width + gap, draw(st.booleans()))


def bytes_of(access):
    rows = range(access.start, access.stop, access.pitch)
    return {start + column for start in rows for column in range(access.width)}


@given(st.lists(accesses(), min_size=2, max_size=8))
def test_pitched_accesses_conflict_exactly_when_they_share_a_byte(drawn):
    audit, filed = Audit(), []
    for access in drawn:
        rivals = [other for other in filed if other.writes or access.writes]
        if any(bytes_of(access) & bytes_of(other) for other in rivals):
            with pytest.raises(HazardError):
                audit.issue(History("stream"), "a copy", [access])
        else:
            audit.issue(History("stream"), "a copy", [access])
            filed.append(access)
