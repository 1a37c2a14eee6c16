"""Real PyTorch, on the CPU device. The qualification runs the same on a GPU, or its stand-in."""
