#!/usr/bin/env python3
"""Compares shardgrad with transformers on GPT-2 or DistilBERT models. See docs/models.md."""

import argparse
import json
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

import reference
import torch
import transformers
from huggingface_hub import snapshot_download
from safetensors.torch import load_file, save_file
from tokenizers import Tokenizer
from torch import Tensor

MODELS = ["distilbert/distilgpt2", "openai-community/gpt2", "distilbert/distilbert-base-uncased"]
FILES = ["config.json", "model.safetensors", "tokenizer*.json", "vocab.*", "merges.txt"]
ROOT = Path(__file__).resolve().parents[2]
LAUNCHER = shlex.join([str(ROOT / "scripts" / "mpirun"), "-n", "2"])


def run(args: argparse.Namespace, program: str, *flags: str | Path) -> str:
    command = [*shlex.split(args.launcher), args.bin / program, *flags, "--device", args.device]
    return subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout.decode()


def report(what: str, error: float, limit: float) -> bool:
    passed = error <= limit
    print(f"  {'ok  ' if passed else 'FAIL'} {what}: {error:.2g} (limit {limit:g})", flush=True)
    return passed


def relative(ours: Tensor, theirs: Tensor) -> float:
    return float((ours - theirs).abs().max() / theirs.abs().max())


def worst_gradient(ours: reference.Tensors, theirs: reference.Tensors) -> float:
    """Relative to each gradient's norm, with a floor: a key bias's is zero but for rounding."""
    norms = {n: float(g.double().norm()) for n, g in theirs.items() if n.startswith("grad.")}
    floor = 1e-3 * max(norms.values())
    errors = [(ours[n] - theirs[n]).double().norm() / max(norm, floor) for n, norm in norms.items()]
    return float(torch.stack(errors).max())


def compare(args: argparse.Namespace, folder: Path, work: Path) -> bool:
    torch.manual_seed(0)
    model, _ = reference.load_model(folder)
    inputs = reference.make_inputs(folder, model)
    texts = reference.HARD_TEXTS + [path.read_bytes().decode() for path in args.text]
    save_file(inputs, work / "inputs.safetensors")
    (work / "texts.json").write_text(json.dumps({"texts": texts}))
    run(args, "model_probe", "--model", folder, "--work", work)
    ours = load_file(work / "results.safetensors")
    checks = []

    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    our_ids = json.loads((work / "ids.json").read_text())
    unequal = sum(tokenizer.encode(t).ids != ids for t, ids in zip(texts, our_ids, strict=True))
    checks.append(report(f"texts of {len(texts)} with other token ids", unequal, 0))
    if not reference.is_classifier(folder):
        flags = ["--prompt", reference.PROMPT, "--tokens", str(reference.NEW_TOKENS)]
        text = run(args, "generate", "--model", folder, *flags, "--temperature", "0")
        differs = text != reference.greedy_text(folder, model)
        checks.append(report(f"greedy text {text!r} differs", differs, 0))

    theirs = reference.results_of(model, inputs)
    checks.append(report("logits, relative", relative(ours["logits"], theirs["logits"]), 1e-4))
    checks.append(report("worst gradient, relative", worst_gradient(ours, theirs), 1e-3))
    error = float((ours["losses"] - theirs["losses"]).abs().max())
    span = f"{theirs['losses'][0]:.4f} to {theirs['losses'][-1]:.4f}"
    checks.append(report(f"{reference.STEPS} AdamW losses, {span}", error, 1e-4))

    exported, info = reference.load_model(work / "exported")
    checks.append(report("tensors that the export lacks or adds", sum(map(len, info.values())), 0))
    error = relative(ours["trained_logits"], reference.logits_of(exported, inputs))
    checks.append(report("exported logits, relative", error, 1e-4))
    return all(checks)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=MODELS, help="folders, or names on the Hub")
    parser.add_argument("--text", type=Path, action="append", default=[], help="also tokenise this")
    parser.add_argument("--bin", type=Path, default=ROOT / "build" / "bin")
    parser.add_argument("--launcher", default=LAUNCHER)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    args = parser.parse_args()
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    passed = True
    for name in args.models:
        print(name, flush=True)
        folder = name if Path(name).is_dir() else snapshot_download(name, allow_patterns=FILES)
        with tempfile.TemporaryDirectory() as work:
            passed &= compare(args, Path(folder), Path(work))
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
