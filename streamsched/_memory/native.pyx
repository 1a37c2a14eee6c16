"""The native parts of views, allocators and copies."""

include "view.pxi"
include "blocks.pxi"
include "copies.pxi"
include "addresses.pxi"
