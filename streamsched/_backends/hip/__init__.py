"""AMD GPUs, through hip-python and hiprtc. Importing this loads neither."""

from .platform import HipPlatform

__all__ = ["HipPlatform"]
