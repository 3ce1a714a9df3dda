#!/usr/bin/env python3
"""Times transforms and scatters beside PyTorch's, forward and backward, on one thread."""

import argparse
import functools
import statistics
import time
from collections.abc import Callable

import runs
import torch
from torch import Tensor

Case = tuple[tuple[int, ...], Callable[[Tensor], Tensor], torch.dtype]


def cases() -> dict[str, Case]:
    """Those of operators.cpp."""
    fft, real, pairs = torch.fft, torch.float32, torch.complex64
    found: dict[str, Case] = {
        "rfft, 4,096": ((4096,), fft.rfft, real),
        "rfft, 64 × 4,096": ((64, 4096), fft.rfft, real),
        "rfft, 1,024 × 256": ((1024, 256), fft.rfft, real),
        "rfft, 256 × 1,000": ((256, 1000), fft.rfft, real),
        "irfft, 1,024 × 256": ((1024, 129), fft.irfft, pairs),
        "fft, 256 × 1,024": ((256, 1024), fft.fft, pairs),
        "fft, 256 × 1,009": ((256, 1009), fft.fft, pairs),
        "rfftn, 64 of 128 × 128": ((64, 128, 128), fft.rfft2, real),
        "rfftn, 64 × 64 × 64": ((64, 64, 64), fft.rfftn, real),
    }
    nodes, edges = torch.randn(10_000, 64), (100_000, 64)
    for kind, width in [("rows", 1), ("elements", edges[1])]:
        index = torch.randint(len(nodes), (edges[0], width)).expand(edges)
        found[f"scatter_add, {kind}"] = edges, functools.partial(nodes.scatter_add, 0, index), real
        for reduction in ["mean", "amax", "prod"]:
            op = functools.partial(nodes.scatter_reduce, 0, index, reduce=reduction)
            found[f"scatter_reduce {reduction}, {kind}"] = edges, op, real
    return found


def milliseconds(case: Case) -> float:
    shape, f, dtype = case
    x = torch.randn(shape, dtype=dtype, requires_grad=True)
    g = torch.randn_like(f(x))
    times: list[float] = []
    while sum(times) < 200 or len(times) < 5:
        start = time.perf_counter()
        torch.autograd.grad(f(x), x, g)
        times.append(1000 * (time.perf_counter() - start))
    return statistics.median(times)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=3)
    torch.set_num_threads(1)
    theirs = cases()
    times: dict[str, list[tuple[float, float]]] = {name: [] for name in theirs}
    for _ in range(parser.parse_args().repeats):
        ours = runs.figures_of([runs.program("shardgrad_operators"), "--device=cpu", "--threads=1"])
        for name, case in theirs.items():
            times[name].append((ours[name], milliseconds(case)))
    rows = [
        [
            name,
            runs.spread([a for a, _ in pairs], " ms"),
            runs.spread([a / b for a, b in pairs], "×"),
        ]
        for name, pairs in times.items()
    ]
    runs.print_table(["op", "shardgrad", "against PyTorch's time"], rows)


if __name__ == "__main__":
    main()
