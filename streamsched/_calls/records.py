"""A task that stands for the work on another library's stream."""

from __future__ import annotations

from typing import Any

from .._engine import Step, Work
from .._runtime import Runtime, Task, futures_of, handle_of
from .native import name_of


def record(runtime: Runtime, stream: Any, after: Any, name: Any) -> Task[None]:
    scope = runtime.admit("record").off_stream()
    earlier, name = futures_of(runtime, after), name_of(name, "record")
    devices = runtime.devices_of(stream, scope.state.number)
    steps = [runtime.external.record(handle_of(stream), device, stream) for device in devices]
    if earlier or len(steps) > 1:
        # The other library's stream itself must not be made to wait for them.
        earlier = (*[runtime.engine.submit(name, [step]) for step in steps], *earlier)
        steps = [Step(Work.JOIN, after_completion=True)]
    return runtime.submit_steps(scope, name, steps, earlier)
