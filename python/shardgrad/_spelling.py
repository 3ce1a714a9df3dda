"""PyTorch's spelling of the ops that the library spells otherwise."""

import math
from collections.abc import Sequence
from typing import Any, TypeAlias

from . import _core
from ._core import Tensor

__all__ = [
    "add",
    "allclose",
    "bmm",
    "clamp",
    "clip",
    "concat",
    "div",
    "dot",
    "einsum",
    "eq",
    "equal",
    "ge",
    "get_default_device",
    "get_default_dtype",
    "get_num_threads",
    "gt",
    "is_tensor",
    "isinf",
    "le",
    "lt",
    "max",
    "meshgrid",
    "min",
    "mm",
    "mul",
    "narrow",
    "ne",
    "neg",
    "sort",
    "split",
    "std",
    "sub",
    "var",
]

Operand: TypeAlias = Tensor | float
Dims = int | Sequence[int] | None

mm = bmm = _core.matmul
get_default_device, get_default_dtype = _core.default_device, _core.default_dtype
get_num_threads = _core.num_threads


def is_tensor(value: object) -> bool:
    return isinstance(value, Tensor)


def add(input: Tensor, other: Operand, *, alpha: float = 1) -> Tensor:
    return input + (other if alpha == 1 else alpha * other)


def sub(input: Tensor, other: Operand, *, alpha: float = 1) -> Tensor:
    return input - (other if alpha == 1 else alpha * other)


def mul(input: Tensor, other: Operand) -> Tensor:
    return input * other


def div(input: Tensor, other: Operand) -> Tensor:
    return input / other


def neg(input: Tensor) -> Tensor:
    return -input


def eq(input: Tensor, other: Operand) -> Tensor:
    return input == other


def ne(input: Tensor, other: Operand) -> Tensor:
    return input != other


def lt(input: Tensor, other: Operand) -> Tensor:
    return input < other


def le(input: Tensor, other: Operand) -> Tensor:
    return input <= other


def gt(input: Tensor, other: Operand) -> Tensor:
    return input > other


def ge(input: Tensor, other: Operand) -> Tensor:
    return input >= other


def isinf(input: Tensor) -> Tensor:
    return _core.abs(input) == math.inf


def equal(input: Tensor, other: Tensor) -> bool:
    """Whether both have the same shape and elements."""
    return input.shape == other.shape and bool(_core.all(input == other))


def allclose(input: Tensor, other: Tensor, rtol: float = 1e-5, atol: float = 1e-8) -> bool:
    """Whether all elements are equal, or within `atol` + `rtol` |other|."""
    a, b = input.detach(), other.detach()
    near = _core.logical_and(_core.abs(a - b) <= atol + rtol * _core.abs(b), _core.isfinite(b))
    return bool(_core.all(_core.logical_or(near, a == b)))


def dot(input: Any, other: Any) -> Tensor:
    """The inner product of two vectors, or of two `Parameters`."""
    if not isinstance(input, Tensor):
        return _core.dot(input, other)
    if input.ndim != 1 or other.ndim != 1:
        raise _core.Error(f"dot: {input.shape} and {other.shape} are not both vectors")
    return _core.matmul(input, other)


def clamp(input: Tensor, min: Any = None, max: Any = None) -> Tensor:
    """The input, kept within the bounds that are given, which are numbers or tensors."""
    if isinstance(min, Tensor) != isinstance(max, Tensor) and min is not None and max is not None:
        return _core.clamp(_core.clamp(input, min, None), None, max)
    return _core.clamp(input, min, max)


clip, concat = clamp, _core.cat


def max(input: Tensor, dim: int | Tensor | None = None, keepdim: bool = False) -> Any:
    """The largest of all elements, of two tensors, or along `dim` with its indices."""
    if isinstance(dim, Tensor):
        return _core.maximum(input, dim)
    return _core.amax(input) if dim is None else _core.max(input, dim, keepdim)


def min(input: Tensor, dim: int | Tensor | None = None, keepdim: bool = False) -> Any:
    """The smallest of all elements, of two tensors, or along `dim` with its indices."""
    if isinstance(dim, Tensor):
        return _core.minimum(input, dim)
    return _core.amin(input) if dim is None else _core.min(input, dim, keepdim)


def var(
    input: Tensor,
    dim: Dims = None,
    unbiased: bool = True,
    keepdim: bool = False,
    *,
    correction: float | None = None,
) -> Tensor:
    """The variance. `correction` is taken from the count, and is 1 unless `unbiased` is false."""
    return _core.var(
        input, dim, correction=unbiased if correction is None else correction, keepdim=keepdim
    )


def std(
    input: Tensor,
    dim: Dims = None,
    unbiased: bool = True,
    keepdim: bool = False,
    *,
    correction: float | None = None,
) -> Tensor:
    """The square root of `var`."""
    return _core.std(
        input, dim, correction=unbiased if correction is None else correction, keepdim=keepdim
    )


def sort(input: Tensor, dim: int = -1, descending: bool = False, stable: bool = True) -> _core.TopK:
    """The elements in order along `dim`, and where they came from. It is always stable."""
    return _core.sort(input, dim, descending)


def split(input: Tensor, size: int | Sequence[int], dim: int = 0) -> list[Tensor]:
    """Views of one size each, or of the given sizes."""
    if isinstance(size, Sequence):
        return _core.split_with_sizes(input, size, dim)
    return _core.split(input, size, dim)


def narrow(input: Tensor, dim: int, start: int, length: int) -> Tensor:
    """A view of `length` indices from `start`."""
    rest = _core.slice(input, dim, start)
    if abs(start) > input.shape[dim] or not 0 <= length <= rest.shape[dim]:
        raise IndexError(
            f"narrow: {length} from {start} do not fit dimension {dim} of {input.shape}"
        )
    return _core.slice(rest, dim, 0, length)


def _listed(tensors: tuple[Any, ...]) -> Any:
    return tensors[0] if len(tensors) == 1 and not isinstance(tensors[0], Tensor) else tensors


def einsum(equation: str, *operands: Tensor | Sequence[Tensor]) -> Tensor:
    """Multiplies the operands, and sums over the letters that the result lacks."""
    return _core.einsum(equation, _listed(operands))


def meshgrid(*tensors: Tensor | Sequence[Tensor], indexing: Any = "ij") -> list[Tensor]:
    """Views that give each vector's value at every point of the grid that they span."""
    return _core.meshgrid(_listed(tensors), indexing)
