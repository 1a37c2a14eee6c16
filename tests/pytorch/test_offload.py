"""An offloaded model gives the values of the resident one, within its limit.

python -m tests.standin cuda --mode=unkind -m tests.pytorch.test_offload 100
"""

import copy
import gc
import itertools
import random
import sys
import threading

import anyio
import pytest

import streamsched as ss
from streamsched.interop import offload, torch_device, with_torch
from tests.rig import until
from tests.support import require_module

from .support import MARKS, keep_busy, side_stream, torch

pytestmark = MARKS
nn = torch.nn


def encoder():
    layer = nn.TransformerEncoderLayer(16, 2, 32, dropout=0, batch_first=True)
    model = nn.TransformerEncoder(layer, 4, enable_nested_tensor=False).eval()
    return model, lambda model, place: model(torch.randn(2, 3, 16).to(place)), 0.45


def decoder():
    transformers = require_module("transformers")
    sizes = {"vocab_size": 64, "n_embd": 16, "n_layer": 2, "n_head": 2, "n_positions": 8}
    config = transformers.GPT2Config(bos_token_id=0, eos_token_id=0, **sizes)

    def call(model, place):
        first = model(torch.randint(64, (1, 3)).to(place))
        return model(first.logits[:, -1:].argmax(-1), past_key_values=first.past_key_values).logits

    return transformers.GPT2LMHeadModel(config).eval(), call, 0.4


def convolutions():
    """In training mode, so that it writes its running statistics."""
    layers = [(nn.Conv2d(8, 8, 3, padding=1), nn.BatchNorm2d(8), nn.ReLU()) for _ in range(4)]
    model = nn.Sequential(*sum(layers, ())).to(memory_format=torch.channels_last)
    return model, lambda model, place: model(torch.randn(2, 8, 3, 3).to(place)), 0.4


class Branches(nn.Module):
    """It reads its layers' weights itself, through views, and counts in a buffer."""

    def __init__(self):
        super().__init__()
        self.experts = nn.ModuleList(nn.Linear(16, 16 * (1 + at % 3)) for at in range(8))
        self.register_buffer("counts", torch.zeros(8))

    def forward(self, x, route):
        for at in route:
            self.counts[at] += 1
            view = self.experts[at].weight.T[:, :16].to(x.dtype)
            x = (self.experts[at - 1](x)[:, :16] @ view).tanh()
        return x + self.counts.sum()


def branches():
    def call(model, place):
        return model(torch.randn(2, 16).to(place), torch.randint(8, (5,)).tolist())

    return Branches(), call, 0.4


def lopsided():
    """Its largest weight takes most of the limit, so what is held may leave no gap for it."""
    widths = [16, *torch.randint(16, 48, (12,)).tolist(), 16, 1024]
    model = nn.Sequential(*[nn.Linear(*pair) for pair in itertools.pairwise(widths)])
    return model, lambda model, place: model(torch.randn(2, 16).to(place)), 0.7


MODELS = encoder, decoder, convolutions, branches, lopsided


def nbytes_of(model):
    return sum(max(one.nbytes, 512) for one in {*model.parameters(), *model.buffers()})


def compare(make, device, seed):
    torch.manual_seed(seed)
    choose, (model, call, least) = random.Random(seed), make()
    place = torch_device(ss.Scheduler(device).current_device)
    resident, limit = (
        copy.deepcopy(model).to(place),
        int(choose.uniform(least, 0.9) * nbytes_of(model)),
    )
    assert offload(model, device, memory_limit=limit) is model
    mode, found = choose.choice([torch.no_grad, torch.inference_mode]), {}
    for one in model, resident:
        torch.manual_seed(seed)
        with mode(), side_stream(place):
            keep_busy(place)
            found[one] = torch.stack([call(one, place) for _ in range(3)]).cpu()
    torch.testing.assert_close(found[model], found[resident], atol=1e-5, rtol=1e-5)
    torch.testing.assert_close(model.state_dict(), resident.cpu().state_dict())
    assert 0 < model.offload_scheduler.memory_statistics().reserved <= limit


@pytest.mark.parametrize("make", MODELS)
def test_it_gives_the_resident_models_values_and_state(device, make):
    for seed in range(3):
        compare(make, device, seed)


def chain(count=12):
    return nn.Sequential(*[nn.Linear(64, 64, bias=False) for _ in range(count)])


LAYER = 4 * 64 * 64


@pytest.mark.parametrize("room", [2, 6, 9])
def test_what_fits_stays_and_the_rest_is_fetched_ahead(device, place, room):
    model = offload(chain(), device, memory_limit=room * LAYER)
    trace, x = model.offload_scheduler.trace, torch.ones(64, device=place)
    for number in range(10):
        if number == 4:
            trace.start()
        model(x).sum().item()
    ss.block(model.offload_scheduler.join())
    names = [span.name for span in trace.spans]
    assert len(names) - names.count("fetch") == 6 * 12
    assert names.count("fetch") <= 6 * min(12, 12 - room + 4)


def test_it_runs_inside_with_torch_and_under_autocast(device, sched, place):
    resident = copy.deepcopy(model := chain()).to(place)
    forward = with_torch(offload(model, device, memory_limit=3 * LAYER))
    with torch.no_grad(), torch.autocast(place.type, torch.bfloat16):
        task = sched.run_on_stream(forward, sched.to_device(torch.ones(1, 64)))
        assert ss.block(task).equal(resident(torch.ones(1, 64, device=place)))


def test_a_model_that_fits_is_simply_moved(device, place):
    model = offload(chain(), device, memory_limit=12 * LAYER)
    assert {(type(one), one.device) for one in model.parameters()} == {(nn.Parameter, place)}


def test_gradients_and_what_cannot_fit_are_refused_by_name(device, place):
    model = offload(chain(), device, memory_limit=LAYER)
    x = torch.ones(64, device=place, requires_grad=True)
    with pytest.raises(RuntimeError, match=r"gradient of 11\.weight"):
        model(x).sum().backward()
    model.requires_grad_(False)(x).sum().backward()
    assert x.grad.any()
    with pytest.raises(ss.OutOfMemoryError, match=r"0\.weight, 1\.weight do not fit"):
        model[0].weight @ model[1].weight
    with pytest.raises(ss.OutOfMemoryError, match="the layer 0 takes 16,384 bytes"):
        offload(chain(), device, memory_limit=LAYER - 1)
    with pytest.raises(ValueError, match=r"0\.weight is a torch\.strided Weight"):
        offload(model, device, memory_limit=LAYER)
    with pytest.raises(TypeError, match="state_dict"):
        copy.deepcopy(model)


@pytest.mark.parametrize("kind", [KeyError, KeyboardInterrupt])
def test_an_exception_at_any_call_leaves_the_weights_whole_and_the_model_usable(
    device, place, kind
):
    weights = copy.deepcopy((model := chain(4)).state_dict())
    x = torch.ones(64, device=place)
    expected = copy.deepcopy(model).to(place)(x)
    offload(model, device, memory_limit=2 * LAYER).requires_grad_(False)

    def strike(frame, event, _):
        ours = "streamsched" in frame.f_code.co_filename and frame.f_code.co_name != "__del__"
        is_layer = frame.f_code.co_name == "forward"
        if event == "call" and (ours if kind is KeyboardInterrupt else is_layer) and not next(left):
            raise kind

    for count in range(0, 400, 9) if kind is KeyboardInterrupt else range(5):
        left = iter(range(count, -10_000, -1))
        sys.setprofile(strike)
        try:
            model(x)
        except kind:
            pass
        finally:
            sys.setprofile(None)
        assert model(x).equal(expected), count
    torch.testing.assert_close(model.state_dict(), weights, atol=0, rtol=0)


@pytest.mark.on("cpu")
def test_after_a_fault_it_raises_and_the_hosts_weights_are_whole(device):
    from streamsched.testing import Simulator

    sim, model = Simulator(), chain()
    host, copies = (
        list(model.state_dict().values()),
        copy.deepcopy(list(model.state_dict().values())),
    )
    offload(model, sim, memory_limit=3 * LAYER)(torch.ones(64))
    sim.fail()
    with pytest.raises(ss.DeviceLostError):
        model(torch.ones(64))
    torch.testing.assert_close(host, copies, atol=0, rtol=0)


def test_dropping_it_frees_the_device_and_the_threads_and_pinned_memory_is_bounded(device, place):
    before, pinned, pools = set(threading.enumerate()), set(), []
    for count in 4, 40:
        model = offload(chain(count), device, memory_limit=2 * LAYER)
        model(torch.ones(64, device=place))
        pinned.add(model.offload_scheduler.memory_statistics().pinned)
        pools += model.offload_scheduler._runtime.pools
    del model

    def is_gone():
        gc.collect()
        ours = [one for one in set(threading.enumerate()) - before if "streamsched" in one.name]
        return not ours and not any(pool.reserved for pool in pools)

    anyio.run(until, is_gone)
    assert len(pinned) == 1


if __name__ == "__main__":
    for number in range(int(sys.argv[1])):
        for each in MODELS:
            compare(each, "auto", number)
    print(f"{len(MODELS)} models match over {number + 1} seeds on {ss.Scheduler().current_device}")
