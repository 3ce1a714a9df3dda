#!/usr/bin/env python3
"""Times greedy decoding on one thread in shardgrad and in transformers, in turn.

It needs a Python with PyTorch and transformers, and shardgrad_decode in build/bin.
"""

import argparse
import itertools
import statistics
import sys
import time
from pathlib import Path

import runs
import torch
import transformers
from huggingface_hub import snapshot_download

MODELS = ["openai-community/gpt2", "HuggingFaceTB/SmolLM2-135M-Instruct"]
PROMPT = "The history of the bicycle begins in"


class Transformers:
    def __init__(self, folder: str) -> None:
        self.model = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
        self.model.generation_config.eos_token_id = None
        self.prompt = transformers.AutoTokenizer.from_pretrained(folder)(
            PROMPT, return_tensors="pt"
        )

    @torch.inference_mode()
    def decode(self, tokens: int) -> runs.Figures:
        times = []

        def note_time(_ids: torch.Tensor, scores: torch.Tensor) -> torch.Tensor:
            times.append(1000 * time.perf_counter())
            return scores

        ids = self.model.generate(
            **self.prompt, max_new_tokens=tokens, do_sample=False, logits_processor=[note_time]
        )
        gaps = [later - earlier for earlier, later in itertools.pairwise(times)]
        return {"token_ms": statistics.median(gaps), "ids": ids[0, -tokens:].tolist()}


def row(model: str, tokens: int, rounds: int) -> list[str]:
    wanted = ["*.json", "merges.txt", "model.safetensors"]
    folder = model if Path(model).is_dir() else snapshot_download(model, allow_patterns=wanted)
    command = [runs.program("shardgrad_decode"), "--device=cpu", f"--model={folder}"]
    command += [f"--prompt={PROMPT}", f"--tokens={tokens}"]
    rival = Transformers(folder)
    pairs = [(runs.figures_of(command), rival.decode(tokens)) for _ in range(rounds)]
    if any(ours["ids"] != theirs["ids"] for ours, theirs in pairs):
        sys.exit(f"{model}: the two sides chose different tokens")
    costs = [runs.spread([pair[side]["token_ms"] for pair in pairs], " ms") for side in [0, 1]]
    speeds = [theirs["token_ms"] / ours["token_ms"] for ours, theirs in pairs]
    return [model, *costs, runs.spread(speeds, "×")]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=MODELS, help="folders, or names on the hub")
    parser.add_argument("--tokens", type=int, default=64, help="tokens in a run")
    parser.add_argument("--repeats", type=int, default=5, help="runs of each side")
    arguments = parser.parse_args()

    torch.set_num_threads(1)
    rows = [row(model, arguments.tokens, arguments.repeats) for model in arguments.models]
    runs.print_table(["model", "a token in shardgrad", "in transformers", "speed"], rows)


if __name__ == "__main__":
    main()
