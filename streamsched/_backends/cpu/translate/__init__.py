"""Translates PTX into C. Start at unit.py; runtime/kernel.h says how the result runs.

No name from the PTX reaches the C, and its only text there is the source lines, escaped.
"""

from .unit import Description, Translation, translate

__all__ = ["Description", "Translation", "translate"]
