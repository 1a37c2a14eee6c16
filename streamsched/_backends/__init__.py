"""Back ends. They know nothing of planning or async; `base` is their whole interface."""
