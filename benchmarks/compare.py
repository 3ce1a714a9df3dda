#!/usr/bin/env python3
"""Runs shardgrad and PyTorch in turn on 2 CPU ranks, several times, and prints a table of ratios.

It needs a Python with PyTorch, and shardgrad_bench in build/bin.
"""

import argparse
import statistics
import sys

import runs

# PyTorch's FSDP2 fails on a gradient penalty, so those workloads have no figure for it.
RIVALS = {
    "mlp-penalty": ["ddp"],
    "gpt-small": ["ddp", "fsdp2"],
    "gpt2": ["ddp", "fsdp2"],
    "bert-penalty": ["ddp"],
}
# A step of the MLP is too short to time ten of.
SHORT_STEP_FACTOR = 200

Results = dict[str, list[runs.Figures]]


def measure(workload: str, steps: int, repeats: int) -> Results:
    steps *= SHORT_STEP_FACTOR if workload == "mlp-penalty" else 1
    results: Results = {side: [] for side in ["shardgrad", *RIVALS[workload]]}
    for _ in range(repeats):
        for side, figures in results.items():
            ours = side == "shardgrad"
            run = runs.shardgrad(workload, steps) if ours else runs.pytorch(workload, side, steps)
            print(workload, side, run, file=sys.stderr)
            figures.append(run)
    if len({figures[0]["parameters"] for figures in results.values()}) > 1:
        sys.exit(f"{workload}: the two sides' models differ in size")
    return results


def row(workload: str, results: Results) -> list[str]:
    def median(side: str, figure: str) -> float:
        return statistics.median(run[figure] for run in results[side])

    def cost(side: str) -> str:
        if side not in results:
            return "fails"
        return f"{median(side, 'step_ms'):.4g} ms, {median(side, 'peak_rss_mib'):.0f} MiB"

    def speed_over(side: str) -> str:
        if side not in results:
            return ""
        return f"{median(side, 'step_ms') / median('shardgrad', 'step_ms'):.2f}×"

    memory = median("shardgrad", "peak_rss_mib") / median("ddp", "peak_rss_mib")
    costs = [cost(side) for side in ["shardgrad", "fsdp2", "ddp"]]
    return [f"`{workload}`", *costs, speed_over("fsdp2"), speed_over("ddp"), f"{memory:.2f}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workloads", nargs="+", choices=RIVALS, default=list(RIVALS))
    parser.add_argument("--steps", type=int, default=10, help="timed steps in a run")
    parser.add_argument("--repeats", type=int, default=3, help="runs of each side")
    arguments = parser.parse_args()

    heads = ["workload", "shardgrad", "FSDP2", "DDP"]
    heads += ["speed over FSDP2", "speed over DDP", "memory against DDP"]
    table = [heads, ["---"] * len(heads)]
    for workload in arguments.workloads:
        table.append(row(workload, measure(workload, arguments.steps, arguments.repeats)))
    for cells in table:
        print("|", " | ".join(cells), "|")


if __name__ == "__main__":
    main()
