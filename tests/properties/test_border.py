"""A slice of the random programs at the border with Python. `long_run --border` has the rest."""

import numpy as np
import pytest

import streamsched as ss

from . import border

pytestmark = pytest.mark.on("cpu", "cuda")


@pytest.mark.parametrize("disturbance", border.DISTURBANCES)
def test_calls_that_are_broken_into_equal_serial_numpy(backend, disturbance):
    for first in (0, 20):
        border.run_batch(backend, range(first, first + 20), "close", (disturbance,))


@pytest.mark.parametrize("ending", border.ENDINGS)
def test_every_ending_keeps_results_and_failures_and_leaves_no_thread(backend, ending):
    for seed in range(100, 104):
        border.run_batch(backend, range(seed, seed + 1), ending, ("none",))


def test_so_does_the_interpreters_exit(backend):
    border.run_to_exit(backend, 1)


@pytest.mark.on("cpu")
@pytest.mark.parametrize("fault", ["loses a fill", "loses the mirrors"])
def test_the_model_notices_a_scheduler_that(backend, fault, monkeypatch):
    fill, mirror = ss.Scheduler.fill, ss.Scheduler.mirror
    if fault == "loses a fill":
        monkeypatch.setattr(ss.Scheduler, "fill", lambda self, x, _, **rest: fill(self, x, 0))
    else:
        monkeypatch.setattr(ss.Scheduler, "mirror", lambda self, x: mirror(self, np.copy(x)))
    with pytest.raises(AssertionError, match="wrong bytes"):
        border.run_batch(backend, range(20), "close", ("none",))
