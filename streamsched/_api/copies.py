"""Checks the arguments of copies, and builds their nodes."""

from __future__ import annotations

from typing import Any

import numpy as np

from .._plan.tracker import OVERWRITE, READ, Tracker
from .._run.checks import Operand
from .._run.node import RETIRED, Node, host_node
from .._run.views import View, host_view
from .array import Array, allocate
from .context import Context, Scope, capture_of
from .operands import copyable, not_an_array
from .wrap import is_foreign_device_array


def copy(
    context: Context, scope: Scope, dst: Any, src: Any, name: str
) -> tuple[Node, list[Operand]]:
    """Return the node, and the host arrays that it borrows."""
    if isinstance(dst, list | tuple) and isinstance(src, list | tuple):
        if len(dst) != len(src):
            raise ValueError(f"{name}: {len(dst)} destinations for {len(src)} sources")
        given = [(f"destination {n}", f"source {n}", dst[n], src[n]) for n in range(len(dst))]
    else:
        given = [("the destination", "the source", dst, src)]
    pairs: list[tuple[View, View]] = []
    borrowed: list[Operand] = []
    for dst_label, src_label, one_dst, one_src in given:
        to = copyable(context, name, dst_label, one_dst, OVERWRITE)
        of = copyable(context, name, src_label, one_src, READ)
        if to.view.shape != of.view.shape:
            raise ValueError(
                f"{name}: {dst_label} has shape {to.view.shape}, and {src_label} {of.view.shape}"
            )
        if to.view.dtype != of.view.dtype:
            raise TypeError(
                f"{name}: {dst_label} has dtype {to.view.dtype}, and {src_label} {of.view.dtype}; "
                f"a copy converts nothing"
            )
        pairs.append((to.view, of.view))
        borrowed += [one for one in (to, of) if isinstance(one.view.owner, np.ndarray)]
    reusable = capture_of(scope) is not None or (context.check and bool(borrowed))
    return context.runtime.copier.copy(pairs, name, scope.site.number, reusable), borrowed


def download(context: Context, array: Any, name: str) -> Node:
    if isinstance(array, np.ndarray):
        raise TypeError(f"{name}: the array is on the host already")
    src = copyable(context, name, "the array", array, READ).view
    result = np.empty(src.shape, src.dtype)
    node = context.runtime.copier.download(host_view(result, Tracker()), src, name)
    node.value = result
    return node


def upload(context: Context, scope: Scope, host: Any) -> tuple[Array, Node, tuple[Node, ...]]:
    """Return the new array, its node, and what that needs."""
    if isinstance(host, Array):
        raise TypeError("to_device: the array is on a device already; use sched.copy")
    if is_foreign_device_array(host):
        raise not_an_array("to_device: the array", host)
    src = copyable(context, "to_device", "the array", np.asanyarray(host), READ).view
    needs: tuple[Node, ...] = ()
    engine = context.engine
    with engine.lock:
        writers = engine.writers(src)
        if not all(writer.finished for writer in writers):
            raise ValueError(
                "to_device: an unfinished task writes the array; await it, or use sched.copy"
            )
        failure = engine.taint.cause((), src.accesses(READ)) if engine.taint.exists else None
        if writers:  # They will never run, but spoil their bytes only when they retire.
            failure = max(writers, key=lambda writer: writer.number).failure
    if failure is not None:
        # The snapshot reads spoiled bytes now, and the upload never will.
        culprit = host_node(failure.name)
        culprit.failure, culprit.state = failure, RETIRED
        needs = (culprit,)
    array = allocate(scope.site, src.shape, src.dtype)
    return array, context.runtime.copier.snapshot(array._view, src, "to_device"), needs
