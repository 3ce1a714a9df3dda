#!/usr/bin/env python3
"""Compares shardgrad with transformers and PEFT on pretrained models. See docs/models.md."""

import argparse
import os
import shlex
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import reference
import torch
import transformers
from huggingface_hub import snapshot_download
from safetensors.torch import load_file, save_file
from tokenizers import Tokenizer
from torch import Tensor

MODELS = [
    "HuggingFaceTB/SmolLM2-135M-Instruct",
    "distilbert/distilgpt2",
    "distilbert/distilbert-base-uncased",
    "google-bert/bert-base-uncased",
    "FacebookAI/roberta-base",
    "sentence-transformers/all-MiniLM-L6-v2",
]
FILES = ["*config.json", "model.safetensors", "tokenizer.json", "vocab.*", "merges.txt"]
ROOT = Path(__file__).resolve().parents[2]
LAUNCHER = shlex.join([str(ROOT / "scripts" / "mpirun"), "-n", "2"])


def run(args: argparse.Namespace, program: str, *flags: str | Path) -> str:
    command = [*shlex.split(args.launcher), args.bin / program, *flags]
    environment = os.environ | {"SHARDGRAD_DEVICE": args.device}
    done = subprocess.run(command, stdout=subprocess.PIPE, env=environment, check=True)
    return done.stdout.decode()


def report(what: str, error: float, limit: float) -> bool:
    passed = error <= limit
    print(f"  {'ok  ' if passed else 'FAIL'} {what}: {error:.2g} (limit {limit:g})", flush=True)
    return passed


def relative(ours: Tensor, theirs: Tensor) -> float:
    return float((ours - theirs).abs().max() / theirs.abs().max())


def worst_gradient(prefix: str, ours: reference.Tensors, theirs: reference.Tensors) -> float:
    """Relative to each gradient's norm, with a floor: a key bias's is zero but for rounding."""
    norms = {n: float(g.double().norm()) for n, g in theirs.items() if n.startswith(prefix + ".")}
    floor = 1e-3 * max(norms.values())
    errors = [(ours[n] - theirs[n]).double().norm() / max(norm, floor) for n, norm in norms.items()]
    return float(torch.stack(errors).max())


def compare_results(ours: reference.Tensors, theirs: reference.Tensors) -> Iterator[bool]:
    for name in theirs:
        if name.endswith("logits") or name in ["hidden", "encoded", "pooled"]:
            yield report(f"{name}, relative", relative(ours[name], theirs[name]), 1e-4)
    for prefix in ["grad", "penalised", "hvp", "adapter"]:
        if any(name.startswith(prefix + ".") for name in theirs):
            yield report(f"worst {prefix}.*, relative", worst_gradient(prefix, ours, theirs), 1e-3)
    errors = (ours["losses"] - theirs["losses"]).abs()
    span = f"{theirs['losses'][0]:.4f} to {theirs['losses'][reference.STEPS - 1]:.4f}"
    yield report(f"{reference.STEPS} AdamW losses, {span}", errors[: reference.STEPS].max(), 1e-4)
    if len(errors) > reference.STEPS:
        error = errors[-1] / theirs["losses"][-1]
        yield report(f"penalised loss, {theirs['losses'][-1]:.4f}, relative", error, 1e-4)


def compare_exports(
    folder: Path, work: Path, ours: reference.Tensors, inputs: reference.Tensors
) -> Iterator[bool]:
    exported, info = reference.load_model(work / "exported")
    yield report("tensors that the export lacks or adds", sum(map(len, info.values())), 0)
    error = relative(ours["trained_logits"], reference.logits_of(exported, inputs))
    yield report("our export in transformers, relative", error, 1e-4)
    if "mask" in inputs:
        again = reference.encoder_results(work / "encoder", inputs)
        error = max(
            relative(ours[name], again[name]) for name in ours.keys() & {"encoded", "pooled"}
        )
        yield report("our encoder in transformers, relative", error, 1e-4)
    logits = reference.adapted_logits(folder, work / "own_adapter", inputs)
    yield report(
        "our adapter in PEFT, relative", relative(ours["own_adapter_logits"], logits), 1e-4
    )


def compare(args: argparse.Namespace, folder: Path, work: Path) -> Iterator[bool]:
    # The classifiers' penalty magnifies rounding: for RoBERTa, PyTorch's gradients in float32 are
    # 2e-3 from its own in float64.
    torch.set_default_dtype(torch.float64 if reference.is_classifier(folder) else torch.float32)
    torch.manual_seed(0)
    model, _ = reference.load_model(folder)
    inputs = reference.make_inputs(folder, model)
    save_file(inputs, work / "inputs.safetensors")
    theirs = reference.write_adapter(folder, work / "adapter", inputs)
    if "mask" in inputs:
        theirs |= reference.encoder_results(folder, inputs)
    texts = reference.HARD_TEXTS + [path.read_bytes().decode() for path in args.text]
    for i, text in enumerate(texts):
        (work / f"text-{i}").write_bytes(text.encode())
    run(args, "model_probe", folder, work)
    ours = load_file(work / "results.safetensors")

    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    tokenizer.no_padding()
    tokenizer.no_truncation()
    unequal = sum(tokenizer.encode(t).ids != ours[f"ids.{i}"].tolist() for i, t in enumerate(texts))
    yield report(f"texts of {len(texts)} with other token ids", unequal, 0)
    if not reference.is_classifier(folder):
        flags = ["--prompt", reference.PROMPT, "--tokens", str(reference.NEW_TOKENS)]
        text = run(args, "generate", "--model", folder, *flags, "--temperature", "0")
        differs = text != reference.greedy_text(folder, model)
        yield report(f"greedy text {text!r} differs", differs, 0)
    yield from compare_results(ours, theirs | reference.results_of(model, inputs))
    yield from compare_exports(folder, work, ours, inputs)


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
            passed &= all(list(compare(args, Path(folder), Path(work))))
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
