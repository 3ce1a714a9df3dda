import json
from collections.abc import Iterator
from typing import Any

from .._core import Error, models


def json_lines(path: str) -> Iterator[tuple[int, Any]]:
    """Each line's number and value. An empty line's is None."""
    for number, line in enumerate(models.read_text(path).split("\n"), 1):
        try:
            yield number, json.loads(line) if line.strip() else None
        except (ValueError, RecursionError) as error:
            raise Error(f"{path}, line {number}: it is not JSON: {error}") from None
