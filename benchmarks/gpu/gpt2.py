#!/usr/bin/env python3
"""Times a training step of GPT-2 in eager PyTorch, unsharded, on one GPU. See gpt2.cpp."""

import statistics
import time

import torch
from torch import Tensor, nn
from torch.nn import functional

VOCABULARY, CONTEXT, LAYERS, WIDTH, HEADS = 50257, 1024, 12, 768, 12
WARM_UP_STEPS, STEPS = 3, 11


class Attention(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.qkv = nn.Linear(WIDTH, 3 * WIDTH)
        self.out = nn.Linear(WIDTH, WIDTH)

    def forward(self, x: Tensor) -> Tensor:
        parts = self.qkv(x).split(WIDTH, 2)
        q, k, v = (part.unflatten(2, (HEADS, -1)).transpose(1, 2) for part in parts)
        heads = functional.scaled_dot_product_attention(q, k, v, is_causal=True)
        result: Tensor = self.out(heads.transpose(1, 2).flatten(2))
        return result


class Gpt(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.wte = nn.Parameter(0.02 * torch.randn(VOCABULARY, WIDTH))
        self.wpe = nn.Parameter(0.02 * torch.randn(CONTEXT, WIDTH))
        self.branches = nn.ModuleList()
        for _ in range(LAYERS):
            mlp = nn.Linear(WIDTH, 4 * WIDTH), nn.GELU("tanh"), nn.Linear(4 * WIDTH, WIDTH)
            self.branches.append(nn.Sequential(nn.LayerNorm(WIDTH), Attention()))
            self.branches.append(nn.Sequential(nn.LayerNorm(WIDTH), *mlp))
        self.ln_f = nn.LayerNorm(WIDTH)

    def forward(self, inputs: Tensor, targets: Tensor) -> Tensor:
        x = functional.embedding(inputs, self.wte) + self.wpe[: inputs.size(1)]
        for branch in self.branches:
            x = x + branch(x)
        logits = functional.linear(self.ln_f(x), self.wte)
        return functional.cross_entropy(logits.flatten(0, 1), targets.flatten())


def measure(precision: str, batch: int, length: int) -> None:
    torch.backends.cuda.matmul.allow_tf32 = precision == "tf32"
    model = Gpt()
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4, fused=True)
    torch.cuda.reset_peak_memory_stats()
    times = []
    for _ in range(WARM_UP_STEPS + STEPS):
        ids = torch.randint(VOCABULARY, (batch, length + 1))
        torch.cuda.synchronize()
        start = time.perf_counter()
        optimizer.zero_grad()
        with torch.autocast("cuda", torch.bfloat16, enabled=precision == "bf16"):
            loss = model(ids[:, :-1], ids[:, 1:])
        loss.backward()
        optimizer.step()
        torch.cuda.synchronize()
        times.append(1000 * (time.perf_counter() - start))
    median = statistics.median(times[WARM_UP_STEPS:])
    peak = torch.cuda.max_memory_allocated() >> 20
    print(f"PyTorch    {precision:7}  {batch} x {length:4} tokens  {median:7.1f} ms  {peak:6} MiB")


if __name__ == "__main__":
    print(f"PyTorch {torch.__version__} on {torch.cuda.get_device_name()}")
    torch.set_default_device("cuda")
    for name in ("float32", "tf32", "bf16"):
        measure(name, 2, 128)
        measure(name, 8, 1024)
