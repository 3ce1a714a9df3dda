"""In-place writes.

The library records no write. So where one would need a graph, and nothing else can see the
tensor's elements, the Python object becomes the result of the out-of-place op.
"""

import operator
from collections.abc import Callable
from typing import Any, TypeAlias

from . import _core
from ._core import Tensor

Operand: TypeAlias = Tensor | float


def is_recorded(*operands: object) -> bool:
    return any(isinstance(one, Tensor) and one._is_differentiated() for one in operands)


def update(
    self: Tensor, op: Callable[..., Tensor], write: Callable[..., None] | None, *operands: Any
) -> Tensor:
    """Makes it `op(self, *operands)`. `write` does that in place, or else it is copied."""

    def fitting() -> Tensor:
        result = op(self, *operands)
        if result.shape != self.shape or (
            result.is_floating_point() and not self.is_floating_point()
        ):
            raise _core.Error(
                f"{result.dtype} {result.shape} does not fit in place of {self.dtype} {self.shape}"
            )
        return result

    if is_recorded(self, *operands) and self._is_alone():
        # An op may hand back an operand, or keep its own result.
        self._become(fitting().to(self.dtype).clone())
    elif write:
        write(self, *operands)
    else:
        self._copy_(fitting())
    return self


def in_place(op: Callable[..., Tensor]) -> Callable[..., Tensor]:
    return lambda self, other: update(self, op, None, other)


def copy_(self: Tensor, src: Tensor, non_blocking: bool = False) -> Tensor:
    """Takes the elements of `src`, broadcast and converted."""
    return update(self, lambda x, y: y.to(x.device).expand(x.shape), Tensor._copy_, src)


def fill_(self: Tensor, value: Operand) -> Tensor:
    """Sets every element."""
    if isinstance(value, Tensor):
        return copy_(self, value)
    return update(
        self,
        lambda x, y: x.masked_fill(x.new_ones((), dtype=_core.dtype.bool), y),
        Tensor._fill_,
        value,
    )


def zero_(self: Tensor) -> Tensor:
    """Sets every element to 0."""
    return fill_(self, 0)


def add_(self: Tensor, other: Operand, *, alpha: float = 1) -> Tensor:
    """Adds alpha × other."""
    return update(self, lambda x, y, z: x.add(y, alpha=z), Tensor._add_, other, alpha)


def sub_(self: Tensor, other: Operand, *, alpha: float = 1) -> Tensor:
    """Subtracts alpha × other."""
    return add_(self, other, alpha=-alpha)


def mul_(self: Tensor, other: Operand) -> Tensor:
    """Multiplies."""
    return update(self, operator.mul, Tensor._mul_, other)


def div_(self: Tensor, other: Operand) -> Tensor:
    """Divides."""
    return update(self, operator.truediv, Tensor._div_, other)


def addcmul_(self: Tensor, tensor1: Tensor, tensor2: Tensor, *, value: float = 1) -> Tensor:
    """Adds value × tensor1 × tensor2."""
    return add_(self, tensor1 * tensor2, alpha=value)


def addcdiv_(self: Tensor, tensor1: Tensor, tensor2: Tensor, *, value: float = 1) -> Tensor:
    """Adds value × tensor1 / tensor2."""
    return add_(self, tensor1 / tensor2, alpha=value)


def lerp_(self: Tensor, end: Tensor, weight: float) -> Tensor:
    """Moves this share of the way to `end`."""
    return update(self, _core.lerp, Tensor._lerp_, end, weight)


def clamp_(self: Tensor, min: float | None = None, max: float | None = None) -> Tensor:
    """Keeps every element within the bounds that are given."""
    return update(self, _core.clamp, Tensor._clamp_, min, max)


def masked_fill_(self: Tensor, mask: Tensor, value: Operand) -> Tensor:
    """Sets the elements where the mask holds."""
    return update(self, _core.masked_fill, None, mask, value)


def scatter_add_(self: Tensor, dim: int, index: Tensor, src: Tensor) -> Tensor:
    """`scatter_add`, in place."""
    return update(self, _core.scatter_add, None, dim, index, src)


def index_add_(self: Tensor, dim: int, index: Tensor, source: Tensor) -> Tensor:
    """`index_add`, in place."""
    return update(self, _core.index_add, None, dim, index, source)


def normal_(self: Tensor, mean: float = 0, std: float = 1) -> Tensor:
    """Normal values: for a parameter the same on all ranks, and else each rank's own."""
    if self._is_parameter() or self.is_sharded:
        return _core.init.normal_(self, mean, std)
    return copy_(self, mean + std * _core.randn_like(self))


def uniform_(self: Tensor, low: float = 0, high: float = 1) -> Tensor:
    """Uniform values, drawn as by `normal_`."""
    if self._is_parameter() or self.is_sharded:
        return _core.init.uniform_(self, low, high)
    return copy_(self, low + (high - low) * _core.rand_like(self))
