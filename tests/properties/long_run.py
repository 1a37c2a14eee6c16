"""Runs many random programs against the serial model, with the rules of the state machine.

    python -m tests.properties.long_run 100000 [--backend sim] [--first SEED]

It stops at the first wrong byte, wrong outcome, hang or leak. Opening a scheduler takes as long
as several programs, so a batch of them shares one, and the last of each batch ends by closing it.
"""

import argparse
import logging
import os
import random
import threading
import time

import anyio

import streamsched as ss
from tests import standin
from tests.rig import BACKENDS, Rig

from .memory import SMALL
from .program import ARRAYS_A_DEVICE
from .unruly import Unruly

BATCH = 25


async def run_batch(backend, first, count):
    """Run the programs with seeds from `first`, and return how many tasks they had."""
    rig, setup = Rig(backend, seed=first), random.Random(f"batch {first}")
    # A stand-in's pinned allocations wait for the device, which a program may be holding.
    tight = setup.random() < 0.02 and rig.driver is None
    sched = ss.Scheduler(
        rig.devices[: setup.choice((1, 1, 2))],
        streams=setup.choice((None, None, 1, 2)),
        memory_limit=ARRAYS_A_DEVICE * SMALL if tight else None,
        host_fallback=tight,
        check=setup.random() < 0.1,
    )
    async with sched:
        lab = await rig.equip(sched)
        for seed in range(first, first + count):
            rng = random.Random(seed)
            ending = rng.choice(Unruly.ENDINGS) if seed == first + count - 1 else "finish"
            try:
                await Unruly(lab).run(rng, rng.randint(2, 16), ending)
            except Exception as error:
                error.add_note(f"In program {seed}, of the batch that starts at {first}.")
                raise
    lab.__dict__.clear()
    rig.finish()
    return sched.statistics().submitted


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("programs", type=int)
    parser.add_argument("--backend", choices=BACKENDS, default="sim")
    parser.add_argument("--first", type=int, default=0, help="the first program's seed")
    options = parser.parse_args()
    os.environ["STREAMSCHED_CACHE_DIR"] = str(standin.cache_folder() / "kernels")
    standin.watch_compilers()
    logging.getLogger("streamsched").propagate = False
    started, tasks = time.monotonic(), 0
    for done in range(0, options.programs, BATCH):
        count = min(BATCH, options.programs - done)
        loop = ("asyncio", "asyncio", "trio")[(options.first + done) // BATCH % 3]
        tasks += anyio.run(run_batch, options.backend, options.first + done, count, backend=loop)
        done += count
        if done % 5000 == 0 or done == options.programs:
            seconds = time.monotonic() - started
            print(f"{done} programs, {tasks} tasks, {seconds:.0f} s", flush=True)
    for thread in threading.enumerate():
        if thread.name.startswith("streamsched"):
            thread.join(30)
            assert not thread.is_alive(), f"{thread.name} outlived its scheduler"
    print("No wrong byte, wrong outcome, hang or leak.")


if __name__ == "__main__":
    main()
