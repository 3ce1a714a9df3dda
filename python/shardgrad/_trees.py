"""The tensors in nested tuples, lists, dicts and `Parameters`."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from ._core import Parameters, Tensor


@dataclass
class Hole:
    """Where a tensor was, or a set of these names."""

    names: Any


def _mapped(tree: Any, kind: type | tuple[type, ...], change: Any) -> Any:
    if isinstance(tree, kind):
        return change(tree)
    if isinstance(tree, dict):
        return {key: _mapped(one, kind, change) for key, one in tree.items()}
    if isinstance(tree, list | tuple):
        items = [_mapped(one, kind, change) for one in tree]
        return type(tree)(*items) if hasattr(tree, "_fields") else type(tree)(items)
    return tree


def blanks(like: Parameters) -> Any:
    return [None] * len(like)


def split(tree: Any) -> tuple[list[Tensor], Any]:
    """Its tensors, and the rest, which holds none of them."""
    tensors: list[Tensor] = []

    def take(found: Tensor | Parameters) -> Hole:
        tensors.extend([found] if isinstance(found, Tensor) else found)
        return Hole(None if isinstance(found, Tensor) else found.with_tensors(blanks(found)))

    return tensors, _mapped(tree, (Tensor, Parameters), take)


def joined(tensors: Sequence[Tensor], rest: Any) -> Any:
    """The inverse of `split`."""
    left = iter(tensors)

    def fill(hole: Hole) -> Tensor | Parameters:
        return (
            next(left)
            if hole.names is None
            else hole.names.with_tensors([next(left) for _ in range(len(hole.names))])
        )

    return _mapped(rest, Hole, fill)
