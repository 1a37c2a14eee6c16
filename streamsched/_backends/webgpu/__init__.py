"""Metal, Vulkan and Direct3D 12, through `wgpu`. Kernels are WGSL."""

from .platform import WebgpuPlatform

__all__ = ["WebgpuPlatform"]
