#!/usr/bin/env python3
"""Times a workload of bench.cpp in PyTorch, unsharded, and prints the same line."""

import argparse
import statistics
import time
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel

WARM_UP_STEPS = 3
HEAD_WIDTH = 64


def heads_of(x: Tensor) -> Tensor:
    return x.unflatten(2, (-1, HEAD_WIDTH)).transpose(1, 2)


def attend(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    # Only flash attention takes grouped heads, and that has no float32.
    group = q.size(1) // k.size(1)
    if group > 1:
        k, v = k.repeat_interleave(group, 1), v.repeat_interleave(group, 1)
    heads = functional.scaled_dot_product_attention(q, k, v, is_causal=True)
    return heads.transpose(1, 2).flatten(2)


class Gpt2Block(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.qkv = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 3 * width))
        self.out = nn.Linear(width, width)
        mlp = nn.Linear(width, 4 * width), nn.GELU("tanh"), nn.Linear(4 * width, width)
        self.mlp = nn.Sequential(nn.LayerNorm(width), *mlp)

    def forward(self, x: Tensor) -> Tensor:
        x = x + self.out(attend(*map(heads_of, self.qkv(x).chunk(3, 2))))
        return x + self.mlp(x)


class LlamaBlock(nn.Module):
    def __init__(self, width: int, key_width: int, inner: int, tokens: int) -> None:
        super().__init__()
        self.attention_norm, self.mlp_norm = nn.RMSNorm(width, 1e-6), nn.RMSNorm(width, 1e-6)
        self.q, self.k, self.v, self.out, self.gate, self.up = (
            nn.Linear(width, size, bias=False)
            for size in (width, key_width, key_width, width, inner, inner)
        )
        self.down = nn.Linear(inner, width, bias=False)
        speeds = 10000 ** -(torch.arange(0, HEAD_WIDTH, 2) / HEAD_WIDTH)
        angles = torch.outer(torch.arange(tokens), speeds)
        self.cos, self.sin = angles.cos(), angles.sin()

    def rotated(self, x: Tensor) -> Tensor:
        a, b = heads_of(x).chunk(2, 3)
        return torch.cat([a * self.cos - b * self.sin, b * self.cos + a * self.sin], 3)

    def forward(self, x: Tensor) -> Tensor:
        h = self.attention_norm(x)
        q, k, v = self.rotated(self.q(h)), self.rotated(self.k(h)), heads_of(self.v(h))
        x = x + self.out(attend(q, k, v))
        h = self.mlp_norm(x)
        return x + self.down(functional.silu(self.gate(h)) * self.up(h))


@dataclass
class Workload:
    gpt2: bool
    vocabulary: int
    layers: int
    rows: int
    tokens: int
    penalty: float = 0


WORKLOADS = {
    "gpt2": Workload(True, 50257, 12, 8, 1024),
    "llama": Workload(False, 49152, 30, 8, 512),
    "llama-penalty": Workload(False, 49152, 8, 1, 2048, 0.1),
}


class Model(nn.Module):
    """Called with input embeddings and their targets, it gives the loss."""

    def __init__(self, work: Workload) -> None:
        super().__init__()
        width = 768 if work.gpt2 else 576
        # As in shardgrad, the rows of the logits are then a multiple of 16 bytes apart.
        padded = work.vocabulary + -work.vocabulary % 8
        self.words = nn.Parameter(0.02 * torch.randn(padded, width))
        self.places = nn.Parameter(0.02 * torch.randn(1024, width)) if work.gpt2 else None
        blocks = (
            Gpt2Block(width) if work.gpt2 else LlamaBlock(width, 192, 1536, work.tokens)
            for _ in range(work.layers)
        )
        norm = nn.LayerNorm(width) if work.gpt2 else nn.RMSNorm(width, 1e-6)
        self.blocks = nn.Sequential(*blocks, norm)

    def forward(self, x: Tensor, targets: Tensor) -> Tensor:
        if self.places is not None:
            x = x + self.places[: x.size(1)]
        logits = functional.linear(self.blocks(x), self.words)
        return functional.cross_entropy(logits.flatten(0, 1), targets.flatten())


def loss_of(forward: Callable[..., Tensor], words: Tensor, ids: Tensor, work: Workload) -> Tensor:
    x = functional.embedding(ids[:, :-1], words)
    # No other attention has a second derivative.
    kernels = sdpa_kernel(SDPBackend.MATH) if work.penalty else nullcontext()
    with kernels, torch.autocast(ids.device.type, torch.bfloat16, enabled=work.gpt2):
        loss = forward(x, ids[:, 1:])
    if not work.penalty:
        return loss
    return loss + work.penalty * torch.autograd.grad(loss, x, create_graph=True)[0].square().sum()


def measure(work: Workload, compiled: bool, steps: int, device: torch.device) -> str:
    on_gpu = device.type == "cuda"
    with device:
        model = Model(work)
    forward = torch.compile(model) if compiled else model
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4, fused=True)
    synchronize = torch.cuda.synchronize if on_gpu else torch.cpu.synchronize
    times = []
    for step in range(-WARM_UP_STEPS, steps):
        if step == 0 and on_gpu:
            torch.cuda.reset_peak_memory_stats()
        ids = torch.randint(work.vocabulary, (work.rows, work.tokens + 1), device=device)
        synchronize()
        start = time.perf_counter()
        optimizer.zero_grad()
        loss_of(forward, model.words, ids, work).backward()
        optimizer.step()
        synchronize()
        times.append(1000 * (time.perf_counter() - start))
    median = statistics.median(times[WARM_UP_STEPS:])
    peak = torch.cuda.max_memory_allocated() >> 20 if on_gpu else "?"
    parameters = sum(map(torch.numel, model.parameters()))
    return f"{median:8.1f} ms {peak:>6} MiB {parameters:10} parameters"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workload", choices=WORKLOADS)
    parser.add_argument("mode", choices=["eager", "compiled"])
    parser.add_argument("--steps", type=int, default=11)
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    parser.add_argument("--small", action="store_true", help="one layer and 16 tokens")
    arguments = parser.parse_args()

    work = WORKLOADS[arguments.workload]
    if arguments.small:
        work.layers, work.rows, work.tokens = 1, 1, 16
    torch.set_float32_matmul_precision("high")  # TF32
    compiled = arguments.mode == "compiled"
    try:
        result = measure(work, compiled, arguments.steps, torch.device(arguments.device))
    except RuntimeError as error:
        if not (compiled and work.penalty):
            raise
        result = f"fails: {str(error).splitlines()[0]}"
    print(f"{arguments.workload:14} {'PyTorch ' + arguments.mode:17} {result}")


if __name__ == "__main__":
    main()
