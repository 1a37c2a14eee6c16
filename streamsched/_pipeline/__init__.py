"""Overlaps the upload, the kernels and the download of successive batches."""

from .batches import END, check_batches, not_the_end, refills
from .pipeline import pipeline
from .uploads import upload_lent

__all__ = ["END", "check_batches", "not_the_end", "pipeline", "refills", "upload_lent"]
