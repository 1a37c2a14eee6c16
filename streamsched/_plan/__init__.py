"""Planning: byte ranges to dependencies to streams to edges. No threads and no driver."""
