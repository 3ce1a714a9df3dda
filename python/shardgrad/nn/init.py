"""First values for parameters. They are the same on all ranks, and take no memory until used."""

from typing import Any

from .._core import Tensor, init as _init
from .._core.init import (
    constant_ as constant_,
    normal_ as normal_,
    xavier_normal_ as xavier_normal_,
    xavier_uniform_ as xavier_uniform_,
)


def zeros_(tensor: Tensor) -> Tensor:
    return constant_(tensor, 0)


def ones_(tensor: Tensor) -> Tensor:
    return constant_(tensor, 1)


def uniform_(tensor: Tensor, a: float = 0, b: float = 1) -> Tensor:
    """Uniform values between a and b."""
    return _init.uniform_(tensor, a, b)


def _slope(a: float, nonlinearity: str) -> float:
    slopes = {"leaky_relu": a, "relu": 0, "linear": 1}
    if nonlinearity not in slopes:
        raise ValueError(f"the nonlinearity is {nonlinearity!r}, and not one of {list(slopes)}")
    return slopes[nonlinearity]


def kaiming_uniform_(
    tensor: Tensor, a: float = 0, mode: Any = "fan_in", nonlinearity: str = "leaky_relu"
) -> Tensor:
    """Uniform values of variance 2 / ((1 + a²) fan)."""
    return _init.kaiming_uniform_(tensor, a=_slope(a, nonlinearity), mode=mode)


def kaiming_normal_(
    tensor: Tensor, a: float = 0, mode: Any = "fan_in", nonlinearity: str = "leaky_relu"
) -> Tensor:
    """Normal values of that variance."""
    return _init.kaiming_normal_(tensor, a=_slope(a, nonlinearity), mode=mode)
