"""No argument, however wrong, crashes the native code."""

import contextlib
import copy
import itertools
import pickle
from decimal import Decimal

import numpy as np
import pytest

import streamsched as ss

pytestmark = [pytest.mark.anyio, pytest.mark.one_loop, pytest.mark.on("cpu", "cuda")]

REFUSALS = (TypeError, ValueError, IndexError, OverflowError, ss.Error)


class Text(str):
    pass


def hollow(kind):
    return kind.__new__(kind)


ODD = [
    None, True, -1, 0, 2**31, 2**63, 2**70, -(2**70), 1.5, 1e300, float("nan"), 1j, Decimal(1),
    "", "x", Text("t"), "\ud800", b"ab", (), (1, 2, 3, 4), (2**70, 1), (None,), (-1, -1), [], [[]],
    {}, object(), int, ..., slice(2**70, -(2**70), 2**70), slice(None, None, 0), np.uint64(2**63),
    np.float16(1), np.zeros(()), np.zeros(0), np.zeros(4, object), np.zeros(4, ">i4"),
    np.broadcast_to(np.int32(1), 4), np.zeros(4, "V0"),
]  # fmt: skip


async def test_each_argument_of_each_call_is_taken_or_refused(lab, sched):
    x, y, add = await lab.ints(), await lab.ints(), lab.module["add"]
    with sched.capture() as graph:
        lab.add(x, 1)

    def launch(kernel, array, value, grid, block, shared_memory, **options):
        # With no element to add to, even a huge grid would only take time.
        grid = 0 if isinstance(grid, int) and 1 < grid < 2**31 else grid
        sizes = {"grid": grid, "block": block, "shared_memory": shared_memory}
        return sched.launch(kernel, array, value, 0, **sizes, **options)

    calls = [
        (launch, add, x, 1, 1, 1, 0), (sched.copy, x, y), (sched.fill, x, 1), (sched.to_host, x),
        (sched.replay, graph), (sched.to_device, y), (sched.empty, 4, "i4"), (ss.read, x),
        (x.__getitem__, 0), (x.reshape, 4), (x.view, "u4"), (sched.run_on_host, id, x),
    ]  # fmt: skip
    hollows = [hollow(kind) for kind in (ss.Array, ss.Task, ss.Kernel, ss.Graph)]
    for (call, *usual), odd in itertools.product(calls, ODD + hollows):
        attempts = [([*usual[:at], odd, *usual[at + 1 :]], {}) for at in range(len(usual))]
        for args, options in [*attempts, (usual, {"after": odd}), (usual, {"name": odd})]:
            with contextlib.suppress(*REFUSALS, *[AttributeError] * any(odd is h for h in hollows)):
                if isinstance(task := call(*args, **options), ss.Task):
                    await task
    sched.fill(x, 7)
    assert await lab.values(x) == [7] * 4


@pytest.mark.parametrize("kind", [ss.Array, ss.Task, ss.Kernel, ss.Graph, ss.Scheduler])
async def test_an_object_that_was_never_made_raises_whatever_is_done_with_it(kind, backend):
    for name in [name for name in dir(kind) if not name.startswith("_")] + ["__getitem__"]:
        with contextlib.suppress(Exception):
            member = getattr(hollow(kind), name)
            for count in range(3):
                with contextlib.suppress(Exception):
                    getattr(member(*[0] * count), "close", int)()
    with pytest.raises((TypeError, AttributeError)):
        pickle.dumps(copy.copy(hollow(kind)))
