"""Tasks recorded once, to be replayed as one."""

from __future__ import annotations

from .._errors import DeviceLostError
from .._plan.schedule import dependencies, schedule
from .._run.node import HOST, Node
from .._run.replay import Replayer
from .context import Collector, Context
from .launcher import Launcher


class Graph:
    """What `Scheduler.capture` recorded. It keeps its arrays and kernels alive."""

    def __init__(self, context: Context, capture: Collector) -> None:
        self._context = context
        self._capture = capture
        self._replayer: Replayer | None = None
        self._launchers: list[Launcher] = []

    def to_dot(self) -> str:
        """Return the plan as Graphviz text: a box for each stream, and event edges dashed."""
        nodes = self._capture.nodes
        deps = dependencies([node.accesses for node in nodes])
        steps = schedule(deps, [node.device for node in nodes], self._width())
        stream_of = {step.task: step.stream for step in steps}
        lines = ["digraph {", "  node [shape=box];"]
        for stream in sorted(set(stream_of.values())):
            tasks = [task for task in stream_of if stream_of[task] == stream]
            device = self._context.sites[nodes[tasks[0]].device].device
            lines += [f"  subgraph cluster_{stream} {{", f'    label="{device} stream {stream}";']
            for task in tasks:
                staged = ", style=rounded" if nodes[task].kind == HOST else ""
                lines.append(f"    t{task} [label={_quoted(nodes[task].name)}{staged}];")
            lines.append("  }")
        for task, before in enumerate(deps):
            for dep in before:
                style = "" if stream_of[dep] == stream_of[task] else " [style=dashed]"
                lines.append(f"  t{dep} -> t{task}{style};")
        return "\n".join([*lines, "}", ""])

    def __repr__(self) -> str:
        return f"<Graph of {len(self._capture.nodes)} tasks>"

    def _build(self) -> None:
        context, nodes = self._context, self._capture.nodes
        context.require_usable()
        runtime = context.runtime
        kept = dict.fromkeys(node.keep for node in nodes if isinstance(node.keep, Launcher))
        self._launchers = list(kept)
        try:
            self._replayer = Replayer(
                context.engine, nodes, self._width(), runtime.overseers, runtime.own(self)
            )
        except DeviceLostError as error:
            raise context.engine.lost(error) from error

    def _node(self, name: str) -> Node:
        if self._replayer is None:
            raise ValueError("the graph's capture has not ended, or ended in an exception")
        node = self._replayer.node(name)
        node.keep = self
        for launcher in self._launchers:
            node.accesses += launcher.globals()  # Some may be new since the capture.
        return node

    def _width(self) -> int:
        """Return the streams for each device: one for each compute stream and copy direction."""
        lanes = self._context.runtime.lanes
        return sum(lane.device == 0 and lane.kind != "copy" for lane in lanes)


def _quoted(text: str) -> str:
    escaped = text.replace("\\", "\\\\").replace('"', '\\"').replace("&", "&amp;")
    return '"' + "".join(c if c.isprintable() else " " for c in escaped) + '"'
