"""Runs a captured graph again and again from one plan."""

from __future__ import annotations

import itertools
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Final, cast

from .._backends.commands import HOST as HOST_MEMORY
from .._backends.commands import Command, Copy
from .._errors import DeviceLostError
from .._plan.dag import COMPUTE
from .._plan.index import Index
from .._plan.region import Region
from .._plan.schedule import Step, dependencies, schedule
from .._plan.tracker import FENCE, OBSERVE, READS, WRITES, Access, Tracker
from .batch import Batch
from .engine import Engine
from .node import DEVICE, HOST, Node, Quota, host_node

#: Commands in one stored plan. With its waits and records it fits what the issue window leaves.
_MAX_PLANNED: Final = 112

_Maker = Callable[[str], Node]


class Replayer:
    """Makes one node for each replay of some captured nodes. Immutable once built.

    Device work becomes a native graph where the driver has them, and otherwise a stored plan on
    streams of its own. Staged copies and other host jobs cut the graph into segments, which a host
    job then submits in a chain.
    """

    def __init__(
        self,
        engine: Engine,
        nodes: Sequence[Node],
        width: int,
        quota: Quota,
        releases: list[Callable[[], None]],
    ) -> None:
        """`releases` gains what frees each driver object, even if building fails."""
        self._engine = engine
        self._width = width
        self._quota = quota
        self._releases = releases
        in_order = Tracker()
        self.accesses = (*_footprint(nodes), Access(in_order, in_order.whole, FENCE))
        self._segments: list[_Maker] = []
        for on_host, group in itertools.groupby(nodes, lambda node: node.kind == HOST):
            if on_host:
                self._segments += [partial(_host_segment, node) for node in group]
            else:
                self._add_device_segments(list(group))

    def node(self, name: str) -> Node:
        if len(self._segments) == 1:
            node = self._segments[0](name)
        else:
            node = host_node(name, partial(self._run_segments, name), self._quota)
        node.accesses = self.accesses
        return node

    def _run_segments(self, name: str) -> None:
        chain = [make(name) for make in self._segments]
        for before, node in itertools.pairwise(chain):
            node.needs = (before,)
        for node in chain:
            self._engine.submit(node)
        for node in chain:
            self._engine.block(node)

    def _add_device_segments(self, nodes: list[Node]) -> None:
        if self._engine.backend.has_graphs and _on_one_device(nodes):
            self._segments.append(self._native(nodes))
            return
        start = weight = 0
        for stop, node in enumerate(nodes):
            if weight and weight + node.weight > _MAX_PLANNED:
                self._segments.append(self._planned(nodes[start:stop]))
                start, weight = stop, 0
            weight += node.weight
        self._segments.append(self._planned(nodes[start:]))

    def _native(self, nodes: list[Node]) -> _Maker:
        backend = self._engine.backend
        device = nodes[0].device
        listing: list[tuple[Command, Sequence[int]]] = []
        ends: list[list[int]] = []
        for node, deps in zip(nodes, dependencies([n.accesses for n in nodes]), strict=True):
            before = sorted({end for dep in deps for end in ends[dep]})
            for command in _commands(node):
                listing.append((command, before))
                before = [len(listing) - 1]
            ends.append(before)
        with backend.bound(device):
            graph = backend.create_graph(device, listing)
            self._own(device, partial(backend.destroy_graph, graph))
        launch = partial(backend.launch_graph, graph=graph)

        def make(name: str) -> Node:
            node = Node(DEVICE, name, (), device, COMPUTE)
            node.work = launch
            return node

        return make

    def _planned(self, nodes: list[Node]) -> _Maker:
        backend = self._engine.backend
        deps = dependencies([node.accesses for node in nodes])
        steps = schedule(deps, [node.device for node in nodes], self._width)
        devices = {step.stream: nodes[step.task].device for step in steps}
        streams: list[Any] = [None]  # Stream 0 is whichever the replay is issued on.
        for stream in range(1, len(devices)):
            with backend.bound(devices[stream]):
                streams.append(backend.create_stream(devices[stream]))
                self._own(devices[stream], partial(backend.destroy_stream, streams[-1]))
        commands = [_commands(node) for node in nodes]
        return _Plan(self._engine, steps, commands, devices, streams).node

    def _own(self, device: int, destroy: Callable[[], None]) -> None:
        backend = self._engine.backend

        def release() -> None:
            with backend.bound_to_release(device):
                destroy()

        self._releases.append(release)


class _Plan:
    """Steps on streams that fork from the replay's own stream and join it again."""

    def __init__(
        self,
        engine: Engine,
        steps: list[Step],
        commands: list[Sequence[Command]],
        devices: dict[int, int],
        streams: list[Any],
    ) -> None:
        self._engine = engine
        self._steps = steps
        self._commands = commands
        self._devices = devices
        self._streams = streams
        firsts = {step.stream: step for step in reversed(steps) if step.stream}
        lasts = {step.stream: step for step in steps if step.stream}
        # A stream that starts with a wait is forked already, and one waited for is joined.
        self._forks = [stream for stream, step in firsts.items() if not step.waits]
        self._joins = [stream for stream, step in lasts.items() if not step.records]
        load: Counter[int] = Counter()
        for step in steps:
            load[step.stream] += len(commands[step.task]) + len(step.waits) + step.records
        self._weight = max(load.values()) + len(streams)

    def node(self, name: str) -> Node:
        events: list[Any] = []
        node = Node(DEVICE, name, (), self._devices[0], COMPUTE)
        node.work = partial(self._enqueue, events)
        node.cleanup = partial(self._recycle, events)
        node.weight = self._weight
        return node

    def _enqueue(self, events: list[Any], main: Any) -> None:
        backend = self._engine.backend
        streams = [main, *self._streams[1:]]
        ends: dict[int, Any] = {}
        refusal: Exception | None = None
        try:
            if self._forks:
                fork = self._record(streams, 0, events)
                for stream in self._forks:
                    self._wait(streams, stream, fork)
            for step in self._steps:
                for task in step.waits:
                    self._wait(streams, step.stream, ends[task])
                # After a refusal the edges still go in, so that what was queued is waited for.
                refusal = refusal or self._run(streams, step)
                if step.records:
                    ends[step.task] = self._record(streams, step.stream, events)
            for stream in self._joins:
                self._wait(streams, 0, self._record(streams, stream, events))
        except Exception as error:
            raise DeviceLostError(f"{backend.devices[self._devices[0]]}: {error}") from error
        if refusal is not None:
            raise refusal

    def _run(self, streams: list[Any], step: Step) -> Exception | None:
        backend = self._engine.backend
        previous = backend.bind(self._devices[step.stream])
        try:
            for command in self._commands[step.task]:
                backend.enqueue(streams[step.stream], command)
        except Exception as error:
            return error
        finally:
            backend.unbind(previous)
        return None

    def _record(self, streams: list[Any], stream: int, events: list[Any]) -> Any:
        with self._engine.backend.bound(self._devices[stream]):
            events.append(self._engine.backend.record(streams[stream]))
        self._engine.issuer.records += 1
        return events[-1]

    def _wait(self, streams: list[Any], stream: int, event: Any) -> None:
        with self._engine.backend.bound(self._devices[stream]):
            self._engine.backend.wait(streams[stream], event)
        self._engine.issuer.waits += 1

    def _recycle(self, events: list[Any]) -> None:
        for event in events:
            self._engine.backend.recycle(event)


def _host_segment(captured: Node, name: str) -> Node:
    return host_node(name, captured.work, captured.quota)


def _commands(node: Node) -> Sequence[Command]:
    if node.launch is not None:
        return [node.launch]
    # A launch with an empty grid has neither.
    return [] if node.work is None else cast(Batch, node.work).commands


def _on_one_device(nodes: Sequence[Node]) -> bool:
    commands = [command for node in nodes for command in _commands(node)]
    devices = {node.device for node in nodes}
    for command in commands:
        if isinstance(command, Copy):
            devices |= {command.dst_device, command.src_device} - {HOST_MEMORY}
    return bool(commands) and len(devices) == 1


def _footprint(nodes: Sequence[Node]) -> list[Access]:
    """Return what a graph touches. It does not read what it has first overwritten itself."""
    merged: dict[tuple[Tracker, object], Access] = {}
    written: defaultdict[Tracker, Index[Region]] = defaultdict(Index)
    for node in nodes:
        for access in sorted(node.accesses, key=lambda access: not access.mode & READS):
            tracker, region = access.tracker, access.region
            total = merged.setdefault(
                (tracker, region.key), Access(tracker, region, OBSERVE, access.owner)
            )
            new = access.mode & ~total.mode
            if new & READS:
                earlier = written[tracker].overlapping(region)
                if any(other.covers(region) for other in earlier):
                    new &= ~READS
                else:
                    total.exempt = tuple(earlier)
            if new & WRITES:
                written[tracker].add(region, region)
            total.mode |= new
    return list(merged.values())
