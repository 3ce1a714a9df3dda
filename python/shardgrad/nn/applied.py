"""Layers that only call a function of `functional`."""

import inspect
import re
from collections.abc import Callable
from typing import Any

from .._core import Tensor, full
from . import functional as F
from .module import Module, Parameter


def _settings_of(function: Callable[..., Tensor]) -> list[str]:
    """The names of its arguments after the inputs, with a "*" before those that need a keyword."""
    overloads = getattr(function, "__nb_signature__", None)
    signature = overloads[0][0] if overloads else str(inspect.signature(function))
    names = re.findall(r"[(,] ?(\*|\w+(?=:))", signature)
    return [name for name in names[1:] if name not in ("target", "var")]


class Applied(Module):
    """Calls its function on its inputs, and on those of its attributes that the function takes."""

    _function: Callable[..., Tensor]
    _names: list[str]

    def __init_subclass__(cls, function: Callable[..., Tensor] | None = None) -> None:
        if function:
            cls._function, cls.__doc__ = staticmethod(function), function.__doc__
            cls._names = _settings_of(function)

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__()
        positional = dict(zip([*self._names, "*"], args, strict=False))
        if "*" in positional or positional.keys() & kwargs or kwargs.keys() - set(self._names):
            raise TypeError(f"{type(self).__name__} takes ({', '.join(self._names)})")
        for name, value in (positional | kwargs).items():
            if isinstance(value, Tensor):
                self.register_buffer(name, value)
            else:
                setattr(self, name, value)

    def _given(self) -> dict[str, Any]:
        return {name: vars(self)[name] for name in self._names if name in vars(self)}

    def forward(self, *inputs: Tensor) -> Tensor:
        return self._function(*inputs, **self._given())

    def extra_repr(self) -> str:
        return ", ".join(f"{name}={value!r}" for name, value in self._given().items())


class ReLU(Applied, function=F.relu): ...


class LeakyReLU(Applied, function=F.leaky_relu): ...


class ELU(Applied, function=F.elu): ...


class SELU(Applied, function=F.selu): ...


class GELU(Applied, function=F.gelu): ...


class SiLU(Applied, function=F.silu): ...


class Mish(Applied, function=F.mish): ...


class Hardswish(Applied, function=F.hardswish): ...


class Tanh(Applied, function=F.tanh): ...


class Sigmoid(Applied, function=F.sigmoid): ...


class LogSigmoid(Applied, function=F.logsigmoid): ...


class Softplus(Applied, function=F.softplus): ...


class Softmax(Applied, function=F.softmax): ...


class LogSoftmax(Applied, function=F.log_softmax): ...


class GLU(Applied, function=F.glu): ...


class Unflatten(Applied, function=F.unflatten): ...


class Upsample(Applied, function=F.interpolate): ...


class PixelShuffle(Applied, function=F.pixel_shuffle): ...


class PixelUnshuffle(Applied, function=F.pixel_unshuffle): ...


class Unfold(Applied, function=F.unfold): ...


class AvgPool1d(Applied, function=F.avg_pool1d): ...


class AvgPool2d(Applied, function=F.avg_pool2d): ...


class AvgPool3d(Applied, function=F.avg_pool3d): ...


class MaxPool1d(Applied, function=F.max_pool1d): ...


class MaxPool2d(Applied, function=F.max_pool2d): ...


class MaxPool3d(Applied, function=F.max_pool3d): ...


class AdaptiveAvgPool1d(Applied, function=F.adaptive_avg_pool1d): ...


class AdaptiveAvgPool2d(Applied, function=F.adaptive_avg_pool2d): ...


class AdaptiveAvgPool3d(Applied, function=F.adaptive_avg_pool3d): ...


class AdaptiveMaxPool1d(Applied, function=F.adaptive_max_pool1d): ...


class AdaptiveMaxPool2d(Applied, function=F.adaptive_max_pool2d): ...


class AdaptiveMaxPool3d(Applied, function=F.adaptive_max_pool3d): ...


class MSELoss(Applied, function=F.mse_loss): ...


class L1Loss(Applied, function=F.l1_loss): ...


class HuberLoss(Applied, function=F.huber_loss): ...


class SmoothL1Loss(Applied, function=F.smooth_l1_loss): ...


class CrossEntropyLoss(Applied, function=F.cross_entropy): ...


class NLLLoss(Applied, function=F.nll_loss): ...


class KLDivLoss(Applied, function=F.kl_div): ...


class BCELoss(Applied, function=F.binary_cross_entropy): ...


class BCEWithLogitsLoss(Applied, function=F.binary_cross_entropy_with_logits): ...


class GaussianNLLLoss(Applied, function=F.gaussian_nll_loss): ...


class Identity(Module):
    """Gives its input."""

    def forward(self, input: Any) -> Any:
        return input


class Flatten(Module):
    """Joins dimensions into one: by default all but the batch."""

    def __init__(self, start_dim: int = 1, end_dim: int = -1) -> None:
        super().__init__()
        self.start_dim, self.end_dim = start_dim, end_dim

    def forward(self, input: Tensor) -> Tensor:
        return input.flatten(self.start_dim, self.end_dim)


class Dropout(Module):
    """`dropout`, in training mode only."""

    def __init__(self, p: float = 0.5, inplace: bool = False) -> None:
        super().__init__()
        self.p = p

    def forward(self, input: Tensor) -> Tensor:
        return F.dropout(input, self.p, self.training)


class Dropout2d(Dropout):
    """Drops whole channels of [batch, channels, height, width]."""

    def forward(self, input: Tensor) -> Tensor:
        return input * super().forward(input.new_ones(*input.shape[:-2], 1, 1))


class PReLU(Module):
    """`prelu`, with one slope or one for each channel."""

    def __init__(self, num_parameters: int = 1, init: float = 0.25) -> None:
        super().__init__()
        self.weight = Parameter(full(num_parameters, float(init)))

    def forward(self, input: Tensor) -> Tensor:
        return F.prelu(input, self.weight)
