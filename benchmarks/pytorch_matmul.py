#!/usr/bin/env python3
"""Prints the rate of a large float32 product in this PyTorch, on one thread, as one JSON line.

A rate far below that of shardgrad_peak means that its BLAS does not suit the processor. A
comparison with this build would then flatter shardgrad.
"""

import json
import statistics
import timeit

import torch

M, N, K = 1024, 1536, 384


def main() -> None:
    torch.set_num_threads(1)
    a, b, c = torch.randn(M, K), torch.randn(K, N), torch.empty(M, N)
    seconds = timeit.repeat(lambda: torch.mm(a, b, out=c), number=1, repeat=51)
    print(json.dumps({"gigaflops": round(2 * M * N * K / statistics.median(seconds) / 1e9, 1)}))


if __name__ == "__main__":
    main()
