"""A loop over `ss.prefetch(source)` does what one over the source with `.to(device)` would."""

import itertools
import multiprocessing
import random
import sqlite3
import threading
import time
import types

import numpy as np
import pytest
from tqdm import tqdm

import streamsched as ss
from streamsched._feeds.sources import is_alone
from streamsched.interop import torch_device
from tests.rig import until
from tests.support import require_module

from .support import MARKS, keep_busy, side_stream, torch
from .test_moving import Graph, MovableTable, tensors, traits

pytestmark = [
    *MARKS,
    pytest.mark.filterwarnings("ignore:This (DataLoader will create|process .* is multi-threaded)"),
]
DataLoader = torch.utils.data.DataLoader


def our_threads():
    return {one for one in threading.enumerate() if one.name.startswith("streamsched")}


@pytest.fixture
def place(device):
    return torch_device(ss.Scheduler(device).current_device)


@pytest.fixture
def wrap(device):
    before = {*threading.enumerate(), *multiprocessing.active_children()}
    yield lambda source, **options: ss.prefetch(source, device, **options)
    left = {*threading.enumerate(), *multiprocessing.active_children()} - before
    names = {one.name for one in left} - {"streamsched-reaper"}  # It frees arrays that were kept.
    assert not [name for name in names if name.startswith(("streamsched", "Process"))]


class Loader:
    """It refills one buffer, fails at some places, and can be saved."""

    def __init__(self, length, bad=()):
        self.length, self.bad, self.epoch, self.position = length, bad, 0, 0

    def __len__(self):
        return self.length

    def __iter__(self):
        buffer = torch.zeros(3)

        def load(at):
            self.position = at + 1
            if at in self.bad:
                raise OSError(at)
            return {"x": buffer.fill_(at + 100 * epoch), "at": at, "array": np.ones(1)}

        epoch = self.epoch
        return map(load, range(self.length))

    def state_dict(self):
        return {"position": self.position}


def random_loop(seed, wrap):
    """Return all that a random loop sees. `wrap` may be called again for each epoch."""
    choose, seen, kept = random.Random(seed), [], []
    length = choose.randrange(7)
    bad = choose.sample(range(7), choose.randrange(3))
    kind = choose.choice(["loader", "list", "generator", "map"])
    source = Loader(
        length * (1 if kind in ("loader", "list") else 3), () if kind == "list" else bad
    )
    if kind == "list":
        source = [{"x": one["x"].clone(), "at": one["at"]} for one in source]
    elif kind != "loader":
        source = iter(source) if kind == "map" else (one for one in source)
    options = {"depth": choose.randint(1, 4), "background": choose.choice([None, True, False])}
    wrapped = wrap(source, **options)
    for epoch in range(3):
        if choose.random() < 0.5 and kind != "map":  # Nothing can hold a `map` weakly.
            wrapped = wrap(source, **options)
        if kind == "loader":
            wrapped.epoch = epoch
        batches = iter(wrapped)
        for _ in range(choose.choice([0, 1, 2, 3, 99])):
            try:
                kept.append(batch := next(batches))
                seen.append((batch["at"], kind == "loader" and wrapped.state_dict()))
            except OSError as error:
                seen.append(error.args)
            except StopIteration:
                seen.append("end")
                break
        if choose.random() < 0.8:
            del batches
    return seen, [batch["x"].tolist() for batch in kept]


class Plain:
    def __init__(self, source, **options):
        self.__dict__["source"] = source

    def __iter__(self):
        return map(lambda batch: batch | {"x": batch["x"].clone()}, self.source)  # noqa: C417

    def __getattr__(self, name):
        return getattr(self.source, name)

    def __setattr__(self, name, value):
        setattr(self.source, name, value)


def test_random_sources_breaks_errors_and_epochs(wrap, backend):
    for seed in range(150 if backend == "cpu" else 30):
        assert random_loop(seed, wrap) == random_loop(seed, Plain), seed


@pytest.mark.parametrize("background", [False, True])
def test_each_tensor_is_what_to_gives_and_is_pytorchs_own(wrap, place, background):
    batch = tensors()
    batch["twice"] = batch["packed"]
    (moved,) = wrap((one for one in [batch]), background=background)
    for name, tensor in batch.items():
        assert traits(moved[name]) == traits(tensor.to(place, copy=True)), name
    (moved["weight"] * 3).sum().backward()
    assert batch["weight"].grad.tolist() == [3, 3]
    assert (
        len({one["packed"].data_ptr() for one in (batch, moved)} | {moved["twice"].data_ptr()}) == 3
    )
    assert moved["packed"].resize_(99).numel() == batch["packed"].resize_(99).numel()
    with torch.no_grad():
        assert not next(wrap([batch["weight"]])).requires_grad


@pytest.mark.parametrize("background", [False, True])
@pytest.mark.parametrize("size", [4, 3 << 19])
def test_a_refilled_buffer_is_right_for_a_stream_that_lags(wrap, place, size, background):
    def source():
        buffer = torch.zeros(size)
        for at in range(6):
            yield buffer.fill_(at)[:], Graph(buffer), MovableTable({"x": buffer}, 1)

    found = []
    with side_stream(place):
        for x, graph, table in wrap(source(), background=background):
            keep_busy(place)
            found.append(torch.stack([x[-1], graph.nodes[-1], table["x"][-1]]))
        assert torch.stack(found).T.tolist() == [[0, 1, 2, 3, 4, 5]] * 3


def test_by_default_the_consumer_pulls_so_modes_connections_and_seeds_work(wrap):
    database, pulled = sqlite3.connect(":memory:"), []

    def source():
        for at in itertools.count():
            pulled.append(
                (database.execute("select ?", [at]).fetchone()[0], torch.is_grad_enabled())
            )
            yield torch.rand(1)

    def run():
        torch.manual_seed(0)
        return [(x.item(), torch.rand(1).item()) for x in itertools.islice(wrap(source()), 3)]

    with torch.no_grad():
        assert run() == run()
    database.close()
    assert pulled[:6] == [(at, False) for at in (0, 1, 2, 3, 4, 0)]


class Slow(torch.utils.data.Dataset):
    def __len__(self):
        return 5

    def __getitem__(self, at):
        time.sleep(0.4 * (at == 1))
        return at


@pytest.mark.parametrize("again", ["wrapped", "bare", "unfinished"])
def test_persistent_workers_start_again_after_a_break(wrap, again):
    loader = DataLoader(Slow(), num_workers=2, persistent_workers=True, timeout=60)
    batches = iter(wrapped := wrap(loader))
    next(batches)
    if again != "unfinished":
        del batches
    assert [int(x) for x in (loader if again == "bare" else wrapped)] == [0, 1, 2, 3, 4]
    loader._iterator._shutdown_workers()


def test_a_loaders_iterator_keeps_what_was_read_ahead_and_no_longer_than_it_lives(wrap):
    stream = iter(DataLoader(range(100), num_workers=1))
    rounds = [[int(x) for x in itertools.islice(wrap(stream), 2)] for _ in range(3)]
    assert rounds == [[0, 1], [2, 3], [4, 5]]


def test_a_distributed_sampler_and_tqdm_see_the_loader(wrap, capsys):
    sampler = torch.utils.data.DistributedSampler(range(12), num_replicas=2, rank=1)
    wrapped = wrap(loader := DataLoader(range(12), batch_size=2, sampler=sampler))
    for epoch in range(2):
        wrapped.sampler.set_epoch(epoch)
        assert [x.tolist() for x in tqdm(wrapped)] == [x.tolist() for x in loader]
    assert "3/3" in capsys.readouterr().err and wrapped.batch_size == 2
    assert not hasattr(wrapped, "state_dict")


@pytest.mark.parametrize("workers", [0, 1])
def test_a_stateful_loader_resumes_after_the_last_batch_handed_out(wrap, workers):
    kind = require_module("torchdata.stateful_dataloader").StatefulDataLoader
    first, second = (wrap(kind(range(12), batch_size=2, num_workers=workers)) for _ in range(2))
    assert [x.tolist() for x in itertools.islice(first, 2)] == [[0, 1], [2, 3]]
    second.load_state_dict(first.state_dict())
    assert torch.cat(list(second)).tolist() == list(range(4, 12))
    assert len(list(second)) == 6


def test_other_libraries_batches_are_what_their_own_to_gives(wrap, place):
    table = require_module("tensordict").TensorDict({"x": torch.ones(4, 2)}, [4])
    data = require_module("torch_geometric.data")
    edges = torch.tensor([[0], [1]])
    graphs = data.Batch.from_data_list([data.Data(torch.ones(2, 1), edges) for _ in range(2)])
    encoding = require_module("transformers").BatchEncoding({"input_ids": edges}, n_sequences=1)
    packed = torch.nn.utils.rnn.pack_sequence([torch.ones(2), torch.ones(1)])
    (moved,) = wrap([given := (table, graphs, encoding, packed)])
    assert list(map(type, moved)) == list(map(type, given))
    assert (moved[0].batch_size, moved[0].device, moved[1].num_graphs) == ((4,), place, 2)
    assert moved[2].n_sequences == 1 and moved[3].batch_sizes.is_cpu
    for new, old in zip(
        *[(t["x"], g.edge_index, e.input_ids, p.data) for t, g, e, p in (moved, given)], strict=True
    ):
        assert traits(new) == traits(old.to(place))
        assert old.is_cpu and old.data_ptr() != new.data_ptr()


def test_an_error_that_is_kept_keeps_no_thread_and_an_interrupt_loses_no_batch(wrap):
    def load(at):
        if at == 2:
            raise KeyboardInterrupt
        return at

    batches, before = wrap(map(load, range(5))), our_threads()
    with pytest.raises(KeyboardInterrupt) as kept:
        next(batches)
    assert our_threads() <= before
    assert list(batches) == [0, 1, 3, 4] and kept.traceback


@pytest.mark.anyio
async def test_async_for_pulls_off_the_loop_and_makes_a_new_pass(device):
    class Threads:
        def __iter__(self):
            return (threading.get_ident() for _ in range(2))

    wrapped, before = ss.prefetch(Threads(), device), our_threads()
    seen = [one for _ in range(2) async for one in wrapped]
    assert len(seen) == 4 and threading.get_ident() not in seen
    await until(lambda: our_threads() <= before)


def test_a_batch_counts_as_the_sources_own_if_anything_else_holds_any_of_it():
    kept, host = torch.ones(2), np.ones(2)

    def alone(make):
        return is_alone(types.SimpleNamespace(batch=make()))

    assert alone(lambda: {"x": [kept + 1, (host.copy()[:1], "text")], "n": 1})
    views = kept.detach, lambda: kept[:], lambda: torch.from_numpy(host), lambda: host[:]
    for make in lambda: kept, lambda: host, *views, lambda: Graph(1), kept.numpy:
        assert not alone(make) and not alone(lambda make=make: [{"x": make()}])
