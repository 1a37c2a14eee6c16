"""All that knows PyTorch. Whoever has a tensor has imported it, so only `with_torch` does."""

from . import devices, library, loaders, moving, prefetching, tensors, weights
from .loans import Loans

__all__ = ["Loans", "devices", "library", "loaders", "moving", "prefetching", "tensors", "weights"]
