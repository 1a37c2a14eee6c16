"""What differs between code on an event loop and code in `run_blocking`."""

from __future__ import annotations

import asyncio
import contextvars
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar

import anyio

from .._engine import Engine, Future
from .native import call_unblocked, is_blocking, run_blocking, wait

T = TypeVar("T")


def running_loop() -> Any:
    """Return this thread's asyncio loop or trio's token, if it is running either."""
    if (loop := asyncio._get_running_loop()) is None and (trio := sys.modules.get("trio")):
        with suppress(RuntimeError):
            return trio.lowlevel.current_trio_token()
    return loop


def context_for_thread() -> contextvars.Context:
    """Return a copy of the caller's context, less its claim to be on an event loop."""
    context = contextvars.copy_context()
    if (sniffio := sys.modules.get("sniffio")) is not None:
        context.run(sniffio.current_async_library_cvar.set, None)
    return context


async def off_loop(function: Callable[[], T]) -> T:
    return call_unblocked(function) if is_blocking() else await anyio.to_thread.run_sync(function)


async def sleep(duration: float) -> None:
    if is_blocking():
        time.sleep(duration)
    else:
        await anyio.sleep(duration)


async def wait_shielded(engine: Engine, future: Future, limit: float) -> None:
    """Wait for up to `limit` seconds, whatever the caller's own timeout."""
    if is_blocking():
        with suppress(TimeoutError):
            run_blocking(wait(engine, future), limit)
    else:
        with anyio.move_on_after(limit, shield=True):
            await wait(engine, future)
