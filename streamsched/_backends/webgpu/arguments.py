"""A WGSL variable as a kernel parameter."""

from __future__ import annotations

from typing import NamedTuple

from ..._compile import Parameter
from .memory import aligned
from .wgsl import Layout


class Argument(NamedTuple):
    parameter: Parameter
    #: For error messages.
    label: str
    #: Its `@binding` in the source that is run, or `None` if the kernel does not use it.
    number: int | None
    layout: Layout


def array_parameter(spelling: str, end: int, layout: Layout, is_writable: bool) -> Parameter:
    """`end` is that of the parameters before it."""
    element = layout.element or layout
    size, members = (element.stride if layout.element else element.size), element.members
    lane = element.lane if element.size == size else None
    if layout.is_open and layout.element is None:
        # No dtype describes a header and then an array, unless all is of one type.
        alike = len({member.dtype for member in members}) == 1 and members[0].dtype
        lane, size, members = (members[0], members[0].size, ()) if alike else (None, 1, ())
    dtype, members = (lane.dtype, ()) if lane else (None, members)
    return Parameter(
        "pointer", spelling, aligned(end, 8), 8, dtype, not is_writable, size, 1, members
    )


def uniform_parameter(spelling: str, end: int, layout: Layout) -> Parameter:
    offset, lane = aligned(end, min(layout.alignment, 8)), layout.lane
    dtype = lane.dtype if lane else None
    if lane and lane.length == 1 and not layout.fields:
        return Parameter("scalar", spelling, offset, layout.size, dtype)
    return Parameter("struct", spelling, offset, layout.size, dtype, members=layout.members)
