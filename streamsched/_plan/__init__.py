"""Planning, in C++: bytes to dependencies to streams to edges. No threads and no driver."""
