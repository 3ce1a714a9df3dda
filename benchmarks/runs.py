"""Starts either side of a benchmark, and reads the JSON line that it prints."""

import json
import os
import socket
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent

Figures = dict[str, float]


def figures_of(command: list[str], **variables: str) -> Figures:
    run = subprocess.run(command, env=os.environ | variables, capture_output=True, text=True)
    lines = [line for line in run.stdout.splitlines() if line.startswith("{")]
    if run.returncode != 0 or not lines:
        sys.exit(f"{' '.join(command)} failed:\n{run.stderr[-2000:]}")
    figures: Figures = json.loads(lines[-1])
    return figures


def shardgrad(workload: str, steps: int, *flags: str, ranks: int = 2, trace: str = "") -> Figures:
    launcher = [str(ROOT / "scripts/mpirun"), "-n", str(ranks)]
    program = [str(ROOT / "build/bin/shardgrad_bench"), workload, "--device", "cpu"]
    return figures_of([*launcher, *program, "--steps", str(steps), *flags], SHARDGRAD_TRACE=trace)


def pytorch(workload: str, mode: str, steps: int) -> Figures:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    launcher = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    meeting_point = ["--master-addr=127.0.0.1", f"--master-port={port}"]
    program = [str(ROOT / "benchmarks/pytorch_side.py"), workload, mode, "--steps", str(steps)]
    command = launcher + meeting_point + program
    return figures_of(command, OMP_NUM_THREADS="1", GLOO_SOCKET_IFNAME="lo")
