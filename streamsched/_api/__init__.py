"""The public classes. They check arguments and turn calls into work for `_run`."""
