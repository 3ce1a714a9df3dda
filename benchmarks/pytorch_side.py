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

import torch
from pytorch_workloads import WORKLOADS, Workload
from torch import Tensor, distributed, nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard

WARM_UP_STEPS = 2


def distributed_as(mode: str, workload: Workload) -> nn.Module:
    """Each in its fastest setting. So FSDP2 keeps all that it gathers until the backward pass."""
    if mode == "ddp":
        workload.to(memory_format=torch.channels_last)  # which FSDP2 refuses for weights
        return nn.parallel.DistributedDataParallel(
            workload, gradient_as_bucket_view=True, broadcast_buffers=False
        )
    mesh = init_device_mesh("cpu", (distributed.get_world_size(),))
    for part in [*workload.units(), workload]:
        fully_shard(part, mesh=mesh, reshard_after_forward=False)
    return workload


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workload", choices=WORKLOADS)
    parser.add_argument("mode", choices=["ddp", "fsdp2"])
    parser.add_argument("--steps", type=int, default=10)
    parser.add_argument("--compile", action="store_true", help="compile each layer, and the loss")
    arguments = parser.parse_args()

    torch.set_num_threads(1)
    distributed.init_process_group("gloo")
    torch.manual_seed(0)
    workload = WORKLOADS[arguments.workload]()
    if arguments.compile:
        workload.compile_parts()
    model = distributed_as(arguments.mode, workload)
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4, fused=True)
    torch.manual_seed(distributed.get_rank() + 1)

    def step_ms(batch: list[Tensor]) -> float:
        start = time.perf_counter()
        optimizer.zero_grad()
        model(*batch).backward()
        optimizer.step()
        return 1000 * (time.perf_counter() - start)

    times = [step_ms(workload.draw_batch()) for _ in range(WARM_UP_STEPS + arguments.steps)]
    peak_kib = torch.tensor(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)
    distributed.all_reduce(peak_kib, distributed.ReduceOp.MAX)
    if distributed.get_rank() == 0:
        median = statistics.median(times[WARM_UP_STEPS:])
        print(json.dumps({"step_ms": median, "peak_rss_mib": int(peak_kib) >> 10}), flush=True)
    distributed.barrier()
    os._exit(0)  # gloo can hang in its own teardown


if __name__ == "__main__":
    main()
