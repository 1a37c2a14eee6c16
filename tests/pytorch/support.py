import contextlib

import pytest

from tests.support import require_module

torch = require_module("torch")

MARKS = [pytest.mark.on("cpu", "gpu"), pytest.mark.filterwarnings("default")]


def keep_busy(place):
    """Give the current stream a few milliseconds of work."""
    if place.type == "cuda":
        torch.cuda._sleep(4_000_000)


def side_stream(place):
    """Make a new stream current, which follows the old one."""
    if place.type != "cuda":
        return contextlib.nullcontext()
    stream = torch.cuda.Stream()
    stream.wait_stream(torch.cuda.current_stream())
    return torch.cuda.stream(stream)
