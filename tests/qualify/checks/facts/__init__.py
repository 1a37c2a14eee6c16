"""What the stand-in drivers assume of a real one, each as a measurement on the bare driver.

The same code runs over a stand-in, where it must find exactly what is assumed. Hardware may also be
kinder, since a stand-in models the worst that drivers are known to do.
"""

from collections.abc import Callable
from typing import Any, NamedTuple


class Fact(NamedTuple):
    text: str
    #: Takes a `Driver`, or if `alone`, the devices' names.
    measure: Callable
    assumed: Any
    #: Whether another finding leaves code that respects the assumption right.
    harmless: Callable[[Any], bool]
    vendors: tuple[str, ...]
    #: Whether it needs a fresh process.
    alone: bool
    #: The breach with which a stand-in refuses what it does not model.
    breach: str | None


FACTS: dict[str, Fact] = {}


def fact(text, assumed, *, harmless=None, only=None, alone=False, breach=None):
    """Register a measurement. A dictionary gives each vendor's assumption."""

    def register(measure):
        vendors = (only,) if only else ("cuda", "hip")
        FACTS[text] = Fact(
            text, measure, assumed, harmless or (lambda _: False), vendors, alone, breach
        )
        return measure

    return register


def anything(_):
    return True
