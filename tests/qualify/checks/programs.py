"""The programs that PyTorch's users start from, with its GPU build."""

import numpy as np
import pytest

from tests import standin
from tests.examples import test_offload, test_server
from tests.examples.support import load
from tests.examples.test_server import anyio_backend, serve, small_model  # noqa: F401  (fixtures)
from tests.qualify import ROOT
from tests.test_docs import program

from .beside import edges
from .beside.torch import Torch
from .support import python

pytestmark = edges.MARKS


@pytest.fixture(autouse=True)
def torch(backend):
    return Torch(backend).torch


def test_the_readmes_code_runs(backend, tmp_path):
    checked = program(ROOT / "README.md", tmp_path)
    scores, sums, *_, end = python("-c", checked, device=backend).splitlines()
    assert scores == "{'scores': array([0.25, 0.25, 0.25, 0.25], dtype=float32)}"
    assert (sums.startswith("[0.000000e+00 2.000000e+00"), end) == (True, "the end")


def test_training_reaches_the_cpus_losses(torch, record_property):
    train, gpu = load("train", "skimage").train, torch.device("cuda", torch.cuda.current_device())
    with torch.backends.cudnn.flags(torch.backends.cudnn.enabled, allow_tf32=False):
        found, expected = np.array(train(gpu)), np.array(train(torch.device("cpu"), prefetch=False))
    record_property("steps", len(found))
    record_property("first loss", float(found[0]))
    record_property("last loss", float(found[-1]))
    record_property("furthest from the CPU's", float(abs(found - expected).max()))
    np.testing.assert_allclose(found, expected, atol=1e-3)
    assert found[-5:].sum() < 0.7 * found[:5].sum()


def test_an_offloaded_model_generates_and_uploads_behind_compute(
    backend, tmp_path, capsys, record_property
):
    test_offload.save_model(tmp_path, *((32, 3) if standin.rehearsed() else (1536, 8)))
    peak, nbytes, events = test_offload.check(tmp_path, backend.split(",")[0], capsys)
    fetches, products = (
        [
            (one["ts"], one["ts"] + one["dur"])
            for one in events
            if one["name"] == name and "dur" in one
        ]
        for name in ("fetch", "mm")
    )
    behind = [any(a < stop and start < b for a, b in fetches) for start, stop in products]
    record_property("weights", nbytes)
    record_property("peak", peak)
    record_property("products beside an upload", f"{sum(behind)} of {len(behind)}")
    assert any(behind) or standin.rehearsed()


async def test_the_server_gives_a_crowd_right_answers(backend, serve):  # noqa: F811
    device = backend.split(",")[0]
    async with serve(device) as service:
        await test_server.crowd(service, 0, 4)
        assert await service.ask("GET /health") == (200, {"device": device, "pending": 0})
