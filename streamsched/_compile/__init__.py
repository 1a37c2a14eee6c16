"""Source to an image, its signature and what it touches. Importing this loads no compiler."""

from .cache import cached
from .cuda.compiler import INSTALL_CUDA, Nvrtc, NvrtcForHost
from .cuda.images import is_binary, read_cuda_image
from .hip.compiler import INSTALL_HIP, INSTALL_ROCM, Hiprtc
from .hip.images import read_hip_entries, read_hip_image
from .hip.libraries import sharing_runtime
from .image import Entry, Image, by_name, is_users_kernel, untyped
from .mangling import demangle
from .program import Member, Parameter, Program
from .source import Source, read_source

__all__ = [
    "INSTALL_CUDA", "INSTALL_HIP", "INSTALL_ROCM", "Entry", "Hiprtc", "Image",
    "Member", "Nvrtc", "NvrtcForHost", "Parameter", "Program", "Source", "by_name", "cached",
    "demangle", "is_binary", "is_users_kernel", "read_cuda_image",
    "read_hip_entries", "read_hip_image", "read_source", "sharing_runtime", "untyped",
]  # fmt: skip
