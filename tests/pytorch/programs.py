"""Random programs of stateful functions, against the same on one stream and one thread.

python -m tests.pytorch.programs 1000
python -m tests.standin cuda --mode=unkind -m tests.pytorch.programs 1000
"""

import contextlib
import random
import sys

import streamsched as ss
from streamsched.interop import torch_device, with_torch

from .support import side_stream, torch


class Model:
    """Each method has state of another kind. Integers keep the results exact."""

    def __init__(self, size, place):
        self.weight = torch.ones(size, dtype=torch.int64, device=place)
        self.buffer, self.cache, self.count = self.weight * 0, self.weight * 2, 0

    def counted(self, x):
        self.count += 1
        return x * self.weight + self.count

    def refilled(self, x):
        return torch.add(x, self.weight, out=self.buffer)

    def cached(self, x):
        self.cache = (self.cache * 3 + x) % 1009
        return self.cache + 0

    def trained(self, x):
        self.weight.add_(x % 3).remainder_(11)
        return x + 1

    def echoed(self, x):
        return x


def scale(x):
    x.mul_(3).remainder_(1013)


class Plain:
    """The calls that a program makes, with no scheduler."""

    def __init__(self):
        self.place = torch.device("cpu")

    def upload(self, host):
        return host.clone()

    def copy(self, dst, src):
        dst.copy_(src)

    def call(self, method, x, level):
        return method(x)

    def scale(self, x, independent):
        scale(x)

    def download(self, x):
        return x.clone()

    def wait(self, x):
        return x

    def join(self):
        pass


class Scheduled:
    def __init__(self, sched):
        self.sched, self.place = sched, torch_device(sched.current_device)
        self.upload, self.copy = sched.to_device, sched.copy

    def call(self, method, x, level):
        with self.sched.priority(level):
            return self.sched.run_on_stream(with_torch(method), ss.read(x))

    def scale(self, x, independent):
        self.sched.run_on_stream(with_torch(scale, independent=independent), x)

    def download(self, x):
        return self.sched.to_host(x)

    def wait(self, x):
        return ss.block(x) if isinstance(x, ss.Task) else x

    def join(self):
        ss.block(self.sched.join())


def run(on, seed, size):
    """Return all that the program has seen."""
    choose, model, seen = random.Random(seed), Model(size, on.place), []
    arrays = [on.upload(torch.full((size,), at)) for at in range(3)]
    results = []

    def busy():
        if choose.random() < 0.5 and on.place.type == "cuda":
            torch.cuda._sleep(300_000)

    with contextlib.ExitStack() as streams:
        for step in range(30):
            x, other = choose.sample(arrays, 2)
            action = choose.choices(range(9), [8, 2, 2, 2, 2, 2, 1, 2, 1])[0]
            if action == 0:
                name = choose.choice(["counted", "refilled", "cached", "trained", "echoed"])
                given = choose.choice([x, x, *results[-2:]])
                if choose.random() < 0.15:
                    busy()
                    given = torch.full((size,), step, device=on.place)
                level = choose.choice(["low", "normal", "normal", "high"])
                task = on.call(getattr(model, name), given, level)
                if choose.random() < 0.6:
                    seen.append(on.download(task))
                if name not in ("refilled", "echoed"):  # Others would go on changing these.
                    results.append(task)
                del task, given
            elif action == 1:
                arrays[choose.randrange(3)] = on.upload(torch.full((size,), step))
            elif action == 2:
                on.copy(x, other)
            elif action == 3:
                on.scale(x, choose.random() < 0.5)
            elif action == 4:
                seen.append(on.download(choose.choice([x, model.weight, *results[-2:]])))
            elif action == 5 and results:  # Used on a busy stream, and dropped.
                y = on.wait(results.pop(choose.randrange(len(results))))
                busy()
                seen.append(y[:1] + 0)
                del y
            elif action == 6:
                on.join()
                seen.append(on.download(model.weight))
                busy()
                model.weight.add_(1)
            elif action == 7 and results:
                del results[0]
            elif action == 8:
                on.join()
                streams.enter_context(side_stream(on.place))
        seen += [on.download(x) for x in arrays]
        found = [sorted(set(on.wait(one).tolist())) for one in seen]
        on.join()
        if on.place.type == "cuda":
            torch.cuda.synchronize()
    return found


def check(sched, seed):
    size = 5000 if seed % 4 == 0 else 2  # The larger needs a snapshot.
    assert run(Scheduled(sched), seed, size) == run(Plain(), seed, size), f"seed {seed}"


if __name__ == "__main__":
    with ss.Scheduler() as scheduler:
        for number in range(count := int(sys.argv[1])):
            check(scheduler, number)
    print(f"{count} programs match on {scheduler.current_device}")
