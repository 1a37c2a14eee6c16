"""The parts of a runtime that every task passes through."""

include "waiting.pxi"
include "semaphore.pxi"
include "scope.pxi"
include "submit.pxi"
