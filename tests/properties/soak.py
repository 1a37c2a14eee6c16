"""Serves many requests, and checks that memory and threads do not grow with them.

    python -m tests.properties.soak 1000000 [--backend cpu]

A third of the requests are cancelled, and one in ten fails. Resident memory at the end must be
within 5 MB of that after a tenth of them. Then chains of held tasks are timed. Linux only.
"""

import argparse
import contextlib
import gc
import logging
import os
import threading
import time
from pathlib import Path

import anyio
import numpy as np

import streamsched as ss
from tests import standin
from tests.rig import BACKENDS, Rig, until

CLIENTS = 16
FATES = ("fails", "is withdrawn", "finishes")


class Refused(Exception):
    pass


def _inspect(request, *_):
    if request % 10 == 0:
        raise Refused(request)


class Service:
    """Each request has arrays of its own, and reads one that all share."""

    def __init__(self, lab):
        self._lab = lab
        self._shared = lab.sched.to_device(np.ones(64, "int32"))
        self._next = 0
        self.answered = self.cancelled = self.failed = 0

    async def serve_until(self, total):
        async with anyio.create_task_group() as clients:
            for _ in range(CLIENTS):
                clients.start_soon(self._client, total)
        # What a cancelled request left may still fail.
        with contextlib.suppress(Refused):
            await self._lab.sched.join()

    async def _client(self, total):
        while self._next < total:
            request = self._next
            self._next += 1
            with anyio.CancelScope() as scope:
                try:
                    await self._answer(request, scope)
                    self.answered += 1
                except ss.DependencyError:
                    self.failed += 1
            self.cancelled += scope.cancelled_caught

    async def _answer(self, request, scope):
        lab, sched = self._lab, self._lab.sched
        size = 1 + request % 64
        host = np.full(size, request, "int32")
        with sched.group():
            if request % 5 == 0:
                sched.run_on_host(_inspect, request, host)
            x = sched.empty(size, "int32")
            sched.copy(x, host)
            lab.mix(x, x, self._shared[:size])
            download = sched.to_host(x)
            if request % 3 == 0:
                if request % 2:
                    await anyio.lowlevel.checkpoint()
                scope.cancel()
            assert (await download == 8 * request + 8).all()


async def chain(lab, length, fate):
    """Hold a chain of launches behind a function, let it meet its fate, and check each task."""
    sched, gate = lab.sched, threading.Event()
    x = await lab.ints(0, 1)

    def head():
        gate.wait()
        if fate == "fails":
            raise Refused

    try:
        first = lab.add(x, 1, after=sched.run_on_host(head))
        tasks = [first, *(lab.add(x, 1) for _ in range(length - 1))]
        if fate == "is withdrawn":
            assert first.cancel()
    finally:
        gate.set()
    if fate == "finishes":
        assert await lab.values(x) == [length]
    else:
        error = ss.DependencyError if fate == "fails" else ss.TaskCancelledError
        with contextlib.suppress(error):
            await tasks[-1]
            raise AssertionError("the end of the chain ran")
    await sched.join()
    assert all(task.done() for task in tasks)


def own_threads():
    """Return the threads, but for anyio's, which end in their own time."""
    return {thread for thread in threading.enumerate() if "AnyIO" not in thread.name}


def _resident():
    gc.collect()
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")


async def _soak(backend, requests):
    rig = Rig(backend, mode="async")
    async with ss.Scheduler(rig.devices[0], max_pending=200_000) as sched:
        for stream in sched.streams:  # On the CPU each is a thread, which its first task starts.
            with sched.on(stream):
                sched.zeros(1, "int32")
        threads = own_threads()
        lab = await rig.equip(sched)
        service, started, sizes = Service(lab), time.monotonic(), []
        for tenth in range(1, 11):
            await service.serve_until(requests * tenth // 10)
            sizes.append(_resident())
            print(
                f"{service.answered} answered, {service.cancelled} cancelled, "
                f"{service.failed} failed: {sizes[-1] / 1e6:.1f} MB, "
                f"{len(own_threads())} threads, {time.monotonic() - started:.0f} s",
                flush=True,
            )
        assert sizes[-1] - sizes[0] < 5e6, "memory grew"
        await until(lambda: own_threads() <= threads)  # Idle workers time out.
        for fate in FATES:
            for length in (requests // 100, requests // 10):
                started = time.monotonic()
                await chain(lab, max(length, 1), fate)
                each = (time.monotonic() - started) / max(length, 1)
                print(f"a chain of {length} {fate}: {each * 1e6:.1f} us a task", flush=True)
    del service, lab
    rig.finish()


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("requests", type=int)
    parser.add_argument("--backend", choices=BACKENDS, default="cpu")
    options = parser.parse_args()
    os.environ["STREAMSCHED_CACHE_DIR"] = str(standin.cache_folder() / "kernels")
    standin.watch_compilers()
    logging.getLogger("streamsched").disabled = True
    anyio.run(_soak, options.backend, options.requests)
    print("Memory and threads stayed level.")


if __name__ == "__main__":
    main()
