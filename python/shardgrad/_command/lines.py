import json
from collections.abc import Iterator
from typing import Any

from .._core import Error, models


def json_lines(path: str, growing: bool = False) -> Iterator[tuple[int, Any]]:
    """Each line's number and value. An empty line's is None.

    The last line of a growing file may be half written.
    """
    lines = models.read_text(path).split("\n")
    for number, line in enumerate(lines, 1):
        try:
            yield number, json.loads(line) if line.strip() else None
        except (ValueError, RecursionError) as error:
            if growing and number == len(lines) > 1:
                return
            raise Error(f"{path}, line {number}: it is not JSON: {error}") from None
