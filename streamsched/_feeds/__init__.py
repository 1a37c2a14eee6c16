"""Feeds batches to a device, for `pipeline` and `prefetch`. Start at feeder.py."""

from .passes import Pass, Settings
from .pipeline import pipeline
from .sources import check_batches

__all__ = ["Pass", "Settings", "check_batches", "pipeline"]
