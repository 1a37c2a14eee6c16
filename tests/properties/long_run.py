"""Runs many random programs against the serial model, with the rules of the state machine.

    python -m tests.properties.long_run 100000 [--backend sim] [--first SEED]
    python -m tests.properties.long_run 100000 --border [--backend cpu] [--first SEED]

It stops at the first wrong byte, wrong outcome, hang or leak. Opening a scheduler takes as long
as several programs, so a batch of them shares one, and the last of each batch ends by closing it.
`--border` runs the programs of `border.py` instead.
"""

import argparse
import faulthandler
import gc
import logging
import os
import random
import threading
import time

import anyio

import streamsched as ss
from tests import standin
from tests.rig import BACKENDS, Rig

from . import border
from .memory import SMALL
from .program import ARRAYS_A_DEVICE
from .unruly import Unruly

BATCH = 25
BORDER_BATCH = 50
#: Starting a process takes as long as hundreds of programs, so only one batch in so many does.
EXIT_EVERY = 100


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


def run_border_batch(backend, first, count):
    number = first // BORDER_BATCH
    faulthandler.dump_traceback_later(300, exit=True)  # A deadlock may hold the GIL.
    if number % EXIT_EVERY == 1:
        border.run_to_exit(backend, first)
    ending = border.ENDINGS[number % len(border.ENDINGS)]
    border.run_batch(backend, range(first, first + count), ending)
    faulthandler.cancel_dump_traceback_later()


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("programs", type=int)
    parser.add_argument("--backend", choices=BACKENDS, help="sim, or with --border cpu")
    parser.add_argument("--border", action="store_true", help="threads, re-entry and endings")
    parser.add_argument("--first", type=int, default=0, help="the first program's seed")
    options = parser.parse_args()
    backend = options.backend or ("cpu" if options.border else "sim")
    if options.border and backend not in border.BACKENDS:
        parser.error(f"--border runs on {', '.join(border.BACKENDS)}")
    os.environ["STREAMSCHED_CACHE_DIR"] = str(standin.cache_folder() / "kernels")
    standin.watch_compilers()
    logging.getLogger("streamsched").propagate = False
    gc.freeze()  # Batches collect garbage, which is slow if it walks every module.
    started, tasks = time.monotonic(), 0
    batch = BORDER_BATCH if options.border else BATCH
    for done in range(0, options.programs, batch):
        count = min(batch, options.programs - done)
        if options.border:
            run_border_batch(backend, options.first + done, count)
        else:
            loop = ("asyncio", "asyncio", "trio")[(options.first + done) // BATCH % 3]
            tasks += anyio.run(run_batch, backend, options.first + done, count, backend=loop)
        done += count
        if done % 5000 == 0 or done == options.programs:
            seconds = time.monotonic() - started
            counted = f"{tasks} tasks, " if tasks else ""
            print(f"{done} programs, {counted}{seconds:.0f} s", flush=True)
    for thread in threading.enumerate():
        if thread.name.startswith("streamsched"):
            thread.join(30)
            assert not thread.is_alive(), f"{thread.name} outlived its scheduler"
    print("No wrong byte, wrong outcome, hang or leak.")


if __name__ == "__main__":
    main()
