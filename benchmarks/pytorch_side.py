#!/usr/bin/env python3
"""Times PyTorch on a workload of shardgrad_bench, in the same way, and prints one JSON line.

Start it with torchrun, as compare.py does.
"""

import argparse
import json
import os
import resource
import statistics
import time
from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor, distributed, nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel

WARM_UP_STEPS = 2


class Workload(nn.Module):
    """Called with a batch, it gives the loss. Each of `layers` is a unit of FSDP."""

    layers: nn.ModuleList

    def draw_batch(self) -> Tensor:
        raise NotImplementedError


class Attention(nn.Module):
    def __init__(self, width: int, heads: int, causal: bool) -> None:
        super().__init__()
        self.project = nn.Linear(width, 3 * width)
        self.combine = nn.Linear(width, width)
        self.heads = heads
        self.causal = causal

    def forward(self, x: Tensor) -> Tensor:
        rows, length, width = x.shape
        query, key, value = (
            part.view(rows, length, self.heads, -1).transpose(1, 2)
            for part in self.project(x).split(width, dim=2)
        )
        heads = functional.scaled_dot_product_attention(query, key, value, is_causal=self.causal)
        return self.combine(heads.transpose(1, 2).reshape(x.shape))


class Layer(nn.Module):
    """GPT-2 normalises before each branch, and DistilBERT after each sum."""

    def __init__(self, width: int, heads: int, gpt: bool) -> None:
        super().__init__()
        activation = nn.GELU("tanh" if gpt else "none")
        mlp = nn.Sequential(nn.Linear(width, 4 * width), activation, nn.Linear(4 * width, width))
        self.branches = nn.ModuleList([Attention(width, heads, causal=gpt), mlp])
        self.norms = nn.ModuleList(nn.LayerNorm(width) for _ in self.branches)
        self.gpt = gpt

    def forward(self, x: Tensor) -> Tensor:
        for branch, norm in zip(self.branches, self.norms, strict=True):
            x = x + branch(norm(x)) if self.gpt else norm(x + branch(x))
        return x


class Transformer(Workload):
    def __init__(
        self, words: int, context: int, depth: int, width: int, batch: tuple[int, int], gpt: bool
    ) -> None:
        super().__init__()
        self.words = nn.Embedding.from_pretrained(0.02 * torch.randn(words, width), freeze=False)
        self.places = nn.Embedding.from_pretrained(0.02 * torch.randn(context, width), freeze=False)
        self.layers = nn.ModuleList(Layer(width, width // 64, gpt) for _ in range(depth))
        self.norm = nn.LayerNorm(width)
        self.batch = batch

    def draw_batch(self) -> Tensor:
        return torch.randint(self.words.num_embeddings, self.batch)

    def placed(self, vectors: Tensor) -> Tensor:
        return vectors + self.places(torch.arange(vectors.size(1)))

    def encode(self, x: Tensor) -> Tensor:
        for layer in self.layers:
            x = layer(x)
        return x


class Gpt(Transformer):
    def forward(self, ids: Tensor) -> Tensor:
        hidden = self.norm(self.encode(self.placed(self.words(ids[:, :-1]))))
        logits = hidden.flatten(0, 1) @ self.words.weight.T
        return functional.cross_entropy(logits, ids[:, 1:].reshape(-1))


class BertWithPenalty(Transformer):
    def __init__(self) -> None:
        super().__init__(30522, 512, 6, 768, (4, 64), gpt=False)
        self.classifier = nn.Sequential(nn.Linear(768, 768), nn.ReLU(), nn.Linear(768, 2))

    def forward(self, ids: Tensor) -> Tensor:
        embedded = self.norm(self.placed(self.words(ids)))
        logit = self.classifier(self.encode(embedded)[:, 0])[:, 1]
        loss = functional.binary_cross_entropy_with_logits(logit, torch.ones(len(ids)))
        x = embedded * torch.rand(len(ids)).view(-1, 1, 1)
        with sdpa_kernel(SDPBackend.MATH):  # the only one that can be differentiated twice
            total = self.classifier(self.encode(self.norm(self.placed(x)))[:, 0]).sum()
        slope = torch.autograd.grad(total, x, create_graph=True)[0]
        return loss + 0.1 * ((slope.norm(dim=1) - 1) ** 2).mean()


class MlpWithPenalty(Workload):
    def __init__(self) -> None:
        super().__init__()
        self.layers = nn.ModuleList(nn.Linear(*size) for size in [(10, 100), (100, 100), (100, 1)])

    def draw_batch(self) -> Tensor:
        return torch.randn(32, 10).requires_grad_()

    def forward(self, x: Tensor) -> Tensor:
        y = x
        for i, layer in enumerate(self.layers):
            y = layer(y.relu() if i > 0 else y)
        slope = torch.autograd.grad(y.sum(), x, create_graph=True)[0]
        return y.square().mean() + slope.norm(dim=1).mean()


WORKLOADS: dict[str, Callable[[], Workload]] = {
    "mlp-penalty": MlpWithPenalty,
    "gpt-small": partial(Gpt, 256, 256, 6, 384, (4, 257), gpt=True),
    "gpt2": partial(Gpt, 50257, 1024, 12, 768, (2, 129), gpt=True),
    "bert-penalty": BertWithPenalty,
}


def distributed_as(mode: str, workload: Workload) -> nn.Module:
    if mode == "ddp":
        return nn.parallel.DistributedDataParallel(workload, gradient_as_bucket_view=True)
    mesh = init_device_mesh("cpu", (distributed.get_world_size(),))
    for part in [*workload.layers, workload]:
        fully_shard(part, mesh=mesh)
    return workload


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workload", choices=WORKLOADS)
    parser.add_argument("mode", choices=["ddp", "fsdp2"])
    parser.add_argument("--steps", type=int, default=10)
    arguments = parser.parse_args()

    torch.set_num_threads(1)
    distributed.init_process_group("gloo")
    torch.manual_seed(0)
    workload = WORKLOADS[arguments.workload]()
    parameters = sum(map(torch.numel, workload.parameters()))
    model = distributed_as(arguments.mode, workload)
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4, fused=True)
    torch.manual_seed(distributed.get_rank() + 1)

    def step_ms(batch: Tensor) -> float:
        start = time.perf_counter()
        optimizer.zero_grad()
        model(batch).backward()
        optimizer.step()
        return 1000 * (time.perf_counter() - start)

    times = [step_ms(workload.draw_batch()) for _ in range(WARM_UP_STEPS + arguments.steps)]
    peak_kib = torch.tensor(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)
    distributed.all_reduce(peak_kib, distributed.ReduceOp.MAX)
    if distributed.get_rank() == 0:
        median = statistics.median(times[WARM_UP_STEPS:])
        result = {"parameters": parameters, "step_ms": median, "peak_rss_mib": int(peak_kib) >> 10}
        print(json.dumps(result), flush=True)
    distributed.barrier()
    os._exit(0)  # gloo can hang in its own teardown


if __name__ == "__main__":
    main()
