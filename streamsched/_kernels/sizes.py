"""Converts and checks the sizes of a launch. The binder skips this for the usual cases."""

from __future__ import annotations

import math
import operator
from typing import Any, NamedTuple

import numpy as np

from .._backends import Function, Launch, Limits

_Dim3 = tuple[int, int, int]


class Sizes(NamedTuple):
    """As the caller gave them."""

    grid: Any
    block: Any
    shared_memory: Any = 0
    cooperative: Any = False
    cluster: Any = None


def extents(
    name: str, grid: Any, block: Any, function: Function, limits: Limits
) -> tuple[_Dim3, _Dim3]:
    blocks = _dim3(name, "grid", grid, 0, limits.max_grid)
    threads = _dim3(name, "block", block, 1, limits.max_block)
    count = threads[0] * threads[1] * threads[2]
    most = min(limits.max_threads_per_block, function.max_threads_per_block)
    if count > most:
        whose = "the device's" if most == limits.max_threads_per_block else "this kernel's"
        raise ValueError(
            f"{name}: a block of {count} threads is past {whose} limit, "
            f"max_threads_per_block={most}"
        )
    bound = limits.max_threads_per_dimension
    if bound is not None and max(map(operator.mul, blocks, threads)) > bound:
        raise ValueError(
            f"{name}: grid {blocks} times block {threads} is past the device's limit, "
            f"max_threads_per_dimension={bound}"
        )
    return blocks, threads


def shared_memory(name: str, given: Any, function: Function, limits: Limits) -> int:
    nbytes = _count(name, "shared_memory", given)
    static = function.static_shared_memory
    if nbytes < 0 or nbytes + static > limits.max_shared_memory:
        raise ValueError(
            f"{name}: shared_memory={nbytes}, with {static} static bytes, is outside the "
            f"device's limit, max_shared_memory={limits.max_shared_memory}"
        )
    return nbytes


def together(name: str, launch: Launch, cooperative: Any, cluster: Any) -> None:
    """Make a launch cooperative, or one in clusters, if the device has room for that."""
    function = launch.function
    if not isinstance(cooperative, bool | np.bool_):
        raise TypeError(f"{name}: cooperative takes a bool, not {type(cooperative).__name__}")
    if cooperative and not function.cooperative:
        raise ValueError(f"{name}: this device cannot launch it with cooperative=True")
    launch.cooperative = bool(cooperative)
    if cluster is not None or function.cluster is not None:
        launch.cluster = _cluster(name, cluster, launch)
    elif not cooperative:
        return
    room = function.resident_blocks(launch.block, launch.shared_memory, launch.cluster)
    size = f"blocks of {math.prod(launch.block)} threads and shared_memory={launch.shared_memory}"
    if launch.cluster is not None and not room:
        raise ValueError(f"{name}: the device has no room for cluster={launch.cluster} of {size}")
    if cooperative and math.prod(launch.grid) > room:
        raise ValueError(
            f"{name}: a cooperative grid of {math.prod(launch.grid)} blocks must run all at once, "
            f"and the device has room for {room} {size}"
        )


def _cluster(name: str, given: Any, launch: Launch) -> _Dim3:
    fixed, most = launch.function.cluster, launch.function.max_cluster
    if not most:
        raise ValueError(
            f"{name}: this device has no clusters, which need CUDA's compute capability 9.0"
        )
    cluster = _dim3(name, "cluster", fixed if given is None else given, 1, (most, most, most))
    if math.prod(cluster) > most:
        raise ValueError(f"{name}: cluster={cluster} is past the device's limit of {most} blocks")
    if fixed not in (None, cluster):
        raise ValueError(f"{name}: cluster={cluster} differs from its __cluster_dims__{fixed}")
    if any(map(operator.mod, launch.grid, cluster)):
        raise ValueError(f"{name}: grid={launch.grid} is no whole number of cluster={cluster}")
    return cluster


def _count(name: str, what: str, given: Any) -> int:
    if type(given) is bool or not hasattr(type(given), "__index__"):
        raise TypeError(f"{name}: {what} takes integers, not {type(given).__name__}")
    return operator.index(given)


def _dim3(name: str, what: str, given: Any, least: int, most: _Dim3) -> _Dim3:
    several = isinstance(given, tuple | list) or getattr(given, "ndim", 0) == 1
    if several and not 1 <= len(given) <= 3:
        raise ValueError(f"{name}: {what} has one to three dimensions, not {len(given)}")
    sizes = [_count(name, what, size) for size in (given if several else [given])]
    sizes += [1] * (3 - len(sizes))
    if min(sizes) < least:
        raise ValueError(f"{name}: {what}={given} has a size below {least}")
    if any(map(operator.gt, sizes, most)):
        raise ValueError(f"{name}: {what}={given} is past the device's limit, max_{what}={most}")
    return sizes[0], sizes[1], sizes[2]
