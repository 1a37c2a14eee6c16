"""The mover: a model gets what `.to(device)` on each leaf would give."""

import collections
import dataclasses

import numpy as np
import pytest

import streamsched as ss
from streamsched.interop import with_torch

from .support import MARKS, torch

pytestmark = MARKS


class Image(torch.Tensor):
    pass


class Graph:
    """Its `to` changes it, as a graph batch's does."""

    def __init__(self, nodes):
        self.nodes = nodes

    def to(self, device):
        self.nodes = self.nodes.to(device)
        return self


class Table(collections.abc.Mapping):
    def __init__(self, columns, rows=None):
        self.columns, self.rows = columns, rows

    def __getitem__(self, key):
        return self.columns[key]

    def __iter__(self):
        return iter(self.columns)

    def __len__(self):
        return len(self.columns)


class MovableTable(Table):
    def to(self, device):
        return MovableTable({key: one.to(device) for key, one in self.items()}, self.rows)


def tensors():
    return {
        "packed": torch.arange(6.0).reshape(2, 3),
        "transposed": torch.arange(6).reshape(2, 3).T,
        "channels_last": torch.randn(2, 3, 4, 5).to(memory_format=torch.channels_last),
        "one row": torch.arange(3)[:, None].T,
        "gaps": torch.arange(24).reshape(4, 6).T[::2],
        "expanded": torch.arange(3).expand(2, 3),
        "scalar": torch.tensor(3),
        "none": torch.empty(0, 2),
        "narrow": torch.randn(3).bfloat16(),
        "lazy": torch.tensor([1 + 2j]).conj(),
        "weight": torch.ones(2, requires_grad=True),
        "parameter": torch.nn.Parameter(torch.ones(2, 3).T),
        "subclass": torch.ones(2).as_subclass(Image),
    }


def traits(tensor):
    values = tensor.detach().cpu().resolve_conj().tolist()
    return type(tensor), tensor.device, tensor.dtype, tensor.stride(), tensor.requires_grad, values


def through_to_device(sched, batch, **options):
    return ss.block(sched.run_on_stream(with_torch(lambda b: b), sched.to_device(batch, **options)))


def through_borrowing(sched, batch):
    return through_to_device(sched, batch, borrow=True)


def through_a_pipeline(sched, batch):
    import anyio

    async def run():
        keep = with_torch(seen.append)
        async with sched.pipeline(
            lambda b: sched.run_on_stream(keep, b), [batch], deep=True
        ) as out:
            await anext(out)

    seen = []
    anyio.run(run)
    return seen[0]


@pytest.fixture(params=[through_to_device, through_borrowing, through_a_pipeline])
def move(request, sched):
    return lambda batch: request.param(sched, batch)


def test_each_tensor_arrives_as_from_to_and_the_source_is_left_as_it_was(move, place):
    batch = tensors()
    moved = move(batch)
    for name, tensor in batch.items():
        assert traits(moved[name]) == traits(tensor.to(place, copy=True)), name
    (moved["weight"] * 3).sum().backward()
    assert batch["weight"].grad.tolist() == [3, 3]
    assert batch["packed"].resize_(1000).numel() == 1000


def test_a_tensor_that_is_there_twice_is_copied_twice(move):
    ids = torch.tensor([5, 0])
    moved = move({"ids": ids, "labels": [ids]})
    moved["labels"][0].add_(1)
    assert moved["ids"].tolist() == ids.tolist() == [5, 0]


def test_an_object_is_moved_by_its_own_to_and_is_not_changed(move, place):
    nodes = torch.ones(2)
    packed = torch.nn.utils.rnn.pack_sequence([torch.ones(2), torch.ones(1)])
    model, notes = torch.nn.Linear(1, 1), {"tags": ["a"]}
    batch = [Graph(nodes), MovableTable({"x": nodes}, 2), packed, notes, model]
    graph, table, sequence, same_notes, same_model = move(batch)
    nodes.zero_()
    assert batch[0].nodes is nodes and same_notes is notes and same_model is model
    assert traits(graph.nodes) == traits(table["x"]) == traits(torch.ones(2, device=place))
    assert (table.rows, sequence.data.device, sequence.batch_sizes.is_cpu) == (2, place, True)


@pytest.mark.on("cpu")  # The stand-in has no sparse operators.
def test_a_sparse_tensor_is_moved(move):
    edges = torch.eye(3).to_sparse()
    moved = move({"edges": edges})["edges"]
    edges.mul_(2)
    assert moved.is_sparse and moved.to_dense().equal(torch.eye(3))


def test_a_container_that_would_lose_something_is_refused_with_its_path(sched):
    assert isinstance(sched.to_device(Table({"x": torch.ones(1)}))["x"], ss.Array)
    with pytest.raises(TypeError, match=r'batch\["t"\] is a Table, which cannot be rebuilt'):
        sched.to_device({"t": Table({"x": torch.ones(1)}, rows=1)})


def test_a_tokenizers_mapping_and_a_loaders_pair_hold_arrays(sched):
    class Encoding(collections.UserDict):
        def to(self, device):
            raise NotImplementedError

    assert isinstance(sched.to_device(Encoding(ids=torch.ones(1)))["ids"], ss.Array)
    for kind in list, tuple:
        moved = sched.to_device(kind([torch.rand(2), [np.int64([2**53 + 1])]]))
        assert (type(moved), moved[0].dtype) == (kind, "float32")
        assert ss.block(sched.to_host(moved[1][0])).tolist() == [2**53 + 1]
    assert sched.to_device([[1, np.int8(2)], (3, 4.0)]).shape == (2, 2)


def test_a_write_to_a_tensor_with_other_strides_reaches_its_packed_array(sched):
    x = sched.to_device(torch.zeros(2, 3).T)
    sched.run_on_stream(with_torch(lambda t: t[0].add_(1)), x)
    assert ss.block(sched.to_host(x.reshape(-1))).tolist() == [1, 1, 0, 0, 0, 0]


def test_borrowing_reads_the_host_in_program_order(sched, gate):
    host = np.zeros(4, "int32")
    sched.fill(host, 1, after=gate.task)
    moved = sched.to_device({"x": host}, borrow=True)
    sched.fill(host, 2)
    gate.set()
    assert ss.block(sched.to_host(moved))["x"].tolist() == [1] * 4


def test_copy_wrap_and_mirror_take_containers(sched, place):
    Pair = dataclasses.make_dataclass("Pair", ["left", "name"])
    theirs = {"a": torch.zeros(2, device=place), "b": [Pair(torch.zeros(1, device=place), "text")]}
    host = {"b": [Pair(np.float32([3]), "other")], "a": torch.tensor([1.0, 2.0])}
    ss.block(sched.copy(wrapped := sched.wrap(theirs), sched.mirror(host)))
    assert (theirs["a"].tolist(), theirs["b"][0].left.tolist()) == ([1, 2], [3])
    assert wrapped["b"][0].name == "text"
    with pytest.raises(ValueError, match=r"only one side has \['b'\]"):
        sched.copy(wrapped, {"a": host["a"]})
    with pytest.raises(ValueError, match=r"destination\['a'\] has shape"):
        sched.copy(wrapped, host | {"a": torch.ones(3)})
