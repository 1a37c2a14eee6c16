"""Runs steps as if in order. It knows no arrays and no event loop. Start at machine.h."""

from .native import (
    ABORTED, FENCE, INCIDENTAL, MAX_WEIGHT, OBSERVE, OVERWRITE, PROVISIONAL, READ, READS, UPDATE, WINDOW, WRITES, Access, Blocker, Engine, Failure, Future, Members, Payload, Program, RegionSet, Row, Stage, Tracker, Wait,
)
from .reports import log_failure, report
from .step import ANY_STREAM, NO_WORKER, PRIORITIES, Priority, Route, Step, Work, host_step
from .workers import SerialWorker, start_thread, start_thread_soon

__all__ = [
    "ABORTED",
    "ANY_STREAM",
    "FENCE",
    "INCIDENTAL",
    "MAX_WEIGHT",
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
    "Payload",
    "Priority",
    "Program",
    "RegionSet",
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
