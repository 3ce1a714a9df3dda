#!/usr/bin/env python3
"""Runs shardgrad and PyTorch in turn on 2 CPU ranks, several times, and prints tables.

It needs a Python with PyTorch and transformers, and the benchmarks in build/bin. Builds of PyTorch
differ in their BLAS, so run pytorch_matmul.py in each that you have, and take the fastest.
"""

import argparse
import statistics
import sys
import tempfile
from collections import defaultdict

import runs

OURS = "shardgrad"
# PyTorch's settings, by their flags for pytorch_side.py.
RIVALS = {
    "DDP": ["ddp"],
    "DDP, compiled": ["ddp", "--compile"],
    "FSDP2": ["fsdp2"],
    "FSDP2, compiled": ["fsdp2", "--compile"],
}
# Short steps are timed more often.
STEP_FACTORS = {"mlp-penalty": 500, "gpt-small": 3, "resnet": 3}
# How far the losses, and each parameter's gradients, may differ as a share of PyTorch's.
TOLERANCES = {"losses": 1e-5, "gradients": 1e-4}
# Rounding turns one ReLU in a million on or off, which moves a gradient by the root of that share.
RESNET_TOLERANCES = TOLERANCES | {"gradients": 1e-2}


class Comparison:
    def __init__(self, workload: str, steps: int, repeats: int) -> None:
        self.workload = workload
        self.steps = steps * STEP_FACTORS.get(workload, 1)
        self.results: dict[str, list[runs.Figures]] = defaultdict(list)
        self.failures: dict[str, str] = {}
        self.peaks: list[float] = []
        self.products: list[float] = []
        self.differences, self.flops = self.check()
        for _ in range(repeats):
            self.run_round([side for side in RIVALS if side not in self.failures])

    def check(self) -> tuple[dict[str, float], float]:
        """How far the sides' results differ on the same weights and batch, and a step's flops."""
        with tempfile.TemporaryDirectory() as folder:
            file = f"{folder}/step.safetensors"
            ours = runs.shardgrad(self.workload, 1, f"--check={file}")
            theirs = runs.figures_of([*runs.script("pytorch_check.py"), self.workload, file])
        print(self.workload, ours, theirs, file=sys.stderr)
        differences = {
            "losses": abs(ours["loss"] / theirs["loss"] - 1),
            "gradients": theirs["gradient_difference"],
        }
        tolerances = RESNET_TOLERANCES if self.workload == "resnet" else TOLERANCES
        close = all(differences[key] < most for key, most in tolerances.items())
        if ours["parameters"] != theirs["parameters"] or not close:
            sys.exit(f"{self.workload}: the two sides differ")
        return differences, theirs["flops"]

    def run_round(self, rivals: list[str]) -> None:
        self.peaks.append(runs.figures_of(runs.on_ranks(2, "shardgrad_peak"))["gigaflops"])
        self.products.append(runs.figures_of(runs.script("pytorch_matmul.py"))["gigaflops"])
        self.note(OURS, runs.shardgrad(self.workload, self.steps))
        for side in rivals:
            try:
                self.note(side, runs.pytorch(self.workload, self.steps, *RIVALS[side]))
            except runs.Failure as failure:
                if side == "DDP" or side in self.results or not failure.cause:
                    raise
                self.failures[side] = failure.cause

    def note(self, side: str, figures: runs.Figures) -> None:
        print(self.workload, side, figures, file=sys.stderr)
        self.results[side].append(figures)

    def fastest(self, family: str) -> str | None:
        """The setting of DDP or FSDP2 with the least median time, if any ran."""
        sides = [side for side in self.results if side.startswith(family)]
        return min(sides, key=lambda side: statistics.median(self.times(side)), default=None)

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
    products = [rate for comparison in done for rate in comparison.products]
    print(f"PyTorch multiplies large matrices at {runs.spread(products, ' GFLOP/s')}.")
    for key in TOLERANCES:
        print(f"The {key} differ by {max(c.differences[key] for c in done):.1e} at most.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workloads", nargs="+", choices=runs.WORKLOADS, default=runs.WORKLOADS)
    parser.add_argument("--steps", type=int, default=3, help="timed steps in a long run")
    parser.add_argument("--repeats", type=int, default=3, help="rounds of runs")
    arguments = parser.parse_args()
    if min(arguments.steps, arguments.repeats) < 1:
        parser.error("--steps and --repeats must be 1 or more")
    done: list[Comparison] = []
    try:
        for name in arguments.workloads:
            done.append(Comparison(name, arguments.steps, arguments.repeats))
    finally:
        if done:  # a late failure must not cost the workloads before it
            report(done)


if __name__ == "__main__":
    main()
