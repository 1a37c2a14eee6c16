# Python's way to schedule.h.

from libcpp.vector cimport vector

from collections import namedtuple

from streamsched cimport _plan
from streamsched._engine.native cimport Access

#: `task` is `None` for a join. `deps` are places in the list of items.
Item = namedtuple("Item", "task device deps")
Turn = namedtuple("Turn", "item stream waits records")


def dependencies(tasks, Py_ssize_t first=0):
    """Return the graph of captured tasks, the first of which has this place in its capture."""
    cdef vector[_plan.Captured] captured
    cdef vector[_plan.Item] items
    captured.resize(len(tasks))
    for place, task in enumerate(tasks):
        for access in task.step.accesses:
            captured[place].accesses.push_back((<Access?>access).native)
        captured[place].after = [earlier - first for earlier in task.after if earlier >= first]
        captured[place].device = task.step.device
    items = _plan.dependencies(captured)
    return [
        Item(items[at].task if items[at].task >= 0 else None, items[at].device, items[at].deps)
        for at in range(items.size())
    ]


def schedule(items, int width):
    cdef vector[_plan.Item] native
    cdef vector[_plan.Turn] turns
    native.resize(len(items))
    for place, item in enumerate(items):
        native[place].device, native[place].deps = item.device, item.deps
    turns = _plan.schedule(native, width)
    return [
        Turn(turns[at].item, turns[at].stream, turns[at].waits, turns[at].records)
        for at in range(turns.size())
    ]
