from .. import _core
from .._core import Tensor
from .._sets import Tensors, as_parameters


def clip_grad_norm_(
    parameters: Tensors, max_norm: float, *, error_if_nonfinite: bool = False
) -> Tensor:
    """Scales the gradients to a joint norm of at most `max_norm`, and returns the norm they had."""
    return _core.nn.clip_grad_norm_(
        as_parameters(parameters), max_norm, error_if_nonfinite=error_if_nonfinite
    )
