"""The example server, on uvicorn and a loopback socket."""

import contextlib
import gc
import json
import logging
import socket

import anyio
import numpy as np
import pytest

import streamsched as ss
from streamsched.testing import CostModel, Simulator
from tests.rig import until
from tests.support import require_module

from .support import load

pytestmark = pytest.mark.anyio
torch, uvicorn = require_module("torch"), require_module("uvicorn")
psutil = require_module("psutil")
server = load("server", "fastapi")

WEIGHTS = [parameter.detach().double().numpy() for parameter in server.Classifier().parameters()]


@pytest.fixture
def anyio_backend():
    return "asyncio"


class Service:
    """A client that is plain enough to hang up at any point."""

    def __init__(self, port, sched):
        self.port = port
        self.sched = sched

    @contextlib.asynccontextmanager
    async def sending(self, route, body=b"", cut=None):
        head = f"{route} HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\n"
        async with await anyio.connect_tcp("127.0.0.1", self.port) as connection:
            await connection.send(
                f"{head}Content-Length: {len(body)}\r\n\r\n".encode() + body[:cut]
            )
            yield connection

    async def ask(self, route, body=b""):
        with anyio.fail_after(60):
            async with self.sending(route, body) as connection:
                reply = b"".join([piece async for piece in connection])
        return int(reply.split()[1]), json.loads(reply.partition(b"\r\n\r\n")[2])

    async def check_prediction(self, rows):
        status, reply = await self.ask("POST /predict", rows.tobytes())
        assert status == 200, reply
        scores = reply["scores"]
        assert reply["labels"] == np.argmax(scores, axis=1).tolist()
        w1, b1, w2, b2 = WEIGHTS
        np.testing.assert_allclose(scores, np.maximum(rows @ w1.T + b1, 0) @ w2.T + b2, atol=1e-4)

    async def settle(self):
        """Wait until no request holds any device memory."""

        def settled():
            return self.sched.memory_statistics().allocated == self.sched.statistics().pending == 0

        await until(settled)


@pytest.fixture
def serve(caplog):
    @contextlib.asynccontextmanager
    async def serve(device, timeout=60):
        app = server.create_app(device, timeout)
        web = uvicorn.Server(uvicorn.Config(app, log_config=None, access_log=False, ws="none"))
        with socket.create_server(("127.0.0.1", 0)) as listener:
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(web.serve, [listener])
                await until(lambda: web.started)
                yield Service(listener.getsockname()[1], app.state.sched)
                web.should_exit = True
        assert [record for record in caplog.records if record.levelno >= logging.ERROR] == []

    return serve


def features(seed):
    rng = np.random.default_rng(seed)
    return rng.standard_normal((rng.integers(1, 20), server.FEATURES), "float32")


async def crowd(service, first, each):
    """Send requests from 50 clients. Of each ten, one stops half way and one awaits no answer."""

    async def client(seeds):
        for seed in seeds:
            if seed % 10 < 8:
                await service.check_prediction(features(seed))
                continue
            cut = 100 if seed % 10 == 8 else None
            async with service.sending("POST /predict", features(seed).tobytes(), cut):
                pass

    async with anyio.create_task_group() as clients:
        for start in range(first, first + 50 * each, each):
            clients.start_soon(client, range(start, start + each))
    await service.check_prediction(features(0))
    await service.settle()
    gc.collect()
    statistics = service.sched.memory_statistics()
    return statistics.reserved, statistics.pinned, psutil.Process().memory_info().rss


async def test_a_crowd_gets_right_answers_and_memory_returns_to_its_level(serve):
    async with serve("cpu") as service:
        *pools, resident = await crowd(service, 0, 10)
        *pools_after, resident_after = await crowd(service, 500, 40)
        assert service.sched.statistics().completed >= 3 * 2000
        assert pools_after == pools
        assert resident_after - resident < 16 << 20
        health = await service.ask("GET /health")
        assert health == (200, {"device": "cpu:0", "pending": 0})


async def test_after_a_fault_health_fails_and_no_request_hangs(serve):
    sim, statuses = Simulator(), []

    async def request(seed):
        statuses.append((await service.ask("POST /predict", features(seed).tobytes()))[0])

    async with serve(sim) as service:
        await service.check_prediction(features(0))
        with sim.hold():
            async with anyio.create_task_group() as clients:
                for seed in range(50):
                    clients.start_soon(request, seed)
                await until(lambda: service.sched.statistics().pending == 3 * 50)
                sim.fail()
        await request(0)
        assert statuses == [503] * 51
        assert (await service.ask("GET /health"))[0] == 503


async def test_health_fails_after_a_kernel_traps(serve):
    async with serve("cpu") as service:
        trap = await service.sched.compile("__global__ void trap() { __trap(); }", "trap")
        with pytest.raises(ss.DeviceLostError):
            await service.sched.launch(trap, grid=1, block=1)
        status, reply = await service.ask("GET /health")
        assert (status, "trap" in reply["detail"]) == (503, True)
        assert (await service.ask("POST /predict", features(0).tobytes()))[0] == 503


async def test_a_request_that_times_out_withdraws_its_work(serve):
    sim = Simulator()
    async with serve(sim, timeout=0.5) as service:
        with sim.hold():
            assert (await service.ask("POST /predict", features(0).tobytes()))[0] == 504
        await service.settle()
        assert service.sched.statistics().cancelled == 2


async def test_a_full_scheduler_is_given_no_more_work(serve):
    sim = Simulator()
    async with serve(sim, timeout=0.1) as service:
        with sim.hold():
            for _ in range(1024):
                service.sched.zeros(1, "int8")
            assert (await service.ask("POST /predict", features(0).tobytes()))[0] == 504
            assert service.sched.statistics().submitted == 1024


async def test_bad_bodies_are_refused_and_the_server_goes_on(serve):
    async with serve("cpu") as service:
        for body, status in [
            (b"", 422),
            (bytes(255), 422),
            (np.full(server.FEATURES, np.nan, "float32").tobytes(), 422),
            (bytes(server.MAX_BYTES + 1), 413),
        ]:
            assert (await service.ask("POST /predict", body))[0] == status
        await service.check_prediction(np.ones((4096, server.FEATURES), "float32"))


async def test_a_prediction_passes_a_job_that_was_there_first(serve):
    sim = Simulator(cost=CostModel(upload_bandwidth=1e6))
    rows = np.random.default_rng(0).standard_normal((4096, server.FEATURES), "float32")
    async with serve(sim) as service, anyio.create_task_group() as clients:
        service.sched.trace.start()
        with sim.hold():
            assert await service.ask("POST /jobs", rows.tobytes()) == (200, {"job": 1})
            assert await service.ask("GET /jobs/1") == (200, {"labels": None})
            before = service.sched.statistics().submitted
            clients.start_soon(service.check_prediction, features(0))
            await until(lambda: service.sched.statistics().submitted == before + 3)
        await service.settle()
        uploads = [span.priority for span in service.sched.trace.spans if span.name == "to_device"]
        assert (len(uploads), uploads.index("high") <= 2) == (65, True)
        expected = (await service.ask("POST /predict", rows.tobytes()))[1]["labels"]
        assert await service.ask("GET /jobs/1") == (200, {"labels": expected})
        assert (await service.ask("GET /jobs/1"))[0] == 404
