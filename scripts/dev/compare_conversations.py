#!/usr/bin/env python3
"""Trains on conversations by the manual's recipe, and compares each step with transformers."""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import reference
import torch
import transformers

ROOT = Path(__file__).resolve().parents[2]
Turns = list[dict[str, str]]


def conversations() -> list[Turns]:
    """Of one to three answers, and one with a system prompt."""
    texts = reference.SENTENCES + reference.HARD_TEXTS[1:4]
    chats = [
        [
            {"role": ["user", "assistant"][turn % 2], "content": texts[(3 * i + turn) % len(texts)]}
            for turn in range(2 + 2 * (i % 3))
        ]
        for i in range(5)
    ]
    chats[0].insert(0, {"role": "system", "content": "Be brief."})
    return chats


def our_steps(folder: Path, chats: list[Turns], work: Path) -> list[dict[str, float]]:
    recipe = (ROOT / "docs/recipes.md").read_text().split("```python")[1].split("```")[0]
    data, metrics = work / "data.jsonl", work / "metrics"
    command = [sys.executable, "-c", recipe.replace("SmolLM2-135M-Instruct", str(folder))]
    messages = "\n".join(json.dumps({"messages": turns}) for turns in chats)
    data.write_text(subprocess.check_output(command, input=messages, text=True))
    flags = [f"--model={folder}", f"--data={data}", f"--metrics={metrics}", "--hold-out=0"]
    flags += [f"--global-batch={len(chats)}", f"--steps={reference.STEPS}", "--warm-up=2"]
    trainer = [ROOT / "scripts/mpirun", "-n", "2", ROOT / "build/bin/train_gpt", "--device=cpu"]
    subprocess.check_output([*map(str, trainer), *flags])
    return [json.loads(line) for line in metrics.read_text().splitlines()]


def padded_batch(folder: Path, chats: list[Turns]) -> tuple[torch.Tensor, torch.Tensor]:
    """The ids of each whole conversation, and labels from each answer's start to its end token."""
    tokenizer: Any = transformers.AutoTokenizer.from_pretrained(folder)

    def ids_of(turns: Turns, **options: bool) -> list[int]:
        return list(tokenizer.apply_chat_template(turns, **options)["input_ids"])

    rows = [ids_of(turns) for turns in chats]
    ids = torch.nn.utils.rnn.pad_sequence([torch.tensor(row) for row in rows], batch_first=True)
    labels = torch.full_like(ids, -100)
    for number, (turns, row) in enumerate(zip(chats, rows, strict=True)):
        for i, turn in enumerate(turns):
            if turn["role"] == "assistant":
                start = len(ids_of(turns[:i], add_generation_prompt=True))
                end = row.index(tokenizer.eos_token_id, start) + 1
                labels[number, start:end] = ids[number, start:end]
    return ids, labels


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="of a model with a chat template")
    folder = parser.parse_args().folder.resolve()
    with tempfile.TemporaryDirectory() as work:
        steps = our_steps(folder, conversations(), Path(work))
    ids, labels = padded_batch(folder, conversations())
    model, _ = reference.load_model(folder)
    groups = [
        {"params": [p for p in model.parameters() if p.dim() > 1], "weight_decay": 0.1},
        {"params": [p for p in model.parameters() if p.dim() == 1], "weight_decay": 0},
    ]
    optimizer = torch.optim.AdamW(groups, betas=(0.9, 0.99))
    worst = 0.0
    for ours in steps:
        loss = reference.next_token_loss(model(ids[:, :-1]).logits, labels)
        optimizer.zero_grad()
        loss.backward()
        norm = torch.nn.utils.clip_grad_norm_(model.parameters(), 1)
        for group in optimizer.param_groups:
            group["lr"] = ours["lr"]
        optimizer.step()
        print(f"loss {ours['loss']:.6f} {loss:.6f}, norm {ours['grad_norm']:.4f} {norm:.4f}")
        worst = max(worst, abs(ours["loss"] - loss.item()))
    print(f"the losses differ by up to {worst:.2g}")
    return 0 if len(steps) == reference.STEPS and worst < 1e-4 else 1


if __name__ == "__main__":
    sys.exit(main())
