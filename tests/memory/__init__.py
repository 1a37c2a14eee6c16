"""Properties of views and copy plans, with no thread and no device."""
