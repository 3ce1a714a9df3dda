#!/usr/bin/env python3
"""Times greedy decoding on one thread in shardgrad and in transformers, in turn.

It needs a Python with PyTorch and transformers, and shardgrad_decode in build/bin.
"""

import argparse
import sys
import time
from collections.abc import Iterator
from pathlib import Path

import runs
import torch
import transformers
from huggingface_hub import snapshot_download

MODELS = ["openai-community/gpt2", "HuggingFaceTB/SmolLM2-135M-Instruct"]
PROMPTS = [
    "The history of the bicycle begins in",
    "Water",
    "To make bread, first",
    "When the ferry finally reached the island, long after dark, the passengers found that",
    "Three reasons to learn a second language are",
    "In 1969,",
    "She opened the letter, read it twice, folded it with care, put it back into its envelope, "
    "and only then turned to her brother, who had been waiting by the door, and said",
    "A prime number is",
]


class Transformers:
    def __init__(self, folder: str) -> None:
        self.model = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
        self.model.generation_config.eos_token_id = None
        self.tokenizer = transformers.AutoTokenizer.from_pretrained(folder, padding_side="left")
        self.tokenizer.pad_token = self.tokenizer.eos_token
        self.decode(PROMPTS, 1)

    @torch.inference_mode()
    def decode(self, prompts: list[str], tokens: int) -> runs.Figures:
        batch = self.tokenizer(prompts, padding=True, return_tensors="pt")
        start = time.perf_counter()
        ids = self.model.generate(**batch, max_new_tokens=tokens, do_sample=False)
        return {"seconds": time.perf_counter() - start, "ids": ids[:, -tokens:].tolist()}


def rows_of(model: str, tokens: int, rounds: int) -> Iterator[list[str]]:
    wanted = ["*.json", "merges.txt", "model.safetensors"]
    folder = model if Path(model).is_dir() else snapshot_download(model, allow_patterns=wanted)
    command = [runs.program("shardgrad_decode"), "--device=cpu", f"--model={folder}"]

    def decode(prompts: list[str]) -> runs.Figures:
        return runs.figures_of([*command, f"--tokens={tokens}", "--prompts", "\n".join(prompts)])

    rival = Transformers(folder)
    alone = [decode([prompt])["ids"][0] for prompt in PROMPTS]
    for prompts in [PROMPTS[:1], PROMPTS]:
        pairs = [(decode(prompts), rival.decode(prompts, tokens)) for _ in range(rounds)]
        if any(side["ids"] != alone[: len(prompts)] for pair in pairs for side in pair):
            sys.exit(
                f"{model}: a side chose other tokens than shardgrad does for each prompt alone"
            )
        costs = [runs.spread([pair[side]["seconds"] for pair in pairs], " s") for side in [0, 1]]
        speeds = [theirs["seconds"] / ours["seconds"] for ours, theirs in pairs]
        yield [model, str(len(prompts)), *costs, runs.spread(speeds, "×")]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=MODELS, help="folders, or names on the hub")
    parser.add_argument("--tokens", type=int, default=64, help="tokens in a run")
    parser.add_argument("--repeats", type=int, default=5, help="runs of each side")
    arguments = parser.parse_args()

    torch.set_num_threads(1)
    tokens, repeats = arguments.tokens, arguments.repeats
    rows = [row for model in arguments.models for row in rows_of(model, tokens, repeats)]
    runs.print_table(["model", "prompts", "shardgrad", "transformers", "speed"], rows)


if __name__ == "__main__":
    main()
