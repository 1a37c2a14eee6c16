"""Submitting, awaiting, cancelling, failing, dropping and closing, against a serial model."""

import contextlib
import random

import anyio
import pytest
from anyio.from_thread import start_blocking_portal
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    precondition,
    rule,
    run_state_machine_as_test,
)

import streamsched as ss
from tests.rig import Rig
from tests.support import require_module

from .long_run import run_batch
from .unruly import Unruly

SEEDS = st.integers(0, 1 << 16)


def step(name, times=1):
    def run(self, seed, times):
        rng = random.Random(seed)
        for _ in range(times):
            self.call(getattr(self.program, name), rng)

    run.__name__ = name
    return precondition(lambda self: self.open)(rule(seed=SEEDS, times=st.integers(1, times))(run))


class Machine(RuleBasedStateMachine):
    """Hypothesis chooses the rules, and `Unruly` carries them out on the portal's loop."""

    def __init__(self, portal, backend):
        super().__init__()
        self.portal = portal
        self.backend = backend
        self.stack = contextlib.ExitStack()
        self.open = False

    def call(self, function, *args):
        async def bounded():
            with anyio.fail_after(120):
                return await function(*args)

        try:
            return self.portal.call(bounded)
        finally:
            if self.open:
                self.program.sched._runtime.engine.validate()

    @initialize(seed=SEEDS, devices=st.integers(1, 2), streams=st.sampled_from([None, 1]))
    def start(self, seed, devices, streams):
        rig = Rig(self.backend, seed)
        self.stack.callback(rig.finish)
        sched = ss.Scheduler(rig.devices[:devices], streams=streams)
        self.stack.enter_context(self.portal.wrap_async_context_manager(sched))
        lab = self.call(rig.equip, sched)
        self.stack.callback(lab.__dict__.clear)
        self.program = Unruly(lab)
        self.stack.enter_context(self.program.listening())
        self.call(self.program.start, random.Random(seed))
        self.open = True

    submit = step("submit", 8)
    hold_device = step("hold_device")
    hold_host = step("hold_host")
    wait = step("wait")
    give_up = step("give_up")
    cancel = step("cancel", 3)
    fail = step("fail")
    abort_group = step("abort_group")
    replace = step("replace")
    snapshot = step("snapshot")
    capture = step("capture")
    replay = step("replay")
    settle = step("settle")

    @precondition(lambda self: self.open and len(self.program.entries) > 25)
    @rule(ending=st.sampled_from(Unruly.ENDINGS), seed=SEEDS)
    def close(self, ending, seed):
        self.open = False
        self.call(getattr(self.program, ending), random.Random(seed))

    @precondition(lambda self: not self.open)
    @rule()
    def close_again(self):
        self.call(self.program.sched.aclose)
        assert self.program.sched.statistics().pending == 0

    def teardown(self):
        with self.stack:
            if self.open:
                self.call(self.program.finish, random.Random(0))


@pytest.mark.parametrize("loop", ["asyncio", "trio"])
@pytest.mark.on("sim", "cpu")
def test_any_mix_of_rules_agrees_with_the_serial_model(backend, loop):
    require_module(loop)
    with start_blocking_portal(loop) as portal:
        run_state_machine_as_test(
            lambda: Machine(portal, backend),
            settings=settings(max_examples=20, stateful_step_count=40),
        )


@pytest.mark.anyio
@pytest.mark.not_on("gpu")
async def test_the_start_of_the_long_run_agrees_with_it_too(backend):
    for first in range(0, 24, 4):
        assert await run_batch(backend, first, 4) > 0
