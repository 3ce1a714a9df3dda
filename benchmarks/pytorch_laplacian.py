#!/usr/bin/env python3
"""Times a step on a 100-dimensional Laplacian in each of torch.func's ways, on one thread.

`shardgrad_derivatives laplacian` has the same network and points.
"""

import time

import torch
from torch import Tensor, nn
from torch.func import grad, hessian, jacrev, jvp, vjp, vmap

torch.set_num_threads(1)
hidden = [module for _ in range(3) for module in (nn.Linear(128, 128), nn.Tanh())]
net = nn.Sequential(nn.Linear(100, 128), nn.Tanh(), *hidden, nn.Linear(128, 1))
points = torch.randn(256, 100)
directions = torch.eye(100).unsqueeze(1).expand(100, 256, 100)


def total(x: Tensor) -> Tensor:
    y: Tensor = net(x)
    return y.sum()


def trace(matrices: Tensor) -> Tensor:
    return matrices.diagonal(dim1=1, dim2=2).sum(1)


def forward_over_reverse() -> Tensor:
    return trace(vmap(lambda v: jvp(grad(total), (points,), (v,))[1], out_dims=1)(directions))


def reverse_over_reverse() -> Tensor:
    return trace(vmap(vjp(grad(total), points)[1], out_dims=1)(directions)[0])


def forward_over_forward() -> Tensor:
    def bend(v: Tensor) -> Tensor:
        twice: Tensor = jvp(lambda x: jvp(net, (x,), (v,))[1], (points,), (v,))[1]
        return twice

    bends: Tensor = vmap(bend)(directions)
    return bends.sum(0)


WAYS = {
    "hessian": lambda: trace(vmap(hessian(total))(points)),
    "jacrev of jacrev": lambda: trace(vmap(jacrev(jacrev(total)))(points)),
    "jvp of grad": forward_over_reverse,
    "vjp of grad": reverse_over_reverse,
    "jvp of jvp": forward_over_forward,
}

if __name__ == "__main__":
    for name, way in WAYS.items():
        times = []
        for _ in range(4):
            start = time.perf_counter()
            way().square().mean().backward()
            times.append(time.perf_counter() - start)
        print(f"| {name} | {1000 * min(times):.0f} ms |")
