"""Draws the files that the trainers' `--metrics` writes."""

import argparse
import math
from pathlib import Path

from .._core import Error
from .lines import json_lines

PANELS = {
    "loss": ["loss", "val_loss"],
    "accuracy": ["val_accuracy"],
    "penalty": ["penalty"],
    "learning rate": ["lr"],
    "gradient's norm": ["grad_norm"],
    "tokens a second": ["tokens_per_second"],
}
Curves = dict[str, dict[float, float]]


def curves_of(path: str) -> Curves:
    """For each key, its value at each step. One that was not finite is a gap."""
    curves: Curves = {}
    for number, line in json_lines(path, growing=True):
        if line is None:
            continue
        if not isinstance(line, dict) or not isinstance(line.get("step"), int):
            raise Error(f"{path}, line {number}: it has no step, so --metrics did not write it")
        for key, value in line.items():
            curves.setdefault(key, {})[line["step"]] = (
                value if isinstance(value, int | float) else math.nan
            )
    if not any(key in curves for keys in PANELS.values() for key in keys):
        raise Error(f"{path} has no figures to draw")
    return curves


def main(given: list[str]) -> None:
    parser = argparse.ArgumentParser("shardgrad plot", description=__doc__)
    parser.add_argument("metrics", nargs="+", help="one file for each run")
    parser.add_argument("--out", help="a PNG, SVG or PDF; by default the first file's name, as PNG")
    arguments = parser.parse_args(given)
    try:
        from matplotlib.figure import Figure
    except ImportError:
        raise Error("to draw, pip install matplotlib") from None
    out = Path(arguments.out or Path(arguments.metrics[0]).with_suffix(".png"))
    runs = {path: curves_of(path) for path in arguments.metrics}
    if out.exists() and any(map(out.samefile, runs)):
        raise Error(f"the picture would replace {out}; give another --out")

    panels = {
        title: keys
        for title, keys in PANELS.items()
        if any(any(run.get(key, {}).values()) for run in runs.values() for key in keys)
        or title == "loss"
    }
    figure = Figure(figsize=(8, 1 + 2 * len(panels)), layout="constrained")
    column = figure.subplots(len(panels), sharex=True, squeeze=False)[:, 0]
    for axes, (title, keys) in zip(column, panels.items(), strict=True):
        drawn = {}
        for colour, (path, run) in enumerate(runs.items()):
            for key in filter(run.__contains__, keys):
                held_out = key.startswith("val_")
                style = "o--" if held_out else "-" if len(run[key]) > 1 else "."
                drawn[path + (", held out" if held_out else "")] = axes.plot(
                    list(run[key]), list(run[key].values()), f"C{colour}{style}"
                )[0]
        axes.set_ylabel(title)
        axes.grid(alpha=0.3)
        if axes is column[0]:
            # A file's name is text, whatever matplotlib would make of its underscores and dollars.
            for text, name in zip(
                axes.legend(drawn.values(), [" "] * len(drawn)).get_texts(), drawn, strict=True
            ):
                text.set(text=name, parse_math=False)
    column[-1].set_xlabel("step")
    try:
        figure.savefig(out)
    except ValueError as error:
        raise Error(f"cannot write {out}: {error}") from None
    print(f"wrote {out}")
