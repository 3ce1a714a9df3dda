#!/usr/bin/env python3
"""Repeats the step that `shardgrad_bench --check` stored, and prints one JSON line.

That has the loss, how far the gradients differ, and the flops of the matmuls and convolutions.
"""

import argparse
import json

import torch
from pytorch_workloads import WORKLOADS
from safetensors.torch import load_file
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.flop_counter import flop_registry


class Arithmetic(TorchDispatchMode):
    """Counts by PyTorch's formulas. Its own counter cannot follow a second derivative."""

    def __init__(self, causal: bool) -> None:
        super().__init__()
        self.causal = causal
        self.flops = 0.0

    def __torch_dispatch__(
        self,
        op: torch._ops.OpOverload,
        _types: object,
        args: tuple = (),
        kwargs: dict | None = None,
    ) -> object:
        result = op(*args, **(kwargs or {}))
        if formula := flop_registry.get(op.overloadpacket):
            # The batched products are attention's, of which a causal model needs half.
            share = 0.5 if self.causal and op.overloadpacket == torch.ops.aten.bmm else 1
            self.flops += share * formula(*args, **(kwargs or {}), out_val=result)
        return result


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workload", choices=WORKLOADS)
    parser.add_argument("file")
    arguments = parser.parse_args()

    workload, stored = WORKLOADS[arguments.workload](), load_file(arguments.file)
    for name, parameter in workload.named_parameters():
        parameter.detach().copy_(workload.stored(name, stored))
    batch = [stored[name] for name in sorted(stored) if name.startswith("batch.")]
    with Arithmetic(workload.causal) as arithmetic, sdpa_kernel(SDPBackend.MATH):
        loss = workload(*batch)
        loss.backward()
    theirs = {name: p.grad for name, p in workload.named_parameters() if p.requires_grad}
    ours = {name.removeprefix("gradient."): stored[name] for name in stored if "gradient." in name}
    # Some gradients, such as that of the keys' bias, are nothing but rounding.
    floor = max(gradient.norm() for gradient in theirs.values()) / 1000
    differences = [
        (workload.stored(name, ours) - gradient).norm() / (gradient.norm() + floor)
        for name, gradient in theirs.items()
    ]
    figures = {
        "parameters": sum(map(torch.numel, workload.parameters())),
        "loss": loss.item(),
        "gradient_difference": torch.stack(differences).max().item(),
        "flops": arithmetic.flops,
    }
    print(json.dumps(figures))


if __name__ == "__main__":
    main()
