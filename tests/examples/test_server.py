"""The example server, on uvicorn and a loopback socket."""

import contextlib
import functools
import gc
import json
import logging
import socket

import anyio
import numpy as np
import pytest

import streamsched as ss
from streamsched.testing import Simulator
from tests.rig import until
from tests.support import require, require_module

from .support import load

pytestmark = pytest.mark.anyio
torch, uvicorn = require_module("torch"), require_module("uvicorn")
psutil = require_module("psutil")
transformers = require_module("transformers")
server = load("server", "fastapi")

WORDS = ["the", "cat", "sat", "on", "a", "mat", "while", "rain", "fell", "outside"]


@pytest.fixture(scope="module")
def small_model(tmp_path_factory):
    """One of the real model's kind, which needs no download."""
    folder, tokens = tmp_path_factory.mktemp("model"), ["[PAD]", "[UNK]", "[CLS]", "[SEP]", *WORDS]
    (folder / "vocab.txt").write_text("\n".join(tokens))
    torch.manual_seed(0)
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_attention_heads": 1}
    config = transformers.BertConfig(vocab_size=len(tokens) + 1, num_hidden_layers=1, **sizes)
    transformers.BertModel(config).save_pretrained(folder)
    (folder / "tokenizer_config.json").write_text('{"model_max_length": 512}')
    return str(folder)


@functools.cache
def alone(name):
    """Return a function that embeds one text, with no batch and no scheduler."""
    model, tokenizer = (
        server.Embedder(name).eval(),
        transformers.AutoTokenizer.from_pretrained(name),
    )
    return functools.cache(
        lambda text: model(tokenizer(text, truncation=True, return_tensors="pt"))[0]
    )


@pytest.fixture
def anyio_backend():
    return "asyncio"


class Service:
    """A client that is plain enough to hang up at any point."""

    def __init__(self, port, sched, name):
        self.alone = alone(name)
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

    async def check(self, text):
        status, reply = await self.ask("POST /embed", text.encode())
        assert status == 200, reply
        np.testing.assert_allclose(reply["embedding"], self.alone(text), atol=1e-4)

    async def settle(self):
        """Wait until no request holds any device memory."""

        def settled():
            return self.sched.memory_statistics().allocated == self.sched.statistics().pending == 0

        await until(settled)


@pytest.fixture
def serve(caplog, small_model):
    @contextlib.asynccontextmanager
    async def serve(device, timeout=60, name=small_model):
        app = server.create_app(name, device, timeout)
        web = uvicorn.Server(uvicorn.Config(app, log_config=None, access_log=False, ws="none"))
        with socket.create_server(("127.0.0.1", 0)) as listener:
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(web.serve, [listener])
                await until(lambda: web.started)
                yield Service(listener.getsockname()[1], app.state.sched, name)
                web.should_exit = True
        assert [record for record in caplog.records if record.levelno >= logging.ERROR] == []

    return serve


def sentence(seed):
    rng = np.random.default_rng(seed % 100)
    return " ".join(rng.choice(WORDS, rng.integers(2, 80)))


async def crowd(service, first, each):
    """Send requests from 50 clients. Of each ten, one stops half way and one awaits no answer."""

    async def client(seeds):
        for seed in seeds:
            if seed % 10 < 8:
                await service.check(sentence(seed))
                continue
            cut = 2 if seed % 10 == 8 else None
            async with service.sending("POST /embed", sentence(seed).encode(), cut):
                pass

    async with anyio.create_task_group() as clients:
        for start in range(first, first + 50 * each, each):
            clients.start_soon(client, range(start, start + each))
    await service.check(sentence(0))
    await service.settle()
    gc.collect()
    statistics = service.sched.memory_statistics()
    return statistics.reserved, statistics.pinned, psutil.Process().memory_info().rss


async def test_a_crowd_gets_right_answers_and_memory_returns_to_its_level(serve):
    async with serve("cpu") as service:
        *pools, resident = await crowd(service, 0, 10)
        *pools_after, resident_after = await crowd(service, 500, 40)
        assert 2000 < service.sched.statistics().completed < 4 * 2000  # So many shared a batch.
        assert pools_after == pools
        assert resident_after - resident < 16 << 20
        health = await service.ask("GET /health")
        assert health == (200, {"device": "cpu:0", "pending": 0})


async def test_the_real_model_gives_each_of_a_crowd_what_it_gives_that_text_alone(serve):
    try:
        embed = alone(server.MODEL)
    except OSError as error:
        require(False, f"{server.MODEL} could not be downloaded: {error}")
    async with serve("cpu", name=server.MODEL) as service:
        await crowd(service, 0, 1)
    cat, kitten, tax = map(embed, ["A cat sleeps.", "The kitten is napping.", "File your taxes."])
    assert cat @ kitten > 0.4 > cat @ tax


async def test_after_a_fault_health_fails_and_no_request_hangs(serve):
    sim, statuses = Simulator(), []

    async def request(seed):
        statuses.append((await service.ask("POST /embed", sentence(seed).encode()))[0])

    async with serve(sim) as service:
        await service.check(sentence(0))
        with sim.hold():
            async with anyio.create_task_group() as clients:
                for seed in range(50):
                    clients.start_soon(request, seed)
                await until(lambda: service.sched.statistics().pending >= 50 + 4)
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
        assert (await service.ask("POST /embed", b"the cat"))[0] == 503


async def test_a_request_that_times_out_while_it_waits_is_left_out(serve):
    sim = Simulator()
    async with serve(sim, timeout=0.3) as service:
        with sim.hold():
            for _ in range(3):  # The last finds two batches in flight.
                assert (await service.ask("POST /embed", b"the cat"))[0] == 504
        await service.settle()
        assert service.sched.statistics().cancelled == 1


async def test_a_full_scheduler_is_given_no_more_work(serve):
    sim = Simulator()
    async with serve(sim, timeout=0.1) as service:
        with sim.hold():
            for _ in range(1024):
                service.sched.zeros(1, "int8")
            assert (await service.ask("POST /embed", b"the cat"))[0] == 504
            assert service.sched.statistics().submitted == 1024


async def test_bad_bodies_are_refused_and_the_server_goes_on(serve):
    async with serve("cpu") as service:
        for body, status in [
            (b"", 422),
            (b"\xff", 422),
            (bytes(server.MAX_BYTES + 1), 413),
        ]:
            assert (await service.ask("POST /embed", body))[0] == status
        assert (await service.ask("POST /jobs", b"a\n" * (server.MAX_LINES + 1)))[0] == 413
        await service.check("the cat " * 2000)


async def test_a_text_passes_a_job_that_was_there_first(serve):
    sim, lines = Simulator(), list(map(sentence, range(server.MAX_LINES)))
    body = "\r\n".join(lines).encode("utf-8-sig")
    async with serve(sim) as service, anyio.create_task_group() as clients:
        service.sched.trace.start()
        with sim.hold():
            assert await service.ask("POST /jobs", body) == (200, {"job": 1})
            assert await service.ask("GET /jobs/1") == (200, {"embeddings": None})
            clients.start_soon(service.check, "the cat")
            await until(
                lambda: [task.name for task in service.sched.pending()].count("request") == 257
            )
        await service.settle()
        batches = [span.priority for span in service.sched.trace.spans if "batch of" in span.name]
        assert len(batches) >= 9 and batches.index("high") <= 3
        found = (await service.ask("GET /jobs/1"))[1]["embeddings"]
        np.testing.assert_allclose(found, torch.stack(list(map(service.alone, lines))), atol=1e-4)
        assert (await service.ask("GET /jobs/1"))[0] == 404
