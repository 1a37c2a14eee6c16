"""Ending a scheduler, from a task that may be cancelled at any point."""

from __future__ import annotations

import logging
from typing import Final

import anyio

from .._run.failures import log_failure, report
from .._run.waiting import wait
from .context import Context
from .task import withdraw_all

#: After a fault nobody can tell when running work will end, so freeing goes on unwatched.
_GRACE_AFTER_FAULT: Final = 1.0

_logger: Final = logging.getLogger("streamsched")


async def close(context: Context, timeout: float, passing: BaseException | None) -> None:
    """`passing` is the exception that the scheduler's block is leaving with."""
    context.close()
    if context.engine.forked:
        return
    context.runtime.close()
    if passing is None:
        try:
            await wait(context.progress, context.runtime.drained)
        except BaseException as interrupt:
            await _finish(context, timeout, interrupt)
            raise
    await _finish(context, timeout, passing)


async def _finish(context: Context, timeout: float, passing: BaseException | None) -> None:
    engine, runtime = context.engine, context.runtime
    with engine.lock:
        withdraw_all(context, engine.live)
    why = f"close_timeout={timeout} ran out"
    try:
        with anyio.move_on_after(timeout, shield=True) as limit:
            await wait(context.progress, runtime.drained)
            if engine.death is not None:
                limit.deadline = min(limit.deadline, anyio.current_time() + _GRACE_AFTER_FAULT)
            await wait(context.progress, runtime.released)
    except BaseException as interrupt:
        why, passing = "closing was interrupted", interrupt
        raise
    finally:
        with engine.lock:
            if engine.live:
                _logger.warning("%s, so the memory of %d tasks is leaked", why, engine.pending)
                engine.abandon(f"the scheduler closed before the task ended: {why}")
            failures = engine.ledger.take()
        if passing is not None and not isinstance(passing, Exception):
            # A cancellation is swallowed further up, notes and all.
            for failure in failures:
                log_failure(failure, "unseen, and closing was cut short")
        report(failures, passing)
