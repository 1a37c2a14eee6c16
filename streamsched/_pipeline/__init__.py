"""Overlaps the upload, the kernels and the download of successive batches."""

from .pipeline import pipeline

__all__ = ["pipeline"]
