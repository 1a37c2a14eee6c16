"""Serve a PyTorch model, with timeouts, backpressure, a size limit and a health route.

POST /predict takes rows of 64 little-endian float32 features, and returns their scores and labels:

    head -c 256 /dev/zero | curl --data-binary @- http://127.0.0.1:8000/predict

POST /jobs takes the same, and scores the rows a few at a time in the background, at low priority.
GET /jobs/<number> returns their labels once they are all there. Predictions pass those jobs.
"""

import argparse
import itertools
from typing import Any

import anyio
import numpy as np
import torch
import uvicorn
from fastapi import FastAPI, HTTPException, Request
from numpy.typing import NDArray
from starlette.requests import ClientDisconnect

import streamsched as ss
from streamsched.interop import torch_device, with_torch

FEATURES, CLASSES = 64, 10
MAX_BYTES = 1 << 20
MAX_JOBS, JOB_ROWS = 64, 64


class Classifier(torch.nn.Module):
    """It knows nothing of the scheduler. Put your own here."""

    def __init__(self) -> None:
        super().__init__()
        torch.manual_seed(0)
        self.hidden, self.head = torch.nn.Linear(FEATURES, 256), torch.nn.Linear(256, CLASSES)

    def forward(self, batch: dict[str, torch.Tensor]) -> dict[str, torch.Tensor]:
        scores = self.head(self.hidden(batch["rows"]).relu())
        return {"scores": scores, "labels": scores.argmax(dim=1)}


def create_app(device: Any = "auto", timeout: float = 5.0) -> FastAPI:
    sched = ss.Scheduler(device)
    model = Classifier().eval().to(torch_device(sched.current_device))
    forward = with_torch(torch.inference_mode()(model))
    app = FastAPI(on_shutdown=[sched.aclose])
    app.state.sched = sched
    jobs: dict[int, ss.Task[Any]] = {}
    numbers = itertools.count(1)

    def score(rows: NDArray[np.float32]) -> ss.Task[Any]:
        return sched.to_host(sched.run_on_stream(forward, ss.read(sched.to_device({"rows": rows}))))

    @app.post("/predict")
    async def predict(request: Request) -> dict[str, list[Any]]:
        try:
            # On a timeout, the group withdraws whatever has not reached the device.
            with anyio.fail_after(timeout), sched.group():
                rows = await read_rows(request)
                await sched.wait_for_capacity()
                with sched.priority("high"):
                    outputs = await score(rows)
        except TimeoutError:
            raise HTTPException(504, f"no result within {timeout} s") from None
        except (ss.DeviceLostError, ss.OutOfMemoryError) as error:
            raise HTTPException(503, str(error)) from None
        if not np.isfinite(outputs["scores"]).all():
            raise HTTPException(422, "the scores are not finite; check the features")
        return {name: array.tolist() for name, array in outputs.items()}

    @app.post("/jobs")
    async def start_job(request: Request) -> dict[str, int]:
        rows = await read_rows(request)
        # Jobs stay under the mark at which `wait_for_capacity` would hold predictions back.
        if len(jobs) >= MAX_JOBS or sched.statistics().pending > 512:
            raise HTTPException(429, "too many jobs; collect one, or try again later")
        with sched.priority("low"):
            parts = [score(rows[at : at + JOB_ROWS]) for at in range(0, len(rows), JOB_ROWS)]
            jobs[number := next(numbers)] = sched.run_on_host(gather_labels, parts)
        return {"job": number}

    @app.get("/jobs/{number}")
    async def collect_job(number: int) -> dict[str, list[int] | None]:
        if number not in jobs:
            raise HTTPException(404, f"there is no job {number}")
        return {"labels": jobs.pop(number).result() if jobs[number].done() else None}

    @app.get("/health")
    async def health() -> dict[str, str | int]:
        if sched.fault is not None:  # Only a new process gets a GPU back.
            raise HTTPException(503, str(sched.fault))
        return {"device": str(sched.current_device), "pending": sched.statistics().pending}

    return app


def gather_labels(parts: list[dict[str, NDArray[Any]]]) -> list[int]:
    return [int(label) for part in parts for label in part["labels"]]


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
