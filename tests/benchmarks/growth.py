"""Patterns whose cost must grow no faster than their size.

Each takes a new scheduler, a launch of `y[0] += x[0]` and a size, and returns whether its result
is right. That means something only where the device really computes.
"""

import time
from functools import partial

import numpy as np

import streamsched as ss
from streamsched._bench.bench import Bench
from streamsched._bench.measure import Figures, expect, medians

from .scaling import held

_WIDTH = 16


async def strides(sched, add, n):
    """Pending fills of one array, each with another stride."""
    x = sched.zeros(8 * n + 8, "float32")
    with held(sched, x):
        for step in range(1, n + 1):
            sched.fill(x[: 8 * step : step], step)
    found = await sched.to_host(x)
    return (found[: 8 * n : n] == n).all() and found[1] == 1


async def spoiled(sched, add, n):
    """Whole reads of an array that is spoiled in as many places."""
    x, y = sched.zeros(2 * n, "float32"), sched.zeros(1, "float32")
    with held(sched, x):
        withdrawn = [sched.fill(x[at : at + 1], 1).cancel() for at in range(0, 2 * n, 2)]
    stopped = 0
    for _ in range(n):
        try:
            await add(ss.overwrite(y), x)
        except ss.TaskCancelledError:
            stopped += 1
    await sched.fill(x, 9)
    return all(withdrawn) and stopped == n and (await sched.to_host(x) == 9).all()


async def mirrors(sched, add, n):
    """Mirrors of one array, each of which writes a row."""
    host = np.zeros((n, _WIDTH), "float32")
    kept = [sched.mirror(host) for _ in range(n)]
    for row, mirror in enumerate(kept):
        sched.fill(mirror[row], 3)
    await kept[0].flush()
    return (host == 3).all()


async def temporaries(sched, add, n):
    """A captured chain of temporaries, no two of one size."""
    x = sched.to_device(np.ones(1, "float32"))
    with sched.capture() as graph:
        for turn in range(1, n + 1):
            x, last = sched.empty(64 * turn, "float32"), x
            sched.fill(x[:1], 1)
            add(x, last)
    sched.replay(graph)
    return await sched.to_host(x[:1]) == n + 1


async def grid(sched, add, n):
    """The refusal of a grid of broadcast elements."""
    x = sched.zeros(1, "float32")
    try:
        add(x, x, grid=np.broadcast_to(1, n))
    except (TypeError, ValueError) as error:
        return "grid" in str(error)
    return False


async def prefixes(sched, add, n):
    """Launches that write a mirror's row, and read all the rows before it."""
    host = np.ones((n, _WIDTH), "float32")
    mirror = sched.mirror(host)
    for row in range(1, n):
        add(mirror[row], mirror[:row])
    await mirror.flush()
    return (host[1:, 0] == 2).all()


async def host_rows(sched, add, n):
    """Fills of a mirror's rows, and then a function on each row of its host array."""
    host = np.zeros((n, _WIDTH), "float32")
    mirror = sched.mirror(host)
    for row in range(n):
        sched.fill(mirror[row], 5)
    tasks = [sched.run_on_host(lambda row: (row == 5).all(), ss.read(row)) for row in host]
    await sched.join()
    return all(task.result() for task in tasks)


async def whole(sched, add, n):
    """Fills of a mirror's rows, each followed by a launch on all of it."""
    mirror, y = sched.mirror(np.zeros((n, _WIDTH), "float32")), sched.zeros(1, "float32")
    for row in range(n):
        sched.fill(mirror[row], 1)
        add(y, mirror)
    return await sched.to_host(y) == n


async def one_task(sched, add, n):
    """One download of all of a mirror's rows."""
    host = np.arange(n * _WIDTH, dtype="float32").reshape(n, _WIDTH)
    mirror, expected = sched.mirror(host), host.copy()
    expected[0, 0] += expected[1, 0]
    add(mirror[0], mirror[1])
    return np.array_equal(await sched.to_host([mirror[row] for row in range(n)]), expected)


async def wraps(sched, add, n):
    """Wraps of overlapping views of one buffer, all kept."""
    host = np.zeros(n, "float32")
    kept = [sched.wrap(host[at:]) for at in range(n)]
    sched.fill(kept[0], 1)
    return await sched.to_host(kept[-1]) == 1


#: The usual size of each pattern.
SIZES = {
    strides: 300, spoiled: 300, mirrors: 200, temporaries: 200, grid: 2**40 // 10, prefixes: 60,
    host_rows: 150, whole: 150, one_task: 300, wraps: 1000,
}  # fmt: skip
#: No other device wraps NumPy's memory.
ON_THE_CPU = (wraps,)


async def tenfold(bench, pattern):
    if pattern in ON_THE_CPU:
        bench = Bench(ss.Scheduler("cpu").current_device, bench.quick)
    usual = bench.size(SIZES[pattern], 4)

    async def cost(n, checking=False):
        async with bench.instant() as (sched, module):

            def add(y, x, grid=1):
                return sched.launch(module["saxpy"], 1.0, x, y, 1, grid=grid, block=1)

            if checking:
                with bench.executing():
                    return await pattern(sched, add, n)
            start = time.process_time()
            await pattern(sched, add, n)
            await sched.join()
            return 1e3 * (time.process_time() - start)

    expect(await cost(usual, checking=True), pattern.__name__)
    many, few = await medians(bench.size(7, 1), partial(cost, 10 * usual), partial(cost, usual))
    return Figures("ms", many, few, details={"size": usual})
