#!/usr/bin/env python3
"""Times a workload of shardgrad_gpu_bench in PyTorch, and prints the same line."""

import argparse
import statistics
import time

import torch
from pytorch_workloads import FIRST_ORDER, WORKLOADS, Setting

WARM_UP_STEPS = 3


def measure(workload: str, setting: Setting, steps: int, device: torch.device) -> str:
    on_gpu = device.type == "cuda"
    with device:
        step = WORKLOADS[workload](setting)
    synchronize = torch.cuda.synchronize if on_gpu else torch.cpu.synchronize
    times = []
    for i in range(-WARM_UP_STEPS, steps):
        if i == 0 and on_gpu:
            torch.cuda.reset_peak_memory_stats()
        start = time.perf_counter()
        step()
        synchronize()
        times.append(1000 * (time.perf_counter() - start))
    median = statistics.median(times[WARM_UP_STEPS:])
    peak = torch.cuda.max_memory_allocated() >> 20 if on_gpu else "?"
    return f"{median:8.1f} ms {peak:>6} MiB, measured on {'a GPU' if on_gpu else 'the CPU'}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("mode", choices=["eager", "compiled"])
    parser.add_argument("workload", choices=WORKLOADS)
    parser.add_argument("--steps", type=int, default=11, help="timed steps")
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    parser.add_argument("--small", action="store_true", help="a small model and batch")
    arguments = parser.parse_args()
    if arguments.steps < 1:
        parser.error("--steps must be at least 1")
    if arguments.device == "cuda" and not torch.cuda.is_available():
        parser.error("this PyTorch finds no GPU; add --device cpu --small to try the program out")

    torch.set_float32_matmul_precision("high")  # TF32
    torch.backends.cudnn.benchmark = True
    workload, setting = arguments.workload, Setting(arguments.small, arguments.mode == "compiled")
    # What PyTorch cannot do is a result, and any other error is ours.
    try:
        result = measure(workload, setting, arguments.steps, torch.device(arguments.device))
    except torch.OutOfMemoryError:
        result = "runs out of memory"
    except RuntimeError as error:
        if not setting.compiled or workload in FIRST_ORDER:
            raise
        result = f"fails: {str(error).splitlines()[0][:100]}"
    print(f"{workload:20} {'PyTorch ' + arguments.mode:17} {result}")


if __name__ == "__main__":
    main()
