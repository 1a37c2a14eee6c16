"""The usual arguments, which need no search for cycles. `walk` has the rest."""

include "marks.pxi"
include "transform.pxi"
include "arguments.pxi"
