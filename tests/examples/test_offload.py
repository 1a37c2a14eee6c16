"""The example that generates with a quarter of its weights on the device."""

import json
import re

from tests.support import require_module

from .support import load

torch, transformers = require_module("torch"), require_module("transformers")
tokenizers = require_module("tokenizers")


def save_model(folder, width, layers):
    """Save one of the real model's kind, with random weights."""
    words = {f"w{at}": at for at in range(64)}
    tokenizer = tokenizers.Tokenizer(tokenizers.models.WordLevel(words, "w0"))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizer).save_pretrained(folder)
    sizes = {"hidden_size": width, "intermediate_size": 2 * width, "num_hidden_layers": layers}
    config = transformers.LlamaConfig(
        vocab_size=64, num_attention_heads=2, eos_token_id=None, initializer_range=0.2, **sizes
    )
    torch.manual_seed(0)
    transformers.LlamaForCausalLM(config).save_pretrained(folder)


def check(folder, device, capsys):
    """Return the peak, the weights' size and the trace's events."""
    text = load("offload").generate(str(folder), "w3 w4", 6, folder / "trace.json", device)
    peak, nbytes = map(int, re.findall(r"\d{4,}", capsys.readouterr().out.replace(",", "")))
    resident = transformers.AutoModelForCausalLM.from_pretrained(folder).to(device)
    tokens = resident.generate(torch.tensor([[3, 4]]).to(device), max_new_tokens=6, do_sample=False)
    assert text.split() == [f"w{at}" for at in tokens[0].tolist()]
    assert 0 < peak <= nbytes // 4
    events = json.loads((folder / "trace.json").read_text())["traceEvents"]
    assert {"fetch", "mm"} <= {event["name"] for event in events}
    return peak, nbytes, events


def test_it_generates_what_the_resident_model_does_within_its_limit(tmp_path, capsys):
    save_model(tmp_path, 32, 3)
    check(tmp_path, "cpu", capsys)
