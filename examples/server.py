"""Serve a PyTorch model, with timeouts, backpressure, a size limit and a health route.

POST /predict takes rows of 64 little-endian float32 features, and returns 10 scores for each:

    head -c 256 /dev/zero | curl --data-binary @- http://127.0.0.1:8000/predict
"""

import argparse
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

import anyio
import numpy as np
import torch
import uvicorn
from fastapi import FastAPI, HTTPException, Request
from numpy.typing import NDArray
from starlette.requests import ClientDisconnect

import streamsched as ss
from streamsched.interop import with_torch

FEATURES, CLASSES = 64, 10
MAX_BYTES = 1 << 20


def load_model() -> torch.nn.Module:
    """Return a small network with seeded weights. Load your own here."""
    torch.manual_seed(0)
    nn = torch.nn
    return nn.Sequential(nn.Linear(FEATURES, 256), nn.ReLU(), nn.Linear(256, CLASSES)).eval()


def create_app(device: Any = "auto", timeout: float = 5.0) -> FastAPI:
    model = load_model()

    @asynccontextmanager
    async def lifespan(app: FastAPI) -> AsyncIterator[None]:
        async with ss.Scheduler(device) as sched:
            if sched.current_device.backend in ("cuda", "hip"):
                model.to(f"cuda:{sched.current_device.index}")
            app.state.sched = sched
            yield

    app = FastAPI(lifespan=lifespan)

    @with_torch
    def forward(scores: torch.Tensor, rows: torch.Tensor) -> None:
        with torch.inference_mode():  # The mode is per thread, and this runs on a worker.
            scores.copy_(model(rows))

    @app.post("/predict")
    async def predict(request: Request) -> list[list[float]]:
        sched: ss.Scheduler = app.state.sched
        try:
            # On a timeout, the group withdraws whatever has not reached the device.
            with anyio.fail_after(timeout), sched.group():
                host = await read_rows(request)
                await sched.wait_for_capacity()
                rows, scores = sched.to_device(host), sched.empty((len(host), CLASSES), "float32")
                sched.run_on_stream(forward, ss.overwrite(scores), ss.read(rows))
                result = await sched.to_host(scores)
        except TimeoutError:
            raise HTTPException(504, f"no result within {timeout} s") from None
        except (ss.DeviceLostError, ss.OutOfMemoryError) as error:
            raise HTTPException(503, str(error)) from None
        if not np.isfinite(result).all():
            raise HTTPException(422, "the scores are not finite; check the features")
        return [row.tolist() for row in result]

    @app.get("/health")
    async def health() -> dict[str, str | int]:
        sched: ss.Scheduler = app.state.sched
        if sched.fault is not None:  # Only a new process gets a GPU back.
            raise HTTPException(503, str(sched.fault))
        return {
            "device": str(sched.current_device),
            "pending": sched.statistics().pending,
            "allocated": sched.memory_statistics().allocated,
        }

    return app


async def read_rows(request: Request) -> NDArray[np.float32]:
    body = bytearray()
    try:
        async for piece in request.stream():  # Content-Length may be missing.
            body += piece
            if len(body) > MAX_BYTES:
                raise HTTPException(413, f"send at most {MAX_BYTES} bytes")
    except ClientDisconnect:
        raise HTTPException(400, "the body was cut short") from None
    if not body or len(body) % (4 * FEATURES):
        raise HTTPException(422, f"send rows of {FEATURES} float32 values, not {len(body)} bytes")
    return np.frombuffer(body, "<f4").reshape(-1, FEATURES)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--port", type=int, default=8000)
    # Requests that wait for capacity hold their bodies, so their number is bounded too.
    uvicorn.run(
        create_app(), host="127.0.0.1", port=parser.parse_args().port, limit_concurrency=512
    )
