#!/usr/bin/env python3
"""Runs shardgrad and PyTorch in turn on 2 CPU ranks, several times, and prints tables of the results.

It needs a Python with PyTorch and transformers, and the benchmarks in build/bin.
"""

import argparse
import statistics
import sys
import tempfile
from collections import defaultdict

import runs

WORKLOADS = ["mlp-penalty", "gpt-small", "gpt2", "bert-penalty"]
WORKLOADS += ["llama", "llama-lora", "llama-penalty", "resnet"]
OURS = "shardgrad"
# PyTorch's settings, by their flags for pytorch_side.py.
RIVALS = {
    "DDP": ["ddp"],
    "DDP, compiled": ["ddp", "--compile"],
    "FSDP2": ["fsdp2"],
    "FSDP2, compiled": ["fsdp2", "--compile"],
}
# A step of the MLP is too short to time ten of.
SHORT_STEP_FACTOR = 200
# How far the two sides' losses and gradient norms may differ, as a share of PyTorch's.
TOLERANCE = 1e-4


class Comparison:
    def __init__(self, workload: str, steps: int, repeats: int) -> None:
        self.workload = workload
        self.steps = steps * (SHORT_STEP_FACTOR if workload == "mlp-penalty" else 1)
        self.results: dict[str, list[runs.Figures]] = defaultdict(list)
        self.failures: dict[str, str] = {}
        self.peaks: list[float] = []
        self.difference, self.flops = self.check()
        self.run_round(list(RIVALS))
        for _ in range(1, repeats):
            self.run_round([side for side in map(self.fastest, ["DDP", "FSDP2"]) if side])

    def check(self) -> tuple[float, float]:
        """How far the sides' results differ on the same weights and batch, and a step's flops."""
        with tempfile.TemporaryDirectory() as folder:
            file = f"{folder}/step.safetensors"
            ours = runs.shardgrad(self.workload, 1, f"--check={file}", ranks=1)
            script = str(runs.ROOT / "benchmarks/pytorch_check.py")
            theirs = runs.figures_of([sys.executable, script, self.workload, file])
        differences = [abs(ours[key] / theirs[key] - 1) for key in ["loss", "gradient_norm"]]
        if ours["parameters"] != theirs["parameters"] or not all(d < TOLERANCE for d in differences):
            sys.exit(f"{self.workload}: the two sides differ: {ours} and {theirs}")
        return max(differences), theirs["flops"]

    def run_round(self, rivals: list[str]) -> None:
        self.peaks.append(runs.figures_of(runs.on_ranks(2, "shardgrad_peak"))["gigaflops"])
        self.note(OURS, runs.shardgrad(self.workload, self.steps))
        for side in rivals:
            try:
                self.note(side, runs.pytorch(self.workload, self.steps, *RIVALS[side]))
            except runs.Failure as failure:
                if side == "DDP" or side in self.results:
                    raise
                self.failures[side] = failure.cause

    def note(self, side: str, figures: runs.Figures) -> None:
        print(self.workload, side, figures, file=sys.stderr)
        self.results[side].append(figures)

    def fastest(self, family: str) -> str | None:
        """The setting of DDP or FSDP2 that won the first round."""
        sides = [side for side in self.results if side.startswith(family)]
        return min(sides, key=lambda side: self.times(side)[0], default=None)

    def times(self, side: str) -> list[float]:
        return [run["step_ms"] for run in self.results[side]]

    def memory(self, side: str) -> float:
        return statistics.median(run["peak_rss_mib"] for run in self.results[side])

    def cost(self, side: str) -> str:
        if side in self.failures:
            return "fails"
        scale, unit = (1, " ms") if self.times(OURS)[0] < 100 else (1000, " s")
        time = runs.spread([time / scale for time in self.times(side)], unit)
        return f"{time}, {self.memory(side):.0f} MiB"

    def speed_over(self, family: str) -> str:
        if not (side := self.fastest(family)):
            return "it fails"
        pairs = zip(self.times(OURS), self.times(side), strict=True)
        return runs.spread([theirs / ours for ours, theirs in pairs], "×")

    def ratios(self) -> list[str]:
        least = min(self.memory(side) for side in self.results if side.startswith("DDP"))
        gigaflops = self.flops / statistics.median(self.times(OURS)) / 1e6
        speeds = [self.speed_over(family) for family in ["DDP", "FSDP2"]]
        share = gigaflops / statistics.median(self.peaks)
        return [*speeds, f"{self.memory(OURS) / least:.2f}", f"{share:.0%}"]


def report(done: list[Comparison]) -> None:
    heads = ["speed over DDP", "speed over FSDP2", "memory against DDP", "share of the peak"]
    runs.print_table(["workload", *heads], [[f"`{c.workload}`", *c.ratios()] for c in done])
    sides = [OURS, *RIVALS]
    runs.print_table(["workload", *sides], [[f"`{c.workload}`", *map(c.cost, sides)] for c in done])
    for comparison in done:
        for side, cause in comparison.failures.items():
            print(f"{comparison.workload}, {side}: {cause}")
    peaks = [peak for comparison in done for peak in comparison.peaks]
    print(f"A core's peak is {runs.spread(peaks, ' GFLOP/s')}.")
    print(f"Losses and gradient norms differ by {max(c.difference for c in done):.1e} at most.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workloads", nargs="+", choices=WORKLOADS, default=WORKLOADS)
    parser.add_argument("--steps", type=int, default=10, help="timed steps in a run")
    parser.add_argument("--repeats", type=int, default=3, help="rounds of runs")
    arguments = parser.parse_args()
    if min(arguments.steps, arguments.repeats) < 1:
        parser.error("--steps and --repeats must be 1 or more")
    report([Comparison(name, arguments.steps, arguments.repeats) for name in arguments.workloads])


if __name__ == "__main__":
    main()
