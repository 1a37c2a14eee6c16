"""Requests with random shapes, priorities, timeouts and failures, from tasks and threads.

python -m tests.properties.batching 100000
"""

import collections
import gc
import random
import sys

import anyio
import numpy as np
import psutil

import streamsched as ss

BAD = -1


def vet(x):
    if (x == BAD).any():
        raise KeyError(BAD)
    return {"twice": 2 * x, "first": x[:, 0]}


async def run(sched, seed, count, clients=40):
    """Return how many ended in each way. Any other end, or a wrong row, raises."""
    predict = sched.batched(
        lambda batch: sched.run_on_host(vet, sched.to_host(batch["x"])), max_size=16, isolate=True
    )
    ends = collections.Counter()

    async def request(choose, wait):
        fate = choose.choices(["good", "bad", "ragged", "hasty", "withdrawn"], [90, 2, 2, 3, 3])[0]
        x = np.full(choose.randint(1, 4), BAD if fate == "bad" else choose.randrange(1 << 30))
        with sched.priority(choose.choice(["low", "normal", "high"])):
            task = predict({"x": [[1], []] if fate == "ragged" else x})
        if fate == "withdrawn":
            task.cancel()
        try:
            found = await wait(task, choose.random() / 1000 if fate == "hasty" else 120)
        except Exception as error:
            own = {"bad": KeyError, "ragged": ValueError, "hasty": TimeoutError}
            assert type(error) is own.get(fate, fate == "withdrawn" and ss.TaskCancelledError), (
                error
            )
            ends[fate] += 1
        else:
            assert (found["twice"].tolist(), found["first"]) == ((2 * x).tolist(), x[0])
            assert fate in ("good", "hasty", "withdrawn")
            ends["good"] += 1

    async def on_loop(task, seconds):
        with anyio.fail_after(seconds):
            return await task

    async def on_thread(task, seconds):
        return await anyio.to_thread.run_sync(ss.block, task, seconds)

    async def client(number):
        choose = random.Random(f"{seed} {number}")
        for _ in range(count // clients):
            await request(choose, on_thread if number % 10 == 0 else on_loop)

    async with anyio.create_task_group() as group:
        for number in range(clients):
            group.start_soon(client, number)
    await sched.join()
    return ends


async def main(count):
    async with ss.Scheduler() as sched:
        for seed in range(10):
            ends = await run(sched, seed, count // 10)
            gc.collect()
            memory = psutil.Process().memory_info().rss >> 20, sched.memory_statistics().allocated
            print(dict(sorted(ends.items())), "{} MiB resident, {} bytes allocated".format(*memory))


if __name__ == "__main__":
    anyio.run(main, int(sys.argv[1]))
