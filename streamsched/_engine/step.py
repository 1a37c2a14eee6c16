"""The parts that a task is made of."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import TYPE_CHECKING, Any, Final

from .._backends import Command, Inspection

if TYPE_CHECKING:
    from .native import Access, Program

ANY_STREAM: Final = -1
#: In place of a limiter: the function runs on whichever thread hears that it is ready.
NO_WORKER: Final = 255


class Work(IntEnum):
    COMMANDS = 0
    #: `function(stream)` enqueues anything, on the stream's thread, while the stream is reserved.
    ENQUEUE = 1
    #: `function()` runs once the predecessors are complete.
    HOST = 2
    JOIN = 3
    SIGNAL = 4
    #: It ends by `Engine.settle`.
    PROMISE = 5


class Priority(IntEnum):
    LOW = 0
    NORMAL = 1
    HIGH = 2


#: Their names, for users.
PRIORITIES: Final = ("low", "normal", "high")


class Route(IntEnum):
    COMPUTE = 0
    UPLOAD = 1
    DOWNLOAD = 2
    TRANSFER = 3


@dataclass(slots=True, eq=False)
class Step:
    """A draft of what step.h describes. Submitting takes a copy, which nothing can change."""

    work: Work = Work.COMMANDS
    accesses: tuple[Access, ...] = ()
    commands: Sequence[Command] = ()
    program: Program | None = None
    function: Callable[..., Any] | None = None
    limiter: int = NO_WORKER
    device: int = 0
    route: Route = Route.COMPUTE
    stream: int = ANY_STREAM
    #: If it is in the lane: the back end's stream that the lane is to be on.
    lane: Any = None
    #: Equal for steps that should take about equally long, as in kind.h.
    kind: int = 0
    #: How much of the driver's queue it fills besides `commands`, or with a program in all.
    weight: int = 0
    after_completion: bool = False
    harmless: bool = False
    unordered: bool = False
    gives_back: bool = False
    verdict: bool = False
    #: For its verdict, under `check=True`: those of the kernels that it launches.
    inspections: Sequence[Inspection] = ()
    irrevocable: bool = False
    #: Anything that must outlive the work.
    keep: object = None
    #: The memory that it borrows or keeps alive, for backpressure.
    nbytes: int = 0


def host_step(
    function: Callable[[], Any] | None, limiter: int, accesses: tuple[Access, ...] = ()
) -> Step:
    return Step(Work.HOST, accesses, function=function, limiter=limiter)
