import gc


def pytest_unconfigure():
    """Triton's bindings would list as leaks, at length, what the suite has frozen."""
    gc.unfreeze()
