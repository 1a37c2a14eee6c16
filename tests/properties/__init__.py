"""Random programs against a serial model, injected driver errors, and long runs."""
