"""The programs in `examples/`, run as a user would and checked against NumPy and SciPy."""
