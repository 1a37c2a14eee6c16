"""NVIDIA GPUs, through `cuda.bindings` and NVRTC. Importing this loads neither."""

from .platform import CudaPlatform

__all__ = ["CudaPlatform"]
