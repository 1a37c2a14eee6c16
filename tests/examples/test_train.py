"""The training example, over a real `DataLoader` with workers."""

import multiprocessing
import threading
from functools import partial

import pytest

from tests.support import require_module

from .support import load

torch = require_module("torch")
example = load("train", "skimage")


@pytest.mark.filterwarnings("ignore:This (DataLoader will create|process .* is multi-threaded)")
def test_prefetching_and_resuming_change_no_loss_and_the_network_learns(tmp_path):
    children = set(multiprocessing.active_children())
    run = partial(example.train, torch.device("cpu"), checkpoint=tmp_path / "last.pt")
    losses = run(epochs=2) + run(epochs=3)
    assert set(multiprocessing.active_children()) <= children
    assert losses == example.train(torch.device("cpu"), epochs=3, prefetch=False)
    assert len(losses) == 60
    assert sum(losses[-5:]) < 0.7 * sum(losses[:5])


@pytest.mark.filterwarnings("ignore:This (DataLoader will create|process .* is multi-threaded)")
def test_a_checkpoint_is_written_while_training_goes_on(tmp_path, monkeypatch):
    save, trained, paths = example.save, threading.Event(), []

    def slow_save(state, path):
        assert trained.wait(120)
        paths.append(path.with_name(f"{state['epoch']}.pt"))
        save(state, paths[-1])

    monkeypatch.setattr(example, "save", slow_save)
    monkeypatch.setattr(example, "print", lambda text: "epoch 2" in text and trained.set(), False)
    example.train(torch.device("cpu"), epochs=2, checkpoint=tmp_path / "any.pt")
    first, second = map(torch.load, paths)
    assert [one["adam"]["state"][0]["step"] for one in (first, second)] == [20, 40]
    assert not torch.equal(first["model"]["0.weight"], second["model"]["0.weight"])
