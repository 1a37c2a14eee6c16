"""Triton kernels. Over a stand-in, the real compiler's images are loaded and run as twins."""
