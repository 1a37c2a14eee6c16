"""What running tasks one by one would do: to bytes, to spoils, and to each task's outcome.

A task can be withdrawn long after later ones were submitted, so the model runs only once all have
ended. An outcome is 0 for success, or the bit of a first failure.
"""

import numpy as np

import streamsched as ss

from .effects import Planned

WITHDRAWN, LOST = 1, 2
PLANNED_BITS = tuple(1 << place for place in range(2, 32))


class Entry:
    """One submitted task. `task` may be a group of one, or `None` if it cannot fail."""

    def __init__(self, effect, task, after=()):
        self.apply, self.reads, self.writes, self.raises = effect[1:]
        self.task = task
        self.after = after
        self.withdrawn = False
        #: What may have ended it, if it came too late to get ahead of it.
        self.threats = 0
        self.outcome = None
        self.value = self.error = None

    async def observe(self):
        try:
            if self.task is not None:
                ended = isinstance(self.task, ss.Task) and self.task.done()
                self.value = self.task.result() if ended else await self.task
            outcome = 0
        except (Planned, ss.DependencyError, ss.TaskCancelledError, ss.DeviceLostError) as error:
            self.error = type(error)
            outcome = bit_of(error)
        assert self.outcome in (None, outcome), "a task's outcome changed"
        self.outcome = outcome


def bit_of(error):
    first = error.__cause__ if isinstance(error, ss.DependencyError) else error
    if isinstance(first, Planned):
        return first.args[0]
    if isinstance(first, ss.DeviceLostError):
        return LOST
    if isinstance(error, ss.TaskCancelledError):
        return WITHDRAWN
    raise error


def judge(entry):
    """Run an observed task in the model, and fail unless the two agree."""
    causes = 0
    for other in entry.after:
        causes |= other.outcome
    for part in entry.reads:
        if part.buffer.causes is not None:
            causes |= int(np.bitwise_or.reduce(part.of(part.buffer.causes), axis=None))
    # Of several first failures, any may be the one to get there first.
    expected = WITHDRAWN if entry.withdrawn else causes or entry.raises
    outcome = entry.outcome
    allowed = outcome & (expected | entry.threats) if outcome else not expected
    assert allowed, f"{entry.task!r} ended in {outcome:#b}, and the model in {expected:#b}"
    if outcome in PLANNED_BITS:
        assert entry.error is (ss.DependencyError if causes else Planned)
    if not outcome:
        value = entry.value.tobytes() if isinstance(entry.value, np.ndarray) else entry.value
        same = value == entry.apply()
        assert same, f"{entry.task!r} returned wrong bytes"
    for part in entry.writes:
        buffer = part.buffer
        if outcome and buffer.causes is None:
            buffer.causes = np.zeros(buffer.data.size, "u4")
        if buffer.causes is not None:
            part.of(buffer.causes)[...] = outcome


def probes(buffer):
    """Return views that tell exactly which bytes are spoiled, or for many runs, a sample."""
    if buffer.causes is None:
        return [buffer.flat()]
    edges = [0, *(np.flatnonzero(np.diff(buffer.causes)) + 1).tolist(), buffer.data.size]
    places = range(len(edges) - 1)
    parts = []
    for place in places if len(places) < 7 else (*places[:3], *places[-3:]):
        start, stop = edges[place : place + 2]
        if buffer.causes[start]:
            parts += [
                buffer.flat(start=start, stop=start + 1),
                buffer.flat(start=stop - 1, stop=stop),
            ]
        else:
            parts.append(buffer.flat(start=start, stop=stop))
    return parts
