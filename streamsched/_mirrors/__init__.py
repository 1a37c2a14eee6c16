"""Host arrays that are cached on the devices. Start at coherence.py."""

from .lease import Lease
from .mirror import Mirror
from .stage import mirror, vet

__all__ = ["Lease", "Mirror", "mirror", "vet"]
