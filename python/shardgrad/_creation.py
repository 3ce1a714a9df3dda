"""New tensors, with sizes given as PyTorch takes them."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from . import _core
from ._core import Tensor
from ._dlpack import from_dlpack

__all__ = [
    "arange",
    "as_tensor",
    "empty",
    "empty_like",
    "full",
    "ones",
    "rand",
    "randint",
    "randn",
    "tensor",
    "zeros",
]

Size = int | Sequence[int]


def gathered(sizes: tuple[Any, ...]) -> Any:
    """Either `f(2, 3)` or `f((2, 3))`."""
    return sizes[0] if len(sizes) == 1 else sizes


def _sized(make: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def sized(*sizes: Size, size: Size | None = None, **options: Any) -> Tensor:
        return make(gathered(sizes) if size is None else size, **options)

    sized.__name__, sized.__doc__ = make.__name__, make.__doc__
    return sized


zeros = _sized(_core.zeros)
ones = _sized(_core.ones)
rand = _sized(_core.rand)
randn = _sized(_core.randn)
empty = zeros
empty_like = _core.zeros_like


def full(size: Size, fill_value: float, **options: Any) -> Tensor:
    """One value everywhere."""
    return _core.full(size, fill_value, **options)


def arange(start: float = 0, end: float | None = None, step: float = 1, **options: Any) -> Tensor:
    """From `start` in steps of `step`, up to but not including `end`; or from 0 up to `start`."""
    return _core.arange(*((0, start) if end is None else (start, end)), step, **options)


def randint(
    *bounds: Any, low: int = 0, high: int | None = None, size: Size | None = None, **options: Any
) -> Tensor:
    """Uniform integers, as `randint(high, size)` or `randint(low, high, size)`."""
    given = [*bounds, *(value for value in (high, size) if value is not None)]
    return _core.randint(*([low] if len(given) == 2 else []), *given, **options)


def as_tensor(data: Any, dtype: _core.dtype | None = None, device: str | None = None) -> Tensor:
    """The data as a tensor, which shares its memory where it can."""
    if isinstance(data, Tensor):
        found = data
    elif hasattr(data, "__dlpack__") and not isinstance(data, np.ndarray):
        found = from_dlpack(data.detach() if hasattr(data, "detach") else data)
    else:
        array = np.asarray(data)
        if array.dtype.kind not in "biuf":
            raise TypeError(f"a tensor holds bools, integers or real numbers, not {array.dtype}")
        if not isinstance(data, np.ndarray | np.generic):
            dtype = dtype or (_core.default_dtype() if array.dtype.kind == "f" else None)
        found = from_dlpack(array if min(array.strides, default=0) >= 0 else array.copy())
        device = device or _core.default_device()
    return found._to(dtype or found.dtype)._to(device or found.device)


def tensor(
    data: Any,
    *,
    dtype: _core.dtype | None = None,
    device: str | None = None,
    requires_grad: bool = False,
) -> Tensor:
    """A copy of a number, nested lists or an array, with no graph."""
    return as_tensor(data, dtype, device).detach().clone().requires_grad_(requires_grad)
