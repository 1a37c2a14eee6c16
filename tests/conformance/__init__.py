"""What holds on every back end, under every event loop."""
