"""The training example, over a real `DataLoader` with workers."""

import multiprocessing

import pytest

from tests.support import require_module

from .support import load

torch = require_module("torch")
example = load("train", "skimage")


@pytest.mark.filterwarnings("ignore:This (DataLoader will create|process .* is multi-threaded)")
def test_prefetching_changes_no_loss_and_the_network_learns():
    children = set(multiprocessing.active_children())
    losses = example.train(torch.device("cpu"), epochs=2)
    assert set(multiprocessing.active_children()) <= children
    assert losses == example.train(torch.device("cpu"), epochs=2, prefetch=False)
    assert len(losses) == 40
    assert sum(losses[-5:]) < 0.7 * sum(losses[:5])
