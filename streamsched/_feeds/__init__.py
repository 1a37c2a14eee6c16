"""Feeds batches to a device, for `pipeline`, `prefetch` and `batched`."""

from .batcher import Batcher
from .passes import Pass, Settings
from .pipeline import pipeline
from .sources import check_batches

__all__ = ["Batcher", "Pass", "Settings", "check_batches", "pipeline"]
