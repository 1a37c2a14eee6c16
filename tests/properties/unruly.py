"""Random programs that also fail, withdraw, give up waiting and close."""

import contextlib
import logging
import re

import anyio
import numpy as np

import streamsched as ss

from . import effects
from .effects import Planned
from .model import LOST, PLANNED_BITS, WITHDRAWN
from .program import Program


class Abort(Exception):
    """Raised in a `with` block, to see what leaving it does."""


class _Log(logging.Handler):
    """Collects the bits of the planned failures that are logged."""

    def __init__(self):
        super().__init__()
        self.bits = set()

    def emit(self, record):
        self.bits |= _bits_in(record.exc_info and record.exc_info[1])


class Unruly(Program):
    RULES = (
        ("submit", 20), ("hold_device", 1), ("hold_host", 3), ("wait", 1.5), ("replace", 2),
        ("capture", 0.3), ("replay", 1), ("replay_with_values", 0.7), ("settle", 0.3),
        ("fail", 2), ("cancel", 3),
        ("give_up", 1), ("abort_group", 1), ("snapshot", 1),
        ("submit_from_threads", 0.7), ("block", 0.5),
    )  # fmt: skip
    ENDINGS = ("close", "close_on_error", "close_on_cancel", "fault")

    def __init__(self, lab):
        super().__init__(lab)
        self._bits = list(PLANNED_BITS)
        self._log = _Log()
        #: The failures that have been raised, one way or another.
        self._heard = set()

    @contextlib.contextmanager
    def listening(self):
        logger = logging.getLogger("streamsched")
        logger.addHandler(self._log)
        try:
            yield
        finally:
            logger.removeHandler(self._log)
            self.open_gates()

    async def run(self, rng, steps, ending="finish"):
        with self.listening():
            await super().run(rng, steps, ending)

    # Rules

    async def fail(self, rng):
        if not self._bits:
            return
        bit = self._bits.pop()

        def work():
            raise Planned(bit)

        self._submit(effects.idler(rng, self.lab, self.buffers, work, bit), rng)

    async def cancel(self, rng):
        entry = rng.choice(self.entries[-10:])
        if isinstance(entry.task, ss.Task) and entry.task.cancel():
            assert not entry.withdrawn
            assert entry.task.done()
            entry.withdrawn = True

    async def give_up(self, rng):
        """Await a task for a few turns of the loop."""
        entry = rng.choice(self.entries[-5:])
        async with anyio.create_task_group() as group:
            group.start_soon(entry.observe)
            for _ in range(rng.randrange(4)):
                await anyio.lowlevel.checkpoint()
            group.cancel_scope.cancel()

    async def abort_group(self, rng):
        first = len(self.entries)
        with contextlib.suppress(Abort), self.sched.group():
            for _ in range(rng.randint(1, 3)):
                await self.submit(rng)
            raise Abort
        for entry in self.entries[first:]:
            entry.threats |= WITHDRAWN
            assert not entry.task.cancel(), "the group left a task that could be withdrawn"

    async def snapshot(self, rng):
        """Upload the pageable array, which may be spoiled, in place of a device array."""
        old = self.buffers[-1]
        self.buffers[-1] = self._allocate(rng, old.device, self.buffers[1])
        old.real = None

    # Endings, after which the scheduler is closed

    async def close(self, rng):
        self.open_gates()
        await self._hearing(self.sched.aclose)
        await self._compare_closed()

    async def close_on_error(self, rng):
        try:
            async with self._closing():
                raise Abort
        except Abort as error:
            self._heard |= _bits_in(error)
        await self._compare_closed()

    async def close_on_cancel(self, rng):
        with anyio.CancelScope() as scope:
            async with self._closing():
                scope.cancel()
                await anyio.sleep_forever()
        await self._compare_closed()

    async def fault(self, rng):
        rig = self.lab.rig
        if rig.sim is None and rig.driver is None:
            return await self.close(rng)
        for entry in self.entries:
            entry.threats |= LOST
        rig.sim.fail() if rig.driver is None else rig.driver.fault()
        rig.leaks = True
        self.open_gates()
        await self._hearing(self.sched.aclose, ss.DeviceLostError)
        await self._compare_closed()

    # The comparison

    async def compare(self):
        """Also, each failure has come out by now, and none more than it should."""
        awaited = {entry.outcome for entry in self.entries}
        await super().compare()
        failures = {entry.raises for entry in self.entries if entry.error is Planned}
        lost = failures - awaited - self._heard - self._log.bits
        assert not lost, "a failure was lost"

    async def _join(self):
        await self._hearing(self.sched.join)

    async def _hearing(self, call, *others):
        seen = {entry.outcome for entry in self.entries} | self._heard
        try:
            await call()
        except (Planned, *others) as error:
            bits = _bits_in(error)
            assert not bits & seen, "a failure that had been seen was raised again"
            self._heard |= bits

    @contextlib.asynccontextmanager
    async def _closing(self):
        """Leave the scheduler's block, and open the gates once it has withdrawn what it can."""

        async def open_gates():
            self.open_gates()

        for entry in self.entries:
            entry.threats |= WITHDRAWN
        try:
            yield
        except BaseException as error:
            with anyio.CancelScope(shield=True):
                async with anyio.create_task_group() as group:
                    group.start_soon(open_gates)
                    await self.sched.__aexit__(type(error), error, error.__traceback__)
            raise

    async def _compare_closed(self):
        await self.compare()
        with contextlib.suppress(ss.ClosedError):
            self.sched.fill(np.empty(1), 0)
            raise AssertionError("a closed scheduler took a task")
        self.drop_all()
        if not self.lab.rig.leaks:
            assert self.sched.memory_statistics().reserved == 0


def _bits_in(error):
    text = "\n".join([repr(error), *getattr(error, "__notes__", ())])
    return {int(bit) for bit in re.findall(r"Planned\((\d+)\)", text)}
