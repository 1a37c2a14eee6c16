"""Runs steps as if in order. It knows no arrays and no event loop. Start at machine.h."""

from .books import ABORTED
from .engine import Blocker, Engine, Stage, Wait
from .failures import log_failure, report
from .future import Failure, Future, Members
from .row import (
    FENCE,
    INCIDENTAL,
    MAX_WEIGHT,
    MENDS,
    OBSERVE,
    OVERWRITE,
    PROVISIONAL,
    READ,
    READS,
    UPDATE,
    WINDOW,
    WRITES,
    Access,
    Program,
    Row,
    Tracker,
)
from .step import ANY_STREAM, NO_WORKER, PRIORITIES, Priority, Route, Step, Work, host_step
from .threads import SerialWorker, start_thread, start_thread_soon

__all__ = [
    "ABORTED",
    "ANY_STREAM",
    "FENCE",
    "INCIDENTAL",
    "MAX_WEIGHT",
    "MENDS",
    "NO_WORKER",
    "OBSERVE",
    "OVERWRITE",
    "PRIORITIES",
    "PROVISIONAL",
    "READ",
    "READS",
    "UPDATE",
    "WINDOW",
    "WRITES",
    "Access",
    "Blocker",
    "Engine",
    "Failure",
    "Future",
    "Members",
    "Priority",
    "Program",
    "Route",
    "Row",
    "SerialWorker",
    "Stage",
    "Step",
    "Tracker",
    "Wait",
    "Work",
    "host_step",
    "log_failure",
    "report",
    "start_thread",
    "start_thread_soon",
]
