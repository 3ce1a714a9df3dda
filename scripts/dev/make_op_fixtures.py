#!/usr/bin/env python3
"""Writes what PyTorch computes to tests/fixtures/, so that the tests need no Python.

test_autograd prints the op table: each row's PyTorch expression and its inputs.
"""

import argparse
import functools
import json
import math
import subprocess
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any
from unittest import mock

import torch
import torch.nn.functional as F
from torch import Tensor

FIXTURES = Path(__file__).resolve().parents[2] / "tests" / "fixtures"


def parse(field: str) -> Tensor:
    shape, values = field[field.index("[") :].split("]")
    return torch.tensor([float(word) for word in values.split()]).reshape(json.loads(shape + "]"))


def line(key: str, tensors: list[Tensor]) -> str:
    fields = [key]
    for tensor in tensors:
        dtype = str(tensor.dtype).removeprefix("torch.")
        values = (f"{float(value):.13g}" for value in tensor.flatten().tolist())
        fields.append(" ".join([dtype, str(list(tensor.shape)).replace(" ", ""), *values]))
    return "\t".join(fields) + "\n"


def heads(query: Tensor, key: Tensor, weight: Tensor, **masks: Tensor) -> Tensor:
    parameters = {
        "in_proj_weight": weight[:12] / 2,
        "in_proj_bias": weight[12:].flatten(),
        "out_proj.weight": weight[11:],
        "out_proj.bias": weight[0],
    }
    module = torch.nn.MultiheadAttention(4, 2, batch_first=True)
    return torch.func.functional_call(module, parameters, (query, key, key), masks)[0]


def recur(kind: Any, x: Tensor, weights: Tensor, first: Tensor | None, **options: object) -> Tensor:
    layer = kind(1, 1, **options)
    parameters = {
        name: weights[start : start + like.numel()].reshape(like.shape)
        for start, (name, like) in enumerate(layer.named_parameters())
    }
    two = kind is torch.nn.LSTM
    output, last = torch.func.functional_call(
        layer, parameters, (x, (first, first) if two else first)
    )
    return torch.cat([part.flatten() for part in [output, *(last if two else [last])]])


def spread(x: Tensor) -> Tensor:
    rows = torch.arange(x.size(-2)).unsqueeze(1)
    return x / 4 + (rows == torch.arange(x.size(-1))) * (2 * rows + 2)


NAMES: dict[str, Any] = {
    "math": math,
    "torch": torch,
    "F": F,
    "functional": torch.autograd.functional,
    "sdpa": F.scaled_dot_product_attention,
    "bce": F.binary_cross_entropy_with_logits,
    "heads": heads,
    "waves": lambda x: x.cumsum(-1).sin(),
    "dominant": lambda x: x + 4 * torch.eye(x.size(-1)),
    "definite": lambda x: (x + x.mT) / 4 + torch.diag(torch.arange(x.size(-1)) * 2 + 2),
    "oriented": lambda vectors: vectors * vectors[..., :1, :],
    "recur": recur,
    "spread": spread,
    "twice": lambda x: torch.cat([x, x], -1),
    "polar": lambda parts: parts.U @ parts.Vh,
    "outside": lambda x: torch.eye(x.size(-2)) - x @ torch.linalg.pinv(x),
    "edges": lambda x: (2 * (torch.arange(x.size(0)) % 4 != 1)).unsqueeze(1).expand(x.shape),
    "C": lambda x: torch.complex(x[..., 0], x[..., 1]),
    "R": lambda x: torch.view_as_real(x.resolve_conj()),
    "positive": lambda x: x.square() + 0.5,
    "ints": lambda values: torch.tensor(values, dtype=torch.int64),
}


def op_lines(program: str) -> Iterator[str]:
    """Each row's result and, for the cotangent cos 1, cos 2, ..., each input's gradient."""
    table = subprocess.run([program, "[table]"], check=True, capture_output=True, text=True).stdout
    for row in table.splitlines():
        key, *fields = row.split("\t")
        if not fields:
            continue
        inputs = [parse(field).requires_grad_() for field in fields]
        result = eval(key.rpartition(" on ")[0], NAMES | dict(zip("xyz", inputs, strict=False)))
        if result.requires_grad:
            result.backward((torch.arange(result.numel()) + 1.0).cos().reshape(result.shape))
        gradients = [torch.zeros_like(x) if x.grad is None else x.grad for x in inputs]
        yield line(key, [result, *gradients] if result.is_floating_point() else [result])


def trajectory(make: Callable[[list[Tensor]], torch.optim.Optimizer]) -> Tensor:
    """The parameters after each of 20 steps on the problem of tests/nn/optimizers_test.cpp."""
    x = torch.linspace(-1, 1, 12).reshape(4, 3).mul(5).sin()
    weight = torch.linspace(-1, 0.5, 6).reshape(2, 3).requires_grad_()
    bias = torch.linspace(0.25, 0.5, 2).requires_grad_()
    optimizer = make([weight, bias])

    def closure() -> Tensor:
        optimizer.zero_grad()
        error = F.linear(x, weight, bias).tanh() - x[:, :2].square()
        loss = error.square().mean() + 0.01 * weight.pow(4).sum()
        loss.backward()
        return loss

    steps = []
    for _ in range(20):
        optimizer.step(closure)  # type: ignore[arg-type]
        steps.append(torch.cat([weight.flatten(), bias]).detach())
    return torch.stack(steps)


class Lion(torch.optim.Optimizer):
    """Algorithm 2 of "Symbolic Discovery of Optimization Algorithms" (Chen and others, 2023)."""

    def __init__(self, parameters: list[Tensor], **options: object) -> None:
        super().__init__(parameters, options)

    def step(self, closure: Callable[[], Tensor]) -> None:  # type: ignore[override]
        closure()
        (group,) = self.param_groups
        first, second = group["betas"]
        for weight in group["params"]:
            momentum = self.state[weight].get("momentum", 0)
            direction = (first * momentum + (1 - first) * weight.grad).sign()
            weight.data -= group["lr"] * (direction + group["weight_decay"] * weight.data)
            self.state[weight]["momentum"] = second * momentum + (1 - second) * weight.grad


def muon(parameters: list[Tensor], **options: object) -> torch.optim.Optimizer:
    """PyTorch's Muon on the weight, which leaves the bias as it is."""
    kind: Any = torch.optim.Muon
    return kind(parameters[:1], **options)


def optimizer_lines() -> Iterator[str]:
    optim = torch.optim
    # A line search can turn on the last bit of a loss. With these rates, changing the first weights
    # by a few roundings moves PyTorch's own path by less than 1e-12.
    wolfe = {"line_search_fn": "strong_wolfe", "max_iter": 1, "max_eval": 10}
    settings: dict[str, tuple[Any, dict[str, Any]]] = {
        "sgd": (optim.SGD, {"lr": 0.3}),
        "momentum": (optim.SGD, {"lr": 0.1, "momentum": 0.9, "dampening": 0.2}),
        "nesterov": (
            optim.SGD,
            {"lr": 0.1, "momentum": 0.8, "weight_decay": 0.1, "nesterov": True},
        ),
        "adam": (optim.Adam, {"lr": 0.05}),
        "adam with decay": (
            optim.Adam,
            {"lr": 0.05, "betas": (0.8, 0.9), "eps": 1e-3, "weight_decay": 0.1},
        ),
        "adamw": (optim.AdamW, {"lr": 0.05}),
        "rmsprop": (optim.RMSprop, {"lr": 0.02}),
        "rmsprop with all": (
            optim.RMSprop,
            {"alpha": 0.9, "eps": 1e-3, "weight_decay": 0.1, "momentum": 0.5, "centered": True},
        ),
        "lion": (Lion, {"lr": 0.03, "betas": (0.8, 0.9), "weight_decay": 0.1}),
        "muon": (muon, {"lr": 0.05}),
        "muon with all": (
            muon,
            {"lr": 0.1, "nesterov": False, "ns_steps": 3, "adjust_lr_fn": "match_rms_adamw"},
        ),
        "lbfgs": (optim.LBFGS, {"lr": 0.2, "max_iter": 2, "max_eval": 5, "history_size": 3}),
        "wolfe": (optim.LBFGS, wolfe),
        "wolfe from too far": (optim.LBFGS, wolfe | {"lr": 20}),
        "wolfe from too near": (optim.LBFGS, wolfe | {"lr": 0.003}),
    }
    # PyTorch orthogonalises in bfloat16, whose rounding would hide a fault.
    with mock.patch.object(torch, "bfloat16", torch.float64):
        for key, (kind, options) in settings.items():
            yield line(key, [trajectory(functools.partial(kind, **options))])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program", help="the built test_autograd")
    program = parser.parse_args().program
    torch.set_default_dtype(torch.float64)
    (FIXTURES / "ops.tsv").write_text("".join(op_lines(program)))
    (FIXTURES / "optimizers.tsv").write_text("".join(optimizer_lines()))


if __name__ == "__main__":
    main()
