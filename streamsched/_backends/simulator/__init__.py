"""A simulated GPU: real kernels, a virtual clock, and a judge of ordering."""

from .backend import SimulatorPlatform
from .cost import CostModel
from .foreign import SimulatedStream

__all__ = ["CostModel", "SimulatedStream", "SimulatorPlatform"]
