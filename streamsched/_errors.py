"""The exceptions that every layer may raise."""

from __future__ import annotations


class Error(Exception):
    """Base of every error that streamsched defines."""


class DeviceUnavailableError(Error):
    """The device, its driver or the package that reaches it is missing."""


class CompileError(Error):
    """Source did not compile, or an image did not link or load."""


class DeviceError(Error):
    """A driver call failed."""


class DeviceLostError(DeviceError):
    """The device faulted and runs nothing more.

    `suspects` names the tasks that were in flight.
    """

    suspects: tuple[str, ...] = ()


class OutOfMemoryError(Error, MemoryError):
    """An allocation did not fit the device or the scheduler's memory limit."""


class DependencyError(Error):
    """A task did not run because one it needs failed. `__cause__` is the first failure."""


class TaskCancelledError(Error):
    """The task, or one it needs, was withdrawn before it was issued."""


class BacklogError(Error):
    """More than `max_pending` tasks would be unfinished."""


class ClosedError(Error):
    """The scheduler is closed, or closed before the task could end."""


class HazardError(Error):
    """Memory was touched in a way that its task did not declare."""
