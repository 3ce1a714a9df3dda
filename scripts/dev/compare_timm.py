#!/usr/bin/env python3
"""Compares samples/images/resnet.h on 2 ranks with timm's ResNet-18. See docs/images.md."""

import subprocess
import sys
import tempfile
from pathlib import Path

import timm
import torch
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file, save_file
from torch import Tensor

ROOT = Path(__file__).resolve().parents[2]
# In float32, a relu whose input rounds to the other side of 0 changes the gradients.
TOLERANCES = {
    "float32": {"logits": 1e-5, "buffers": 1e-5},
    "float64": {"logits": 1e-12, "buffers": 1e-12, "gradients": 1e-9},
}


def theirs(weights: str, inputs: dict[str, Tensor]) -> dict[str, Tensor]:
    """The logits in evaluation, and the gradients and buffers after training on the whole batch."""
    model = timm.create_model("resnet18")
    model.load_state_dict(load_file(weights))
    images = inputs["pixels"] / 127.5 - 1
    results = {"logits": model.eval()(images).detach()}
    torch.nn.functional.cross_entropy(model.train()(images), inputs["labels"].long()).backward()
    results |= {f"gradients.{name}": p.grad for name, p in model.named_parameters()}
    return results | {f"buffers.{name}": buffer for name, buffer in model.named_buffers()}


def ours(weights: str, inputs: dict[str, Tensor], dtype: str) -> dict[str, Tensor]:
    with tempfile.TemporaryDirectory() as folder:
        save_file(inputs, f"{folder}/inputs")
        probe = [str(ROOT / "build/bin/resnet_probe"), weights, f"{folder}/inputs", f"{folder}/out"]
        subprocess.run([str(ROOT / "scripts/mpirun"), "-n", "2", *probe, dtype], check=True)
        return load_file(f"{folder}/out")


def main() -> None:
    weights = hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors")
    torch.manual_seed(0)
    inputs = {
        "pixels": torch.randint(256, (4, 3, 224, 224), dtype=torch.uint8),
        "labels": torch.randint(1000, (4,), dtype=torch.int32),
    }
    failed = False
    for dtype, tolerances in TOLERANCES.items():
        torch.set_default_dtype(getattr(torch, dtype))
        got, expected = ours(weights, inputs, dtype), theirs(weights, inputs)
        for kind, tolerance in tolerances.items():
            error = max(
                float((got[name] - value).double().norm() / value.double().norm())
                for name, value in expected.items()
                if name.startswith(kind)
            )
            print(f"{dtype} {kind}: the largest relative error of a tensor is {error:.1e}")
            failed |= not error <= tolerance
    sys.exit(failed)


if __name__ == "__main__":
    main()
