"""The ops, where PyTorch has them. `inplace` makes no difference: use the result."""

from collections.abc import Sequence
from typing import Any

from .. import _core
from .._core import Tensor
from .._functional import *


def _checked(what: str, word: str, choices: dict[str, Any]) -> Any:
    if word not in choices:
        raise ValueError(f"{what} is {word!r}, and not one of {list(choices)}")
    return choices[word]


def relu(input: Tensor, inplace: bool = False) -> Tensor:
    """max(x, 0)."""
    return _core.relu(input)


def leaky_relu(input: Tensor, negative_slope: float = 0.01, inplace: bool = False) -> Tensor:
    """x where it is positive, and `negative_slope` x elsewhere."""
    return _core.leaky_relu(input, negative_slope)


def elu(input: Tensor, alpha: float = 1, inplace: bool = False) -> Tensor:
    """x where it is positive, and alpha (eˣ − 1) elsewhere."""
    return _core.elu(input, alpha)


def silu(input: Tensor, inplace: bool = False) -> Tensor:
    """x sigmoid(x)."""
    return _core.silu(input)


def dropout(input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
    """In training, zeroes each element with probability p, and scales the rest to make up."""
    return _core.dropout(input, p, training)


def gelu(input: Tensor, approximate: str = "none") -> Tensor:
    """x Φ(x), or with "tanh" GPT-2's form of it."""
    return _core.gelu(
        input, approximate=_checked("approximate", approximate, {"none": False, "tanh": True})
    )


def pad(
    input: Tensor, pad: Sequence[int], mode: str = "constant", value: float | None = None
) -> Tensor:
    """Adds margins to the last dimensions. `pad` has a pair for each, the last one's first."""
    if mode == "constant":
        return _core.pad(input, pad, value or 0)
    modes = {
        "reflect": _core.reflection_pad,
        "replicate": _core.replication_pad,
        "circular": _core.circular_pad,
    }
    return _checked("mode", mode, modes)(input, pad)


def interpolate(
    input: Tensor,
    size: int | Sequence[int] | None = None,
    scale_factor: float | Sequence[float] | None = None,
    mode: Any = "nearest",
    align_corners: bool | None = None,
) -> Tensor:
    """Resizes the sides of [batch, channels, sides...]."""
    factors = [scale_factor] if isinstance(scale_factor, int | float) else scale_factor or []
    return _core.interpolate(input, size, factors, mode, bool(align_corners))


def one_hot(tensor: Tensor, num_classes: int = -1) -> Tensor:
    """Rows with a 1 at each index. By default the largest is the last class."""
    return _core.one_hot(tensor, None if num_classes == -1 else num_classes)


def kl_div(
    input: Tensor, target: Tensor, *, reduction: Any = "mean", log_target: bool = False
) -> Tensor:
    """target (log target − input), for an input of log-probabilities."""
    by_batch = reduction == "batchmean"
    return _core.kl_div(
        input,
        target,
        reduction="mean" if by_batch else reduction,
        log_target=log_target,
        batch_mean=by_batch,
    )


def gaussian_nll_loss(
    input: Tensor,
    target: Tensor,
    var: Tensor | float,
    full: bool = False,
    eps: float = 1e-6,
    reduction: Any = "mean",
) -> Tensor:
    """(log var + (input − target)² / var) / 2."""
    given = var if isinstance(var, Tensor) else input.new_full(input.shape, var)
    return _core.gaussian_nll_loss(input, target, given, full=full, eps=eps, reduction=reduction)


def instance_norm(
    input: Tensor, *, weight: Tensor | None = None, bias: Tensor | None = None, eps: float = 1e-5
) -> Tensor:
    """Gives each sample's channels mean 0 and variance 1. It keeps no running statistics."""
    return _core.instance_norm(input, weight, bias, eps)
