"""Forward mode, and modules as functions of their parameters."""

from collections.abc import Callable, Mapping
from typing import Any

from . import _core, _trees
from ._core import Parameters, Tensor
from .nn.module import Module, with_parameters


def jvp(
    func: Callable[..., Any], primals: Any, tangents: Any, *, create_graph: bool | None = None
) -> tuple[Any, Any]:
    """`func(*primals)`, and how it changes as they move along the tangents, in forward mode.

    Arguments and results may be nested tuples, lists, dicts and `Parameters`. The second result has
    a graph if `create_graph` is set, by default unless recording is off.
    """
    if not isinstance(primals, tuple):
        primals, tangents = (primals,), (tangents,)
    inputs, given = _trees.split(primals)
    directions, _ = _trees.split(tangents)
    if len(directions) != len(inputs):
        raise _core.Error(f"jvp: there are {len(directions)} tangents for {len(inputs)} tensors")
    returned = []

    def call(tensors: list[Tensor]) -> list[Tensor]:
        results, rest = _trees.split(func(*_trees.joined(tensors, given)))
        returned.append(rest)
        return results

    recorded = _core.is_grad_enabled() if create_graph is None else create_graph
    values, slopes = _core._push_forward(call, inputs, directions, recorded)
    slopes = [
        _core.zeros_like(value) if slope is None and value is not None else slope
        for value, slope in zip(values, slopes, strict=True)
    ]
    return _trees.joined(values, returned[0]), _trees.joined(slopes, returned[0])


def functional_call(
    module: Module,
    parameters: Mapping[str, Tensor] | Parameters,
    args: Any,
    kwargs: Mapping[str, Any] | None = None,
) -> Any:
    """Calls a copy of the module that uses these tensors in place of its own of the same names."""
    return with_parameters(module, parameters)(
        *(args if isinstance(args, tuple) else (args,)), **kwargs or {}
    )
