#!/usr/bin/env python3
"""Times PyTorch's FSDP2 on the workload of shardgrad_link, and prints the like JSON line.

Start it with scripts/dev/two-hosts, as link.py does.
"""

import argparse
import json
import os
import statistics
import time
from pathlib import Path

import torch
from torch import distributed, nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard

WARM_UP_STEPS, LAYERS, WIDTH = 2, 16, 512


def bytes_on_link() -> int:
    counters = Path("/sys/class/net/wire/statistics")
    return sum(int((counters / f"{way}_bytes").read_text()) for way in ["rx", "tx"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=5)
    parser.add_argument("--rows", type=int, default=8)
    parser.add_argument("--group-size", type=int, default=0)
    arguments = parser.parse_args()

    rank, ranks = (int(os.environ[f"OMPI_COMM_WORLD_{name}"]) for name in ["RANK", "SIZE"])
    os.environ["GLOO_SOCKET_IFNAME"] = "wire"
    torch.set_num_threads(1)
    distributed.init_process_group("gloo", "tcp://10.0.0.1:29500", rank=rank, world_size=ranks)
    if size := arguments.group_size:
        mesh = init_device_mesh("cpu", (ranks // size, size), mesh_dim_names=("replicas", "group"))
    else:
        mesh = init_device_mesh("cpu", (ranks,))
    torch.manual_seed(0)
    layers = [nn.Sequential(nn.Linear(WIDTH, WIDTH, bias=False), nn.ReLU()) for _ in range(LAYERS)]
    model = nn.Sequential(*layers)
    for part in [*layers, model]:
        fully_shard(part, mesh=mesh)
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-3)
    batch = torch.randn(arguments.rows, WIDTH)

    def step_ms() -> float:
        start = time.perf_counter()
        model(batch).square().mean().backward()
        optimizer.step()
        optimizer.zero_grad()
        return 1000 * (time.perf_counter() - start)

    for _ in range(WARM_UP_STEPS):
        step_ms()
    before = bytes_on_link()
    times = [step_ms() for _ in range(arguments.steps)]
    models = (bytes_on_link() - before) / arguments.steps / (LAYERS * WIDTH * WIDTH * 4)
    if rank == 0:
        figures = {"step_ms": statistics.median(times), "models_on_link": models}
        print(json.dumps(figures), flush=True)
    distributed.barrier()
    os._exit(0)  # gloo can hang in its own teardown


if __name__ == "__main__":
    main()
