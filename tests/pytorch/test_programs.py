"""Whole programs: random ones, and generation with a key-value cache."""

import anyio
import pytest

import streamsched as ss
from streamsched.interop import with_torch
from tests.support import require_module

from . import programs
from .support import MARKS, torch

pytestmark = MARKS


@pytest.mark.parametrize("check", [False, True])
def test_random_programs_match_one_stream(device, check):
    with ss.Scheduler(device, check=check) as sched:
        for seed in range(10 if check else 40):
            programs.check(sched, seed)


async def generate(sched, model, prompt, count):
    """Queue every step at once. Each takes the last one's task, and one cache object."""

    @with_torch
    def step(tokens, cache):
        return model(tokens, past_key_values=cache).logits[:, -1:].argmax(-1)

    cache = require_module("transformers").DynamicCache(config=model.config)
    tokens, downloads = sched.to_device(prompt), []
    with torch.inference_mode():
        for _ in range(count):
            tokens = sched.run_on_stream(step, ss.read(tokens), cache)
            downloads.append(sched.to_host(tokens))
    return [(await one).item() for one in downloads]


async def compare_six_clients(sched, place, model, count):
    prompts = [torch.randint(model.config.vocab_size, (1, 3 + at)) for at in range(6)]
    found = {}

    async def client(at):
        found[at] = await generate(sched, model, prompts[at], count)

    async with anyio.create_task_group() as group:
        for at in range(6):
            group.start_soon(client, at)
    for at, prompt in enumerate(prompts):
        options = {"max_new_tokens": count, "do_sample": False, "eos_token_id": None}
        alone = model.generate(prompt.to(place), pad_token_id=None, **options)
        assert found[at] == alone[0, -count:].tolist()
    assert len({tuple(tokens) for tokens in found.values()}) > 1


@pytest.mark.anyio
@pytest.mark.one_loop
async def test_six_clients_get_the_tokens_of_generate(sched, place):
    transformers = require_module("transformers")
    torch.manual_seed(0)
    sizes = {"vocab_size": 64, "n_embd": 16, "n_layer": 1, "n_head": 2, "initializer_range": 1.0}
    config = transformers.GPT2Config(bos_token_id=0, eos_token_id=0, **sizes)
    await compare_six_clients(
        sched, place, transformers.GPT2LMHeadModel(config).eval().to(place), 5
    )
