#!/usr/bin/env python3
"""Compares shardgrad with PyTorch's FSDP2 on two hosts with a slow link, as a Markdown table.

The link gets the rate at which a fully sharded step's bytes take as long as its computing, which is
the time of a step when the ranks are separate jobs that run at once. It needs root.
"""

import argparse
import statistics
from concurrent.futures import ThreadPoolExecutor

import runs

MODEL_BITS = 16 * 512 * 512 * 32
PROGRAM = runs.program("shardgrad_link")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ranks", type=int, default=4, help="on each host")
    parser.add_argument("--rows", type=int, default=1024, help="a rank's batch")
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse_args()
    ranks, size = arguments.ranks, ["--rows", str(arguments.rows), "--steps", "5"]

    def on_hosts(rate: str, command: list[str]) -> runs.Figures:
        launcher = [str(runs.ROOT / "scripts/dev/two-hosts"), rate, str(ranks)]
        return runs.figures_of([*launcher, *command, *size])

    def compute_ms() -> float:
        alone = [[PROGRAM, "--device", "cpu", *size]] * (2 * ranks)
        with ThreadPoolExecutor(len(alone)) as pool:
            return statistics.median(run["step_ms"] for run in pool.map(runs.figures_of, alone))

    ours = [PROGRAM, "--device", "cpu"]
    theirs = runs.script("pytorch_link.py")
    by_host = ["--group-size", str(ranks)]
    sides = {
        "shardgrad, fully sharded": ours,
        "shardgrad, a group a host": ours + by_host,
        "FSDP2, fully sharded": theirs,
        "FSDP2, hybrid": theirs + by_host,
    }
    bits_each_way = on_hosts("10gbit", ours)["models_on_link"] * MODEL_BITS / 2
    results: dict[str, list[tuple[float, float]]] = {name: [] for name in sides}
    for _ in range(arguments.repeats):
        computing = compute_ms()
        rate = f"{bits_each_way / computing / 1000:.0f}mbit"
        print(f"computing takes {computing:.0f} ms, and so does the link at {rate}", flush=True)
        for name, command in sides.items():
            figures = on_hosts(rate, command)
            results[name].append((figures["models_on_link"], figures["step_ms"] / computing))
            print(f"  {name}: {figures['step_ms']:.0f} ms", flush=True)

    print("\n| | models on the link a step | a step's time over the compute time |\n|---|---|---|")
    for name, rows in results.items():
        models, slowdown = map(statistics.median, zip(*rows, strict=True))
        print(f"| {name} | {models:.2f} | {slowdown:.2f} |")


if __name__ == "__main__":
    main()
