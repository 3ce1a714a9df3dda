#!/usr/bin/env python3
"""The values that `hessian_spectrum --model` must find, from PyTorch's whole Hessian in float64.

It is for a model of a few thousand parameters and a plain text. It needs torch and transformers.
"""

import argparse
from pathlib import Path

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", required=True)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--seq-len", type=int, required=True)
    parser.add_argument("--sequences", type=int, required=True)
    parser.add_argument("--top", type=int, default=3)
    args = parser.parse_args()

    model = AutoModelForCausalLM.from_pretrained(
        args.model, dtype=torch.float64, attn_implementation="eager"
    )
    text = torch.tensor(AutoTokenizer.from_pretrained(args.model)(args.data.read_text()).input_ids)
    ids = text.unfold(0, args.seq_len + 1, args.seq_len)[: args.sequences]
    logits = model(ids[:, :-1]).logits
    loss = torch.nn.functional.cross_entropy(logits.flatten(0, 1), ids[:, 1:].flatten())

    weights = list(model.parameters())

    def gradient(of: torch.Tensor, again: bool) -> torch.Tensor:
        parts = torch.autograd.grad(of, weights, retain_graph=True, create_graph=again)
        return torch.cat([part.flatten() for part in parts])

    hessian = torch.stack([gradient(slope, False) for slope in gradient(loss, True)])
    print(torch.linalg.eigvalsh(hessian).flip(0)[: args.top].tolist())


if __name__ == "__main__":
    main()
