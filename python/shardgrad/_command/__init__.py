"""The `shardgrad` command: the library's own program, and what needs Python before or beside it."""

import os
import signal
import sys
from pathlib import Path

from .._core import Error
from .._hub import folder_of
from . import conversations, plot

PROGRAM = Path(__file__).parent.parent / "bin" / "shardgrad"


def _values(arguments: list[str]) -> dict[str, int]:
    """Where each flag's value is, once `--flag=value` has been split in two."""
    for i in reversed(range(len(arguments))):
        if arguments[i].startswith(("--model=", "--adapter=", "--data=", "--eval-data=")):
            arguments[i : i + 1] = arguments[i].split("=", 1)
    return {flag: i + 1 for i, flag in enumerate(arguments[:-1]) if flag.startswith("--")}


def _prepare(arguments: list[str]) -> None:
    places = _values(arguments)
    for place in [places[flag] for flag in ("--model", "--adapter") if flag in places]:
        arguments[place] = folder_of(arguments[place])
    if (
        arguments[0] not in ("train", "spectrum")
        or "--data-format" in places
        and arguments[places["--data-format"]] == "text"
    ):
        return
    for place in [places[flag] for flag in ("--data", "--eval-data") if flag in places]:
        if conversations.has_messages(arguments[place]):
            if "--model" not in places:
                raise Error(
                    f"{arguments[place]} holds messages, which need the chat template of a --model"
                )
            arguments[place] = conversations.rendered(
                arguments[place], arguments[places["--model"]]
            )


def main() -> None:
    arguments = sys.argv[1:] or ["--help"]
    try:
        if arguments[0] == "plot":
            return plot.main(arguments[1:])
        _prepare(arguments)
    except (Error, OSError) as error:
        sys.exit(f"shardgrad: {error}")
    if arguments[0] in ("--help", "-h"):
        print("`shardgrad plot METRICS...` draws runs. The other commands follow.\n", flush=True)
    # Python ignores these, and a program inherits that.
    for ignored in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(ignored, signal.SIG_DFL)
    os.execv(PROGRAM, ["shardgrad", *arguments])
