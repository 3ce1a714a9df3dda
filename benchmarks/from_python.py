#!/usr/bin/env python3
"""Sets shardgrad's Python package beside its C++, and beside PyTorch's DDP, on 2 ranks."""

import argparse
import os

import runs


def from_python(workload: str, steps: int) -> float:
    launcher = [str(runs.ROOT / "scripts/mpirun"), "-n", "2"]
    command = [*launcher, *runs.script("python_side.py"), workload, "--steps", str(steps)]
    return float(
        runs.figures_of(command, PYTHONPATH=os.fspath(runs.ROOT / "build/python"))["step_ms"]
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=5)
    repeats, rows = parser.parse_args().repeats, []
    for workload, steps in [("gpt2", 6), ("mlp-penalty", 2000)]:
        ours = [
            (
                from_python(workload, steps),
                runs.shardgrad(workload, steps)["step_ms"],
                runs.pytorch(workload, steps, "ddp")["step_ms"] if workload != "gpt2" else 0,
            )
            for _ in range(repeats)
        ]
        rows.append(
            [
                workload,
                runs.spread([python for python, _, _ in ours], " ms"),
                runs.spread([python / cpp for python, cpp, _ in ours], "×"),
                runs.spread([ddp / python for python, _, ddp in ours], "×")
                if workload != "gpt2"
                else "",
            ]
        )
    runs.print_table(
        ["workload", "a step from Python", "against C++'s time", "speed over DDP"], rows
    )


if __name__ == "__main__":
    main()
