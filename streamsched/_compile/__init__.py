"""Source to an image, its signature and what it touches. Importing this loads no compiler."""

from .cache import cached
from .cuda.compiler import INSTALL_CUDA, Nvrtc
from .cuda.images import read_cuda_image
from .hip.compiler import INSTALL_HIP, INSTALL_ROCM, Hiprtc
from .hip.images import read_hip_entries, read_hip_image
from .hip.libraries import sharing_runtime
from .image import Entry, Image, is_users_kernel, untyped
from .mangling import demangle
from .prelude import HEADERS, INCLUDE, PRELUDE, make_way
from .program import Member, Parameter, Program
from .reach import closure
from .scan import ATTRIBUTES, Declaration, Tokens, declarations, is_constant, own_words, variables
from .signature import PROBE, blames_members, read_signature
from .source import Source, check_name, read_linked, read_source

__all__ = [
    "ATTRIBUTES", "HEADERS", "INCLUDE", "INSTALL_CUDA", "INSTALL_HIP", "INSTALL_ROCM", "PRELUDE",
    "PROBE", "Declaration", "Entry", "Hiprtc", "Image", "Member", "Nvrtc", "Parameter", "Program",
    "Source", "Tokens", "blames_members", "cached", "check_name", "closure", "declarations",
    "demangle", "is_constant", "is_users_kernel", "make_way", "own_words", "read_cuda_image",
    "read_hip_entries", "read_hip_image", "read_linked", "read_signature", "read_source",
    "sharing_runtime", "untyped", "variables",
]  # fmt: skip
