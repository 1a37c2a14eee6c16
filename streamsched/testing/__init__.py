"""Test GPU code without a GPU."""

from .._backends.simulator import CostModel, SimulatedStream
from ._simulator import Simulator

__all__ = ["CostModel", "SimulatedStream", "Simulator"]
