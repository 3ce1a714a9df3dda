#!/usr/bin/env python3
"""Times train_gpt on an uneven batch and on an even one with as many tokens, in turn."""

import argparse
import json
import subprocess
import tempfile
from pathlib import Path

import runs

EVEN = [60] * 8
UNEVEN = [32] * 7 + [256]


def step_ms(model: str, lengths: list[int], packing: str) -> float:
    with tempfile.TemporaryDirectory() as folder:
        data, metrics = Path(folder, "data.jsonl"), Path(folder, "metrics")
        # Each word is a token, and so is the end of the text.
        examples = [{"prompt": "a", "completion": " a" * (length - 2)} for length in lengths]
        data.write_text("\n".join(map(json.dumps, examples)))
        flags = [f"--model={model}", f"--data={data}", f"--metrics={metrics}", "--hold-out=0"]
        flags += [f"--global-batch={len(lengths)}", "--steps=4", f"--packing={packing}"]
        command = [runs.program("train_gpt"), "--device=cpu", *flags]
        subprocess.run(command, check=True, capture_output=True)
        return float(min(json.loads(line)["step_ms"] for line in metrics.read_text().splitlines()))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="a Hugging Face folder")
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse_args()
    ratios: dict[str, list[float]] = {"on": [], "off": []}
    for _ in range(arguments.repeats):
        even = step_ms(arguments.model, EVEN, "on")
        for packing, found in ratios.items():
            found.append(step_ms(arguments.model, UNEVEN, packing) / even)
    rows = [[packing, runs.spread(found, "×")] for packing, found in ratios.items()]
    runs.print_table(["`--packing`", "the uneven batch's time, against the even one's"], rows)


if __name__ == "__main__":
    main()
