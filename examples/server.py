"""Serve a sentence-embedding model in batches, with timeouts, backpressure and a health route.

POST /embed takes text in UTF-8, and returns its embedding:

    curl --data 'The cat sat on the mat.' http://127.0.0.1:8000/embed

POST /jobs takes one text on each line, and embeds them in the background, at low priority.
GET /jobs/<number> returns their embeddings once they are all there. Single texts pass those jobs.

It needs fastapi, uvicorn, torch and transformers, which downloads the model.
"""

import argparse
import itertools
from typing import Any

import anyio
import torch
import uvicorn
from fastapi import FastAPI, HTTPException, Request
from starlette.requests import ClientDisconnect
from transformers import AutoModel, AutoTokenizer

import streamsched as ss
from streamsched.interop import torch_device, with_torch

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
MAX_BYTES = 1 << 16
MAX_JOBS, MAX_LINES = 64, 256


class Embedder(torch.nn.Module):
    """It knows nothing of the scheduler. Put your own here."""

    def __init__(self, name: str) -> None:
        super().__init__()
        self.encoder = AutoModel.from_pretrained(name)

    @torch.inference_mode()
    def forward(self, tokens: dict[str, torch.Tensor]) -> torch.Tensor:
        states = self.encoder(**tokens).last_hidden_state
        return torch.nn.functional.normalize((states * tokens["attention_mask"][..., None]).sum(1))


def create_app(name: str = MODEL, device: Any = "auto", timeout: float = 5.0) -> FastAPI:
    sched = ss.Scheduler(device)
    tokenizer = AutoTokenizer.from_pretrained(name)
    forward = with_torch(Embedder(name).eval().to(torch_device(sched.current_device)))
    embed = sched.batched(
        lambda tokens: sched.run_on_stream(forward, ss.read(tokens)),
        collate=lambda texts: tokenizer(texts, padding=True, truncation=True, return_tensors="np"),
        key=lambda text: len(text) > 256,  # Or short texts would be padded to a long one's length.
        isolate=True,
    )
    app = FastAPI(on_shutdown=[sched.aclose])
    app.state.sched = sched
    jobs: dict[int, ss.Task[Any]] = {}
    numbers = itertools.count(1)

    @app.post("/embed")
    async def embed_text(request: Request) -> dict[str, list[float]]:
        try:
            with anyio.fail_after(timeout):  # A text that times out while it waits is left out.
                text = await read_text(request)
                with sched.priority("high"):
                    await sched.wait_for_capacity()
                    return {"embedding": (await embed(text)).tolist()}
        except TimeoutError:
            raise HTTPException(504, f"no result within {timeout} s") from None
        except (ss.DeviceLostError, ss.OutOfMemoryError) as error:
            raise HTTPException(503, str(error)) from None

    @app.post("/jobs")
    async def start_job(request: Request) -> dict[str, int]:
        lines = (await read_text(request)).splitlines()
        if len(lines) > MAX_LINES:
            raise HTTPException(413, f"send at most {MAX_LINES} lines")
        # Jobs stay under the mark at which `wait_for_capacity` would hold single texts back.
        if len(jobs) >= MAX_JOBS or sched.statistics().pending > 512:
            raise HTTPException(429, "too many jobs; collect one, or try again later")
        with sched.priority("low"):
            jobs[number := next(numbers)] = sched.run_on_host(as_lists, list(map(embed, lines)))
        return {"job": number}

    @app.get("/jobs/{number}")
    async def collect_job(number: int) -> dict[str, list[list[float]] | None]:
        if number not in jobs:
            raise HTTPException(404, f"there is no job {number}")
        return {"embeddings": jobs.pop(number).result() if jobs[number].done() else None}

    @app.get("/health")
    async def health() -> dict[str, str | int]:
        if sched.fault is not None:  # Only a new process gets a GPU back.
            raise HTTPException(503, str(sched.fault))
        return {"device": str(sched.current_device), "pending": sched.statistics().pending}

    return app


def as_lists(embeddings: list[Any]) -> list[list[float]]:
    return [one.tolist() for one in embeddings]


async def read_text(request: Request) -> str:
    body = bytearray()
    try:
        async for piece in request.stream():  # Content-Length may be missing.
            body += piece
            if len(body) > MAX_BYTES:
                raise HTTPException(413, f"send at most {MAX_BYTES} bytes")
        text = body.decode("utf-8-sig")
    except ClientDisconnect:
        raise HTTPException(400, "the body was cut short") from None
    except UnicodeDecodeError as error:
        raise HTTPException(422, f"send text in UTF-8: {error}") from None
    if not text.strip():
        raise HTTPException(422, "send some text")
    return text


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument(
        "--model", default=MODEL, help="a name on the Hugging Face hub, or a folder"
    )
    parser.add_argument("--port", type=int, default=8000)
    options = parser.parse_args()
    # Requests that wait for capacity hold their bodies, so their number is bounded too.
    uvicorn.run(
        create_app(options.model), host="127.0.0.1", port=options.port, limit_concurrency=512
    )
