"""One source of random calls, with its own serial model.

Several actors share one host array and its mirrors. Each changes only its own columns, though its
tasks often name whole rows, so their calls conflict in every way and yet each knows what it must
see, whatever the order among them.
"""

import contextlib
import itertools
import threading
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

import streamsched as ss

#: The columns of each actor, and the most actors.
WIDTH, ACTORS = 4, 4
SHAPE = ROWS, COLUMNS = 12, WIDTH * ACTORS
#: Every array and slice takes one block of this size, so that whether they fit is a count.
BLOCK = 256
#: Only a hang takes so many seconds.
PATIENCE = 30

SOURCE = """
__global__ void mix(int* dst, int to, const int* src, int from) {
    dst[to + threadIdx.x] = 3u * dst[to + threadIdx.x] + src[from + threadIdx.x] + 1u;
}"""


class Interrupt(KeyboardInterrupt):
    pass


class Operand(NamedTuple):
    real: Any
    #: Its row of the model, and where that starts among the elements of `real`.
    row: int
    offset: int = 0
    #: All the rows that it names.
    spans: range = range(0)

    def own(self, values):
        return values.reshape(-1)[self.offset :][:WIDTH]


@dataclass
class Call:
    name: str
    #: Changes the model, and returns what `read` should find in the task's result. Neither holds
    #: an array or a mirror, which would then never be dropped.
    apply: Callable
    read: Callable | None = None
    task: Any = None
    #: It may have taken effect whole, or not at all.
    in_doubt: bool = False


def _mix(model, to, of):
    model[to] = 3 * model[to] + model[of] + 1


def _set(model, row, value):
    model[row] = value


class Actor:
    """It belongs to one thread at a time."""

    WRITES = (("launch", 8), ("fill", 3), ("copy", 4), ("function", 3))
    SUBMITS = (*WRITES, ("download", 4), ("allocate", 6), ("remirror", 0.5))
    RULES = (*SUBMITS, ("hold", 1), ("wait", 1), ("flush", 0.5), ("replay", 0.4), ("refuse", 0.3))

    def __init__(self, stage, number, rng, slots):
        self.stage, self.rng, self.slots = stage, rng, slots
        self.columns = slice(number * WIDTH, (number + 1) * WIDTH)
        self.first = np.zeros((ROWS + slots, WIDTH), "i4")
        self.first[:ROWS] = stage.host[:, self.columns]
        self.arrays, self.calls, self.gates = {}, [], []
        #: A context manager around each call of the library.
        self.disturbance = contextlib.nullcontext()
        #: Whether an error is a refusal that this actor must put up with.
        self.tolerates = lambda error: False
        self.interrupted = False

    def step(self, rules):
        names, weights = zip(*rules, strict=True)
        getattr(self, self.rng.choices(names, weights)[0])()

    def run(self, steps, rules=RULES):
        try:
            for _ in range(steps):
                self.step(rules)
        finally:
            self.open_gates()

    def open_gates(self):
        while self.gates:
            self.gates.pop()[0].set()

    # The calls

    def launch(self):
        dst, src = self._operands(wide=True)
        self._submit("launch", self._launcher(dst, src), partial(_mix, to=dst.row, of=src.row))

    def fill(self):
        dst, value = self._operand(host=True), self.rng.randrange(1 << 30)
        fill = partial(self.stage.sched.fill, dst.real, value, after=self._after())
        self._submit("fill", fill, partial(_set, row=dst.row, value=value))

    def copy(self):
        dst, src = self._operands(host=True)
        to, of = dst.row, src.row

        def apply(model):
            model[to] = model[of]

        self._submit("copy", partial(self.stage.sched.copy, dst.real, src.real), apply)

    def function(self):
        part = self._part(self.stage.host, wide=True)

        def invert(rows):
            part.own(rows)[:] ^= -1

        def apply(model):
            model[part.row] ^= -1

        self._submit("function", partial(self.stage.sched.run_on_host, invert, part.real), apply)

    def download(self, src=None):
        src = src or self._operand(wide=True)
        nested, bare = self.rng.random() < 0.2, src._replace(real=None)
        self._submit(
            "download",
            partial(self.stage.sched.to_host, {"x": src.real} if nested else src.real),
            lambda model: model[bare.row],
            lambda result: bare.own(result["x"] if nested else result),
        )

    def allocate(self, slot=None):
        """Drop an array, whose tasks may be unfinished, and make another."""
        if not self.slots:
            return
        sched, rng = self.stage.sched, self.rng
        row = ROWS + (rng.randrange(self.slots) if slot is None else slot)
        value = rng.randrange(1 << 30)
        self.arrays.pop(row, None)
        after = self._after()

        def filled():
            array = sched.empty(WIDTH, "i4")
            sched.fill(array, value, after=after)
            return array

        upload = partial(sched.to_device, np.full(WIDTH, value, "i4"))
        if (array := self._attempt(rng.choice((filled, filled, upload)))) is not None:
            self.arrays[row] = array
            self.calls.append(Call("allocate", partial(_set, row=row, value=value)))

    def remirror(self):
        """Drop a mirror, which may hold the only copy of some results."""
        stage = self.stage
        if (mirror := self._attempt(partial(stage.sched.mirror, stage.host))) is not None:
            stage.mirrors[self.rng.randrange(len(stage.mirrors))] = mirror

    def hold(self):
        """Keep some rows busy, and what comes after them, until this actor next waits."""
        gate, part = threading.Event(), self._part(self.stage.host, wide=True)
        self.gates.append([gate, None])
        self.gates[-1][1] = self._attempt(
            partial(self.stage.sched.run_on_host, lambda _: gate.wait(), part.real)
        )

    def wait(self):
        self.open_gates()
        if self.calls and self.calls[-1].task is not None:
            self._attempt(partial(ss.block, self.calls[-1].task, PATIENCE))

    def flush(self):
        self.open_gates()
        part = self._part(self.rng.choice(self.stage.mirrors), wide=True)
        with contextlib.closing(part.real.flush()) as flushing:
            self._attempt(partial(ss.block, flushing, PATIENCE))

    def replay(self):
        dst, src = self._operands(wide=True, arrays=False)
        with self.stage.capture() as graph:
            self._launcher(dst, src)()
            self._launcher(src, dst)()
        rows = dst.row, src.row

        def apply(model):
            _mix(model, *rows)
            _mix(model, *reversed(rows))

        self._submit("replay", partial(self.stage.sched.replay, graph), apply)

    def refuse(self):
        """Replay a graph whose second task cannot fit the device."""
        stage, dst = self.stage, self._operand(arrays=False)
        if stage.limit is None:
            return
        huge = stage.sched.mirror(np.zeros(stage.limit + 1, "u1"))
        with contextlib.suppress(ss.OutOfMemoryError):
            with stage.capture() as graph:
                stage.sched.fill(dst.real, -1)
                stage.sched.fill(huge, 1)
            stage.sched.replay(graph)
            raise AssertionError("a mirror that is larger than memory_limit was filled")

    def read_arrays(self):
        """Download each array, and let it go."""
        while self.arrays:
            row, array = self.arrays.popitem()
            self.download(Operand(array, row))

    # The model

    def outcomes(self):
        """Return what its columns of the host may hold, given all that its tasks returned."""
        found, doubts = [], [call for call in self.calls if call.in_doubt]
        for choice in itertools.product((False, True), repeat=len(doubts)):
            model, happened = self.first.copy(), iter(choice)
            for number, call in enumerate(self.calls):
                if call.in_doubt and not next(happened):
                    continue
                expected = call.apply(model)
                if call.read and call.task:
                    got = call.read(call.task.result())
                    if not np.array_equal(got, expected):
                        wrong = f"call {number} of {self}, returned {got} and not {expected}"
                        break
            else:
                found.append(model[:ROWS].tolist())
        assert found, f"wrong bytes: {wrong}"
        return found

    def __str__(self):
        names = (call.name + "?" * call.in_doubt for call in self.calls)
        return f"the actor of columns {self.columns.start} on ({', '.join(names)})"

    def _submit(self, name, submit, apply, read=None):
        self.interrupted = False
        task = self._attempt(submit)
        if task is not None or self.interrupted:
            self.calls.append(Call(name, apply, read, task, in_doubt=task is None))

    def _attempt(self, call):
        """Return a call's result, or `None` if it was interrupted or rightly refused."""
        try:
            with self.disturbance:
                return call()
        except Interrupt:
            self.interrupted = True
        except Exception as error:
            if not self.tolerates(error):
                raise
        return None

    def _launcher(self, dst, src):
        arguments = self.stage.kernel, dst.real, dst.offset, src.real, src.offset
        return partial(self.stage.sched.launch, *arguments, grid=1, block=WIDTH)

    def _after(self):
        held = self.gates and self.gates[-1][1]
        return held if held and self.rng.random() < 0.7 else ()

    def _operands(self, **options):
        """One task cannot name the same elements in two ways."""
        dst = self._operand(**options)
        while True:
            src = self._operand(**options)
            if src.row != dst.row and set(src.spans).isdisjoint(dst.spans):
                return dst, src

    def _operand(self, wide=False, host=False, arrays=True):
        rng, stage = self.rng, self.stage
        if arrays and self.arrays and rng.random() < 0.4:
            row = rng.choice(list(self.arrays))
            return Operand(self.arrays[row], row)
        return self._part(rng.choice([*stage.mirrors, *[stage.host] * host]), wide)

    def _part(self, whole, wide):
        # Mostly the first few rows, so that calls meet.
        rng = self.rng
        row = min(rng.randrange(ROWS), rng.randrange(ROWS), rng.randrange(ROWS))
        if not wide or rng.random() < 0.3:
            return Operand(whole[row, self.columns], row, 0, range(row, row + 1))
        height = rng.choice((1, 1, 2, BLOCK // 4 // COLUMNS))
        top = max(0, row - rng.randrange(height))
        offset = (row - top) * COLUMNS + self.columns.start
        return Operand(whole[top : top + height], row, offset, range(top, top + height))
