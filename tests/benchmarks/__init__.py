"""Every row of the benchmark: `python -m tests.benchmarks` takes `streamsched bench`'s options."""

from unittest import mock

from streamsched import _cli
from streamsched._cli import bench

from .rows import ROWS


def main(words):
    with mock.patch.object(bench, "ROWS", ROWS):
        return _cli.main(["bench", *words])
