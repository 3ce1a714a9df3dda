#!/usr/bin/env python3
"""Writes tests/fixtures/metagradients.tsv: PyTorch's derivatives through 20 optimizer steps.

tests/nn/unroll_test.cpp has the same problem. The steps are written out, since torch.optim's take
no schedule as a tensor, and are checked against torch.optim's own.
"""

import math
from pathlib import Path

import torch
from torch import Tensor

STEPS = 20


def waves(shape: tuple[int, ...], first: float) -> Tensor:
    return torch.cos((torch.arange(math.prod(shape)) + first + 1.0) ** 2).reshape(shape)


def model() -> list[Tensor]:
    return [waves(s, first).requires_grad_() for s, first in [((5, 3), 0), ((5,), 20), ((5,), 30)]]


def loss_at(p: list[Tensor], step: int, weights: Tensor) -> Tensor:
    x = waves((12, 3), 100 + 36 * step)
    return (weights * (torch.tanh(x @ p[0].T + p[1]) @ p[2] - x.sum(1)) ** 2).mean()


def by_torch_optim(name: str, rates: Tensor) -> list[Tensor]:
    p = model()
    optimizer = (
        torch.optim.SGD(p, momentum=0.8, weight_decay=0.1)
        if name == "SGD"
        else torch.optim.AdamW(p, betas=(0.8, 0.999), weight_decay=0.1)
    )
    for step in range(STEPS):
        optimizer.param_groups[0]["lr"] = rates[step].item()
        optimizer.zero_grad()
        loss_at(p, step, torch.ones(12)).backward()
        optimizer.step()
    return p


def metagradients(name: str) -> list[Tensor]:
    knobs = [
        torch.linspace(0.05, 0.01, STEPS),
        torch.tensor(0.8),
        torch.tensor(0.1),
        torch.ones(12),
    ]
    rates, beta, decay, weights = (knob.requires_grad_() for knob in knobs)
    first = model()
    p = list(first)
    m, v = ([torch.zeros_like(w) for w in p] for _ in range(2))
    for step in range(STEPS):
        for i, g in enumerate(torch.autograd.grad(loss_at(p, step, weights), p, create_graph=True)):
            if name == "SGD":
                m[i] = beta * m[i] + g + decay * p[i]
                p[i] = p[i] - rates[step] * m[i]
                continue
            m[i] = beta * m[i] + (1 - beta) * g
            v[i] = 0.999 * v[i] + 0.001 * g * g
            spread = (v[i] / (1 - 0.999 ** (step + 1))).sqrt() + 1e-8
            p[i] = p[i] - rates[step] * (decay * p[i] + m[i] / (1 - beta ** (step + 1)) / spread)
    torch.testing.assert_close(p, by_torch_optim(name, rates), rtol=0, atol=1e-12)
    held_out = loss_at(p, 50, torch.ones(12))
    return [held_out, *torch.autograd.grad(held_out, knobs + first)]


def field(tensor: Tensor) -> str:
    shape = ",".join(map(str, tensor.shape))
    return " ".join([f"float64 [{shape}]", *map(repr, tensor.flatten().tolist())])


if __name__ == "__main__":
    torch.set_default_dtype(torch.float64)
    lines = ["\t".join([name, *map(field, metagradients(name))]) for name in ("SGD", "AdamW")]
    path = Path(__file__).parents[2] / "tests/fixtures/metagradients.tsv"
    path.write_text("\n".join(lines) + "\n")
