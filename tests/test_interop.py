"""`with_torch` and `with_cupy`."""

import collections
import functools
import sys

import numpy as np
import pytest

import streamsched as ss
from streamsched.interop import with_cupy, with_torch
from tests.backends.gpu_support import run_python
from tests.support import require_module

pytestmark = [pytest.mark.anyio, pytest.mark.one_loop, pytest.mark.on("cpu", "sim")]

Pair = collections.namedtuple("Pair", "left right")


@pytest.fixture
def torch():
    return require_module("torch")


@pytest.fixture(params=["torch", "cupy", "torch, independent", "cupy, independent"])
def adapter(request):
    """An adapter, and the type that it passes on a device with host memory."""
    options = {"independent": request.param.endswith("independent")}
    if request.param.startswith("torch"):
        return functools.partial(with_torch, **options), require_module("torch").Tensor
    return functools.partial(with_cupy, **options), np.ndarray


async def test_the_function_works_in_place_between_kernels(lab, sched, adapter):
    adapt, kind = adapter

    @adapt
    def scale(out, x, factor):
        out[...] = x * factor
        return type(x)

    x, out, gate = await lab.ints(2), await lab.ints(), lab.gate()
    gate.hold(x)
    task = sched.run_on_stream(scale, ss.overwrite(out), ss.read(x), 10)
    lab.add(out, 1)
    gate.open()
    assert await lab.values(out) == [31, 21, 21, 21]
    assert (task.name, task.result()) == ("scale", kind)


async def test_arrays_inside_lists_and_tuples_are_converted(lab, sched, adapter):
    adapt, kind = adapter
    x, host, notes = await lab.ints(1, (4, 4)), np.zeros(1), []

    def work(rows, pair, same_host, same_notes):
        rows[1][0][...] = pair.left + rows[0]
        same_notes.append((type(rows), type(rows[1]), type(pair.left), pair.right))
        return same_host is host

    args = [x[0], (x[1],)], Pair(ss.read(x[2]), "text")
    assert await sched.run_on_stream(adapt(work), *args, host, notes)
    assert notes == [(list, tuple, kind, "text")]
    assert await lab.values(x[:, 0]) == [1, 2, 1, 1]


async def test_strided_and_empty_slices_are_views(lab, sched, adapter):
    def work(columns, nothing):
        columns += 5
        return tuple(nothing.shape)

    x = await lab.ints(0, (2, 4))
    assert await sched.run_on_stream(adapter[0](work), x[:, ::2], x[:0]) == (0, 4)
    assert await lab.values(x) == [[5, 0, 5, 0]] * 2


async def test_an_error_fails_the_task_and_its_readers(lab, sched, adapter):
    x = await lab.ints()
    task = sched.run_on_stream(adapter[0](lambda array: array[99]), x)
    with pytest.raises(ss.DependencyError):
        await sched.to_host(x)
    with pytest.raises(IndexError):
        await task


async def test_a_model_is_a_function(sched, torch):
    model, rows = torch.nn.Linear(3, 2), np.float32([[1, 2, 3]])
    task = sched.run_on_stream(with_torch(model), ss.read(sched.to_device(rows)))
    torch.testing.assert_close(await task, model(torch.from_numpy(rows)))
    assert task.name == "Linear"


async def test_bfloat16_reaches_torch(sched, torch):
    x = sched.to_device(np.array([1.5, -2], require_module("ml_dtypes").bfloat16))
    assert await sched.run_on_stream(with_torch(lambda t: t.mul_(2).dtype), x) == torch.bfloat16
    assert (await sched.to_host(x)).tolist() == [3, -4]


async def test_a_wrapped_tensor_is_shared_with_kernels(lab, torch):
    tensor = torch.arange(4, dtype=torch.int32)
    x = lab.sched.wrap(tensor)
    lab.sched.run_on_stream(with_torch(lambda t: t.mul_(2)), x)
    await lab.sched.copy(x[:1], np.int32([9]))
    assert tensor.tolist() == [9, 2, 4, 6]


async def test_checking_catches_a_write_to_a_tensor_declared_read_only(rig, torch):
    async with rig.open(check=True) as lab:
        with pytest.raises(ss.HazardError):
            await lab.sched.run_on_stream(
                with_torch(torch.Tensor.zero_), ss.read(await lab.ints(1))
            )


async def test_a_reversed_slice_is_refused_before_torch_aborts(lab, sched, torch):
    with pytest.raises(ValueError, match="reversed slice"):
        await sched.run_on_stream(with_torch(torch.sum), (await lab.ints())[::-1])


@pytest.mark.on("cuda", "hip")
async def test_a_torch_build_for_another_device_is_named(sched, torch):
    if torch.version.cuda or torch.version.hip:
        pytest.skip("needs PyTorch's CPU build")
    with pytest.raises(RuntimeError, match=f"not built for {sched.current_device}"):
        await sched.run_on_stream(with_torch(torch.sum), ss.read(sched.zeros(1, "float32")))


@pytest.mark.on("cuda")
async def test_a_missing_framework_is_named(sched, monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", None)
    with pytest.raises(ModuleNotFoundError, match="with_cupy needs cupy"):
        await sched.run_on_stream(with_cupy(print))


@pytest.mark.parametrize("adapt", [with_torch, with_cupy])
def test_misuse_is_refused(adapt):
    async def asynchronous():
        pass

    with pytest.raises(TypeError, match="takes a function"):
        adapt(3)
    with pytest.raises(TypeError, match="cannot be async"):
        adapt(asynchronous)
    with pytest.raises(TypeError, match=r"sched\.run_on_stream"):
        adapt(print)(np.zeros(1))


def test_adapting_imports_no_framework():
    code = """
        import sys, streamsched.interop as interop
        interop.with_torch(print), interop.with_cupy(print)
        print({"torch", "cupy"} & set(sys.modules))
    """
    assert run_python(code) == "set()\n"
