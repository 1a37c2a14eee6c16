"""Tests that need a device to themselves. The stages name them; plain pytest passes them by."""
