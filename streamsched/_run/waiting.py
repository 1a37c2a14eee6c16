"""Awaiting a node."""

from __future__ import annotations

import time
from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any, Final

import anyio
from anyio.lowlevel import checkpoint

from .mailbox import current_mailbox
from .node import Node
from .progress import Progress

#: Seconds of polling between turns of the loop before a waiter sleeps. Waking a thread and then
#: the loop takes about as long.
_SPIN: Final = 80e-6


async def wait(progress: Progress, node: Node) -> None:
    """Return when a node has finished, after at least one checkpoint."""
    engine = progress.engine
    if node.finished:
        await checkpoint()
        return
    # With other waiters about, the threads are awake already.
    if engine.issuer.busy and not (engine.waiting or progress.spinning or engine.backend.stepped):
        await _spin(progress, node)
        if node.finished:
            return
    event = anyio.Event()
    mailbox = current_mailbox()
    progress.enlist(mailbox)
    wake = partial(mailbox.post, event.set)
    if not engine.watch(node, wake):
        await checkpoint()
        return
    try:
        await event.wait()
    except BaseException:
        engine.unwatch(node, wake)
        raise


async def outcome(progress: Progress, node: Node) -> Any:
    """Return a node's value or raise its error."""
    node.claims += 1
    try:
        await wait(progress, node)
    except BaseException:
        node.claims -= 1
        give_up(progress, [node])
        raise
    node.claims -= 1
    return progress.engine.outcome(node)


async def wait_for_all(progress: Progress, nodes: Sequence[Node]) -> None:
    await checkpoint()
    for node in reversed(nodes):  # The newest tends to end last, and then one wake-up is enough.
        if not node.finished:
            await wait(progress, node)


async def _spin(progress: Progress, node: Node) -> None:
    deadline = time.perf_counter() + _SPIN
    progress.spinning = True
    try:
        while True:
            await checkpoint()
            progress.engine.poll()
            if node.finished or time.perf_counter() > deadline:
                return
    finally:
        progress.spinning = False


def give_up(progress: Progress, nodes: Iterable[Node]) -> None:
    """Note that a wait was cancelled. Nobody is left to raise a failure to, so it is logged."""
    engine = progress.engine
    with engine.lock:
        for node in nodes:
            node.abandoned = True
            if node.finished and node.failure is not None:
                node.failure.claimed = False
                engine.ledger.note(node, node.failure, node.failure is engine.death)
