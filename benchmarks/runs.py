"""Starts either side of a benchmark, reads the JSON line that it prints, and prints tables."""

import json
import os
import re
import socket
import statistics
import subprocess
import sys
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parent.parent
WORKLOADS = ["mlp-penalty", "gpt-small", "gpt2", "bert-penalty"]
WORKLOADS += ["llama", "llama-lora", "llama-penalty", "resnet"]

Figures = dict[str, Any]


class Failure(Exception):
    def __init__(self, command: list[str], output: str) -> None:
        super().__init__(f"{' '.join(command)} failed:\n{output[-2000:]}")
        # Why one of PyTorch's ranks ended: it raised an error, or crashed.
        raised = re.search(r"\[rank\d+\]: ([\w.]+Error: .*)", output)
        found = raised or re.search(r"Signal \d+ \((SIGSEGV|SIGBUS|SIGABRT)\)", output)
        self.cause = found[1] if found else None


def figures_of(command: list[str], **variables: str) -> Figures:
    environment = os.environ | variables
    run = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=3600)
    lines = [line for line in run.stdout.splitlines() if line.startswith("{")]
    if run.returncode != 0 or not lines:
        raise Failure(command, run.stderr)
    figures: Figures = json.loads(lines[-1])
    return figures


def program(name: str) -> str:
    return str(ROOT / "build/bin" / name)


def script(name: str) -> list[str]:
    return [sys.executable, str(ROOT / "benchmarks" / name)]


def on_ranks(ranks: int, name: str) -> list[str]:
    return [str(ROOT / "scripts/mpirun"), "-n", str(ranks), program(name), "--device", "cpu"]


def shardgrad(workload: str, steps: int, *flags: str, ranks: int = 2, trace: str = "") -> Figures:
    command = [*on_ranks(ranks, "shardgrad_bench"), workload, "--steps", str(steps), *flags]
    return figures_of(command, SHARDGRAD_TRACE=trace)


def pytorch(workload: str, steps: int, *flags: str) -> Figures:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    launcher = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    meeting_point = ["--master-addr=127.0.0.1", f"--master-port={port}"]
    side = [str(ROOT / "benchmarks/pytorch_side.py"), workload, "--steps", str(steps), *flags]
    return figures_of(launcher + meeting_point + side, OMP_NUM_THREADS="1", GLOO_SOCKET_IFNAME="lo")


def spread(values: list[float], unit: str) -> str:
    """The median, and in brackets the least and the most, each to three digits."""
    figures = statistics.median(values), min(values), max(values)
    middle, least, most = (f"{figure:#.3g}".rstrip(".") for figure in figures)
    return f"{middle}{unit}" + (f" ({least}–{most})" if len(values) > 1 else "")


def print_table(heads: list[str], rows: list[list[str]]) -> None:
    for cells in [heads, ["---"] * len(heads), *rows]:
        print("|", " | ".join(cells), "|")
    print()
