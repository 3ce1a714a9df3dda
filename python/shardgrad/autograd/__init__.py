"""Gradients of any order."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

from .. import _core
from .._core import Parameters, Tensor
from .._modes import detect_anomaly as detect_anomaly
from . import functional as functional
from .function import Function as Function


def _listed(tensors: Any) -> Any:
    return [] if tensors is None else [tensors] if isinstance(tensors, Tensor) else list(tensors)


def grad(
    outputs: Tensor | Sequence[Tensor],
    inputs: Tensor | Iterable[Tensor],
    grad_outputs: Tensor | Sequence[Tensor | None] | None = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    only_inputs: bool = True,
    allow_unused: bool | None = None,
    *,
    materialize_grads: bool = False,
    reduce: bool | None = None,
) -> Any:
    """The gradient of the outputs for each input, as a tuple, or for `Parameters` as such.

    A sharded parameter gets the mean of the ranks' gradients, and the call is then a meeting. With
    `reduce=False`, every input gets this rank's own.
    """
    wanted = inputs if isinstance(inputs, Parameters) else _listed(inputs)
    found = _core.grad(
        _listed(outputs),
        wanted,
        _listed(grad_outputs),
        retain_graph,
        create_graph,
        allow_unused=bool(allow_unused) or materialize_grads,
        reduce=reduce,
    )
    filled = [
        _core.zeros_like(x) if g is None and materialize_grads else g
        for x, g in zip(wanted, found, strict=True)
    ]
    if isinstance(found, Parameters):
        return found.with_tensors(filled) if materialize_grads else found
    return tuple(filled)


def gradcheck(
    func: Callable[..., Tensor], inputs: Tensor | Sequence[Tensor], **options: Any
) -> bool:
    """Raises unless derivatives up to `order` match finite differences of `eps`."""
    _core.gradcheck(lambda tensors: func(*tensors), _listed(inputs), **options)
    return True


def gradgradcheck(
    func: Callable[..., Tensor], inputs: Tensor | Sequence[Tensor], **options: Any
) -> bool:
    """`gradcheck` to the second order."""
    return gradcheck(func, inputs, order=2, **options)
