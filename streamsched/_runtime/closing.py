"""Ending a scheduler, from a task that may be cancelled at any point."""

from __future__ import annotations

import logging
import time
from typing import Final

from .._engine import log_failure, report
from .blocking import wait_shielded
from .context import Context
from .waiting import wait

#: After a fault nobody can tell when running work will end, so freeing goes on unwatched.
_GRACE_AFTER_FAULT: Final = 1.0

_logger: Final = logging.getLogger("streamsched")


async def close(context: Context, timeout: float, passing: BaseException | None) -> None:
    """`passing` is the exception that the scheduler's block is leaving with."""
    context.closed = True
    if context.engine.forked:
        return
    context.runtime.close()
    if passing is None:
        try:
            await wait(context.engine, context.runtime.drained)
        except BaseException as interrupt:
            await _finish(context, timeout, interrupt)
            raise
    await _finish(context, timeout, passing)


async def _finish(context: Context, timeout: float, passing: BaseException | None) -> None:
    engine, runtime = context.engine, context.runtime
    engine.cancel(engine.unfinished())
    why = f"close_timeout={timeout} ran out"
    try:
        deadline = time.monotonic() + timeout
        await wait_shielded(engine, runtime.drained, timeout)
        if runtime.drained._finished:
            left = max(deadline - time.monotonic(), 0)
            limit = left if engine.fault is None else min(left, _GRACE_AFTER_FAULT)
            await wait_shielded(engine, runtime.released, limit)
    except BaseException as interrupt:
        why, passing = "closing was interrupted", interrupt
        raise
    finally:
        if engine.snapshot().live:
            _logger.warning("%s, so the memory of %d tasks is leaked", why, engine.pending)
            engine.abandon(f"the scheduler closed before the task ended: {why}")
        failures = engine.take_failures()
        if passing is not None and not isinstance(passing, Exception):
            # A cancellation is swallowed further up, notes and all.
            for failure in failures:
                log_failure(failure, "unseen, and closing was cut short")
        report(failures, passing)
