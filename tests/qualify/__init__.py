"""Turns some minutes on a GPU into evidence. docs/qualifying.md is the manual.

`__main__` and what it imports need only the standard library, since they install the rest.
`plugin` and `checks` run in each stage's own process.
"""

from pathlib import Path

ROOT = Path(__file__).parents[2]
