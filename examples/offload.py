"""Generate text with a language model, with room on the device for only a quarter of its weights.

The weights stay in their memory-mapped safetensors file. It saves a timeline of one more pass,
which shows uploads behind compute. It needs torch and transformers, which downloads the model.
"""

import argparse
from pathlib import Path
from typing import Any

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

import streamsched as ss
from streamsched.interop import offload

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def generate(name: str, prompt: str, count: int, timeline: Path, device: Any = "auto") -> str:
    tokenizer, model = (
        AutoTokenizer.from_pretrained(name),
        AutoModelForCausalLM.from_pretrained(name),
    )
    nbytes = sum(weight.nbytes for weight in model.parameters())
    model = offload(model, device, memory_limit=nbytes // 4)

    inputs = tokenizer(prompt, return_tensors="pt").to(model.device)
    tokens = model.generate(**inputs, max_new_tokens=count, do_sample=False)

    sched = model.offload_scheduler
    sched.trace.start()
    with torch.no_grad():
        model(tokens)
    ss.block(sched.join())
    sched.trace.save(timeline)
    peak = sched.memory_statistics().peak
    print(f"At most {peak:,} of its {nbytes:,} bytes were on {sched.current_device}.")
    return str(tokenizer.decode(tokens[0]))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("prompt", nargs="?", default="The tallest mountain on Earth is")
    add("--model", default=MODEL, help="a name on the Hugging Face hub, or a folder")
    add("--tokens", type=int, default=20, help="how many to generate")
    add("--timeline", type=Path, default=Path("offload.svg"), help="an .svg or .json file")
    options = parser.parse_args()
    if not options.prompt or options.tokens < 1:
        parser.error("give a prompt, and ask for at least one token")
    try:
        print(generate(options.model, options.prompt, options.tokens, options.timeline))
    except (OSError, ValueError, ss.Error) as error:
        parser.exit(1, f"{error}\n")
