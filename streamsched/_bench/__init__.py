"""The benchmark: our costs beside those of hand-written code, on the device at hand."""
