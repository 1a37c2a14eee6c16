"""Host arrays that are cached on the devices. Start at coherence.py."""

from .mirror import Mirror, mirror, raise_losses
from .residence import Residence, Stay

__all__ = ["Mirror", "Residence", "Stay", "mirror", "raise_losses"]
