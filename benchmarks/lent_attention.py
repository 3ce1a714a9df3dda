#!/usr/bin/env python3
"""Prints what a penalised step of transformers' Llama takes with our attention, and with PyTorch's.

Each runs in a process of its own, on one thread. The package must be importable.
"""

import argparse
import json
import resource
import time

import runs
import torch
import transformers

from shardgrad.torch import register_with_transformers

# The blocks of SmolLM2-135M.
SHAPE = dict(hidden_size=576, intermediate_size=1536, num_attention_heads=9, num_key_value_heads=3)


def step(attention: str, tokens: int, layers: int) -> dict[str, float]:
    torch.set_num_threads(1)
    register_with_transformers()
    config = transformers.LlamaConfig(
        **SHAPE, vocab_size=4096, num_hidden_layers=layers, use_cache=False
    )
    model = transformers.AutoModelForCausalLM.from_config(config, attn_implementation=attention)
    ids = torch.randint(config.vocab_size, (1, tokens))
    start = time.perf_counter()
    # PyTorch's fused kernels have no second derivative.
    with torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.MATH):
        x = model.get_input_embeddings()(ids)
        loss = model(inputs_embeds=x, labels=ids).loss
        (slope,) = torch.autograd.grad(loss, x, create_graph=True)
        (loss + slope.square().sum()).backward()
    return {
        "seconds": time.perf_counter() - start,
        "mib": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tokens", type=int, default=2048)
    parser.add_argument("--layers", type=int, default=8)
    parser.add_argument("--only", help="measures this attention here, and prints one JSON line")
    arguments = parser.parse_args()
    if arguments.only:
        print(json.dumps(step(arguments.only, arguments.tokens, arguments.layers)))
        return
    command = [
        *runs.script("lent_attention.py"),
        f"--tokens={arguments.tokens}",
        f"--layers={arguments.layers}",
    ]
    found = {
        kind: runs.figures_of([*command, f"--only={kind}"])
        for kind in ["shardgrad", "sdpa", "eager"]
    }
    rows = [
        [f"`{kind}`", f"{one['mib']:,} MiB", f"{one['seconds']:.1f} s"]
        for kind, one in found.items()
    ]
    runs.print_table(["attention", "peak resident size", "time"], rows)


if __name__ == "__main__":
    main()
