"""`x[...]`, as in PyTorch, in terms of the ops that slice and pick."""

import math
import operator
from collections.abc import Iterator
from types import EllipsisType
from typing import Any, TypeAlias

from . import _core, _writes
from ._core import Tensor
from ._creation import as_tensor

Picks = list[tuple[int, Tensor]]
Item: TypeAlias = int | slice | Tensor | EllipsisType | None


def _item(given: Any, x: Tensor) -> Item:
    if given is None or given is ... or isinstance(given, slice):
        return given
    if (
        not hasattr(given, "__len__")
        and not isinstance(given, bool)
        and hasattr(given, "__index__")
    ):
        return operator.index(given)
    empty = isinstance(given, list | tuple) and not given
    index = as_tensor(given, _core.dtype.int64 if empty else None, x.device)
    if index.is_floating_point() or (index.ndim == 0 and index.dtype == _core.dtype.bool):
        raise IndexError(
            f"{given!r} is no integer, slice, None, ..., or array of integers or bools"
        )
    return int(index) if index.ndim == 0 else index


def _width(item: Item) -> int:
    """How many dimensions of the tensor it stands for."""
    if isinstance(item, Tensor) and item.dtype == _core.dtype.bool:
        return item.ndim
    return 0 if item is None or item is ... else 1


def _view(x: Tensor, index: Any) -> tuple[Tensor, Picks]:
    """The view that the plain items give, and the indices for its dimensions that have some."""
    items = [_item(given, x) for given in (index if isinstance(index, tuple) else (index,))]
    spare = x.ndim - sum(map(_width, items))
    if spare < 0 or sum(item is ... for item in items) > 1:
        raise IndexError(f"there are too many indices for a tensor of {x.shape}")
    dim = 0
    picks: Picks = []
    for item in items:
        if item is ...:
            dim += spare
        elif item is None:
            x, dim = x.unsqueeze(dim), dim + 1
        elif isinstance(item, slice):
            start, stop, step = item.indices(x.shape[dim])
            x, dim = (x if item == slice(None) else x.slice(dim, start, stop, step)), dim + 1
        elif isinstance(item, int):
            if not -x.shape[dim] <= item < x.shape[dim]:
                raise IndexError(f"index {item} is out of range for a size of {x.shape[dim]}")
            x = x.select(dim, item)
        else:
            masks = item.dtype == _core.dtype.bool
            if masks and item.shape != x.shape[dim : dim + item.ndim]:
                raise IndexError(
                    f"a mask of {item.shape} does not fit {x.shape} at dimension {dim}"
                )
            for column in item.nonzero().unbind(1) if masks else [item]:
                picks.append((dim, column))
                dim += 1
    return x, picks


def _places(x: Tensor, picks: Picks) -> Iterator[Tensor]:
    """Each index from the start of its dimension, times the sizes of the later picked ones."""
    for i, (dim, index) in enumerate(picks):
        size = x.shape[dim]
        # In a sum of several, one that is out of range could pass for another.
        if (len(picks) > 1 or x.device == "cpu") and ((index < -size) | (index >= size)).any():
            raise IndexError(f"an index is out of range for a size of {size}")
        yield _core.where(index < 0, index + size, index) * math.prod(
            x.shape[later] for later, _ in picks[i + 1 :]
        )


def _picked(x: Tensor, picks: Picks) -> Tensor:
    dims = [dim for dim, _ in picks]
    first = dims[0] if dims[-1] - dims[0] < len(dims) else 0
    places, *others = _places(x, picks)
    places = sum(others, places)
    table = x.movedim(dims, list(range(first, first + len(dims)))).flatten(
        first, first + len(dims) - 1
    )
    return table.index_select(first, places.flatten()).unflatten(first, places.shape)


def get(self: Tensor, index: Any) -> Tensor:
    view, picks = _view(self, index)
    return _picked(view, picks) if picks else view


def put(self: Tensor, index: Any, value: Any) -> None:
    if not isinstance(value, bool | int | float):
        value = as_tensor(value, self.dtype, self.device)
    view, picks = _view(self, index)
    if not picks and not _writes.is_recorded(self, value):
        _writes.fill_(view, value)
        return
    del view
    places = get(_core.arange(self.numel(), device=self.device).view(self.shape), index)

    def replaced(x: Tensor, new: Any) -> Tensor:
        new = new.expand(places.shape).flatten() if isinstance(new, Tensor) else new
        return x.flatten().index_put([places.flatten()], new).view(x.shape)

    _writes.update(self, replaced, None, value)
