"""PyTorch."""

import contextlib
import functools
import gc

import numpy as np
import pytest

import streamsched as ss
from streamsched.interop import with_torch

from . import edges
from .edges import SIZE

pytestmark = edges.MARKS
globals().update(edges.TESTS)


class Torch:
    def __init__(self, backend):
        self.torch = torch = edges.framework("torch")
        if not torch.cuda.is_available():
            pytest.skip("needs a GPU build of PyTorch")
        torch.cuda.set_device(edges.driver_of(backend).devices[0])
        self.take, self.adapt = torch.from_dlpack, with_torch

    @contextlib.contextmanager
    def _using(self, stream):
        with self.torch.cuda.stream(stream):
            yield stream

    def stream(self):
        return self._using(self.torch.cuda.Stream())

    def default_stream(self):
        return self._using(self.torch.cuda.default_stream())

    def handle(self, stream):
        return stream.cuda_stream

    def full(self, value):
        tensor = self.torch.full((SIZE,), value, dtype=self.torch.int32, device="cuda")
        self.torch.cuda.current_stream().synchronize()
        return tensor

    def fill(self, array, value):
        array.fill_(value)

    def copy(self, dst, src):
        self.torch.add(src, 0, out=dst)

    def read(self, array):
        return array.cpu().numpy()

    def capture(self, stream):
        return self.torch.cuda.graph(self.torch.cuda.CUDAGraph(), stream=stream)


@pytest.fixture
def library(backend):
    return Torch(backend)


async def test_a_model_gives_what_it_gives_alone_on_the_tasks_stream(sched, library):
    torch = library.torch
    torch.manual_seed(0)
    layers = torch.nn.Linear(256, 512), torch.nn.GELU(), torch.nn.Linear(512, 16)
    model = torch.nn.Sequential(*layers).cuda().requires_grad_(False)
    batches = np.random.default_rng(0).standard_normal((32, 64, 256), "float32")
    expected = [model(torch.from_numpy(batch).cuda()).cpu().numpy() for batch in batches]

    @functools.partial(with_torch, independent=True)
    def forward(out, x):
        out.copy_(model(x))
        return torch.cuda.current_stream().cuda_stream

    before, tasks, results = torch.cuda.current_stream(), [], []
    for batch in batches:
        out = sched.empty((64, 16), "float32")
        x = sched.to_device(batch)
        tasks.append(sched.run_on_stream(forward, ss.overwrite(out), ss.read(x)))
        results.append(sched.to_host(out))
    np.testing.assert_allclose([await result for result in results], expected, atol=1e-5)
    assert {await task for task in tasks} <= {stream.handle for stream in sched.streams}
    assert torch.cuda.current_stream() == before


async def test_a_tensor_that_was_used_on_our_stream_is_freed_after_we_close(rig, library):
    torch, kept = library.torch, [library.full(1)]
    async with rig.open() as lab:
        note = with_torch(
            lambda: kept[0].record_stream(torch.cuda.current_stream()), independent=True
        )
        await lab.sched.run_on_stream(note)
    kept.clear()  # Its allocator now records an event on that stream.
    gc.collect()
    torch.cuda.empty_cache()
    assert int(library.full(1).sum()) == SIZE


@pytest.mark.parametrize("dtype", ["bfloat16", "float16", "float8_e4m3fn", "bool", "complex64"])
async def test_a_strided_tensor_crosses_both_ways(sched, library, dtype):
    torch = library.torch
    tensor = torch.arange(24, device="cuda").reshape(4, 6).to(getattr(torch, dtype)).T[1:, ::2]
    wrapped = sched.wrap(tensor)
    expected = tensor.cpu().to(torch.complex64).numpy()
    np.testing.assert_array_equal((await sched.to_host(wrapped)).astype("complex64"), expected)
    back = torch.from_dlpack(wrapped)
    assert (back.data_ptr(), back.stride(), back.dtype) == (
        tensor.data_ptr(), tensor.stride(), tensor.dtype,
    )  # fmt: skip


async def test_a_pinned_tensor_is_a_host_array(sched, library):
    tensor = library.torch.arange(8).pin_memory()
    assert (await sched.to_host(sched.to_device(tensor))).tolist() == list(range(8))


@pytest.mark.parametrize("flag", ["negation", "conjugation"])
async def test_a_tensor_whose_flag_an_export_would_drop_is_refused(sched, library, flag):
    tensor = library.torch.tensor([1 + 2j], device="cuda").conj()
    with pytest.raises((ValueError, BufferError), match="resolve_"):
        sched.wrap(tensor.imag if flag == "negation" else tensor)


async def test_a_dict_goes_through_a_model_and_its_tensors_come_back(sched, library):
    torch = library.torch

    @with_torch
    def forward(batch, scale):
        for _ in range(50):  # Still running when the download is planned.
            total = (batch["x"].float() @ batch["x"].float().T).sum(0)
        return {"total": total * scale, "id": batch["id"], "x": batch["x"].T}

    given = torch.ones(1024, 512, dtype=torch.bfloat16).pin_memory()
    batch = sched.to_device({"x": given, "id": "a"})
    found = await sched.to_host(sched.run_on_stream(forward, ss.read(batch), kwargs={"scale": 2}))
    assert (found["id"], found["x"].shape) == ("a", (512, 1024))
    assert (found["total"] == 2 * 1024 * 512).all()


async def test_memory_that_pytorch_pinned_is_copied_in_one_command(sched, library):
    tensor = library.torch.arange(8 << 20, dtype=library.torch.int32).pin_memory()
    x = sched.empty(tensor.shape, tensor.dtype)
    before = sched.statistics().event_records
    await sched.copy(x, tensor)
    assert sched.statistics().event_records == before + 1
    assert np.array_equal(await sched.to_host(x), tensor.numpy())


@pytest.mark.parametrize("pinned", [False, True])
async def test_prefetched_tensors_are_right_for_a_stream_that_lags(rig, library, pinned):
    torch = library.torch
    rows = torch.arange(64.0)[:, None].expand(64, 1 << 18)
    loader = torch.utils.data.DataLoader(rows, batch_size=2, pin_memory=pinned)
    with library.stream():
        sums = []
        async for batch in ss.prefetch(loader, rig.devices[0]):
            torch.cuda._sleep(2_000_000)  # The batch is dropped long before it is read.
            sums.append(batch.mean(1))
        assert torch.cat(sums).tolist() == list(range(64))
