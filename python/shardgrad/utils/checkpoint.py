from collections.abc import Callable
from typing import Any

from .. import _core, _trees
from .._core import Tensor


def checkpoint(
    function: Callable[..., Any], *args: Any, use_reentrant: bool | None = None, **kwargs: Any
) -> Any:
    """Calls the function, keeps none of its activations, and calls it again when they are needed.

    That saves memory at every order of derivative. `use_reentrant` makes no difference.
    """
    inputs, given = _trees.split((args, kwargs))
    returned: list[Any] = []

    def call(tensors: list[Tensor]) -> list[Tensor]:
        positional, named = _trees.joined(tensors, given)
        results, rest = _trees.split(function(*positional, **named))
        if not returned:
            returned.append(rest)
        return results

    return _trees.joined(_core.checkpoint(call, inputs), returned[0])
