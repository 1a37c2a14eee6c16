"""Host arrays that are cached on the devices. Start at coherence.py."""

from .mirror import Mirror
from .stage import mirror, vet

__all__ = ["Mirror", "mirror", "vet"]
