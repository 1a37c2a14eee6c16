"""Properties of the planner and of other pure code, with no thread and no device."""
