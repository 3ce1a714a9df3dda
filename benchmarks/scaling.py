#!/usr/bin/env python3
"""Measures how shardgrad's time and memory scale, for docs/performance.md.

It needs shardgrad_bench in build/bin, and matplotlib for the chart of memory.
"""

import argparse
import json
import statistics
import tempfile
from collections.abc import Callable

import runs


def matmul_share() -> None:
    """The share of rank 0's last step that its trace puts in matmuls, attention included."""
    for workload in runs.WORKLOADS:
        with tempfile.NamedTemporaryFile("r") as file:
            runs.shardgrad(workload, 1, trace=file.name)
            spans = [e for e in json.load(file) if e["pid"] == 0 and e["ph"] == "X"]
        start = [e["ts"] for e in spans if e["name"] == "zero_grad"][-1]
        end = [e["ts"] for e in spans if e["name"].startswith("all_reduce")][0]
        step = [e for e in spans if start <= e["ts"] < end]
        matmul, wait = (sum(e["dur"] for e in step if e["cat"] == c) for c in ["matmul", "wait"])
        print(f"{workload}: matmuls {matmul / (end - start):.0%}, waits {wait / (end - start):.0%}")


def depth() -> None:
    """A unit for each parameter, so that ten times the depth is ten times the units too."""
    for layers in [3, 30]:
        run = runs.shardgrad("gpt-small", 3, f"--layers={layers}", "--unit-bytes=0")
        print(f"{layers} layers: {run['step_ms']:.0f} ms, {run['gathers']:.0f} gathers")


def threads() -> None:
    """The medians of three runs of each, in turn."""
    times = [runs.shardgrad("gpt-small", 4, f"--threads={n}", ranks=1) for n in [1, 2] * 3]
    one, two = (statistics.median(run["step_ms"] for run in times[i::2]) for i in [0, 1])
    print(f"gpt-small: {one:.0f} ms on one thread, {two:.0f} ms on two, {one / two:.2f}×")


def bfloat16() -> None:
    """Three runs in each type, in turn."""
    for workload in ["gpt-small", "gpt2", "llama"]:
        done = [runs.shardgrad(workload, 3, f"--dtype={t}") for t in ["float32", "bf16"] * 3]
        pairs = list(zip(done[::2], done[1::2], strict=True))
        time, peak = (
            runs.spread([narrow[key] / wide[key] for wide, narrow in pairs], "")
            for key in ["step_ms", "peak_rss_mib"]
        )
        print(f"{workload}: bfloat16 takes {time} of float32's time, and {peak} of its memory")


def memory() -> None:
    from matplotlib import pyplot

    def peak(*flags: str, ranks: int = 2) -> float:
        return runs.shardgrad("gpt2", 1, *flags, ranks=ranks)["peak_rss_mib"]

    by_ranks = {ranks: peak(ranks=ranks) for ranks in [1, 2, 3, 4]}
    by_budget = {mib: peak(f"--gather-budget={mib}MiB") for mib in [0, 200, 350, 500]}
    print("peak RSS in MiB by ranks:", by_ranks, "and by budget in MiB:", by_budget)

    pyplot.rcParams["svg.fonttype"] = "none"
    figure, panels = pyplot.subplots(1, 2, figsize=(8, 2.8), sharey=True, layout="constrained")
    labels = ["ranks, at the default budget", "gather_budget in MiB, on 2 ranks"]
    for panel, label, peaks in zip(panels, labels, [by_ranks, by_budget], strict=True):
        panel.bar_label(panel.bar([str(x) for x in peaks], list(peaks.values()), width=0.6))
        panel.set_xlabel(label)
        panel.spines[["top", "right"]].set_visible(False)
    panels[0].set_ylabel("gpt2: peak RSS in MiB")
    figure.savefig(runs.ROOT / "docs/memory.svg", metadata={"Date": None, "Creator": None})


MEASUREMENTS: dict[str, Callable[[], None]] = {
    "matmuls": matmul_share,
    "depth": depth,
    "threads": threads,
    "bfloat16": bfloat16,
    "memory": memory,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("measurement", choices=MEASUREMENTS)
    MEASUREMENTS[parser.parse_args().measurement]()


if __name__ == "__main__":
    main()
