from collections.abc import Callable
from typing import Any

from .. import _core
from .._core import Tensor


class Context:
    """What `forward` leaves for `backward`. It takes any attribute, but save tensors."""

    needs_input_grad: tuple[bool, ...] = ()
    saved_tensors: tuple[Any, ...] = ()

    def save_for_backward(self, *tensors: Tensor | None) -> None:
        self.saved_tensors = tensors

    def save_for_forward(self, *tensors: Tensor | None) -> None:
        if list(map(id, tensors)) != list(map(id, self.saved_tensors or tensors)):
            raise _core.Error("a Function saves the same tensors for `jvp` as for `backward`")
        self.saved_tensors = tensors


def _several(result: Any) -> list[Any]:
    return list(result) if isinstance(result, tuple) else [result]


def _tensors(values: Any) -> list[Any]:
    return [one if isinstance(one, Tensor) else None for one in values]


class Function:
    """An op with a derivative of one's own, from static `forward`, `backward` and optional `jvp`.

    It is differentiable once. If its rules use only ops, on what they are given and on saved inputs
    and results, set `trust_backward = True` in the class, and every order works.
    """

    trust_backward = False
    forward: Callable[..., Any]
    backward: Callable[..., Any]

    @classmethod
    def apply(cls, *args: Any) -> Any:
        context = Context()
        # The graph keeps the rules, so they must keep no tensor.
        is_tensor = [isinstance(one, Tensor) for one in args]
        others = [None if isinstance(one, Tensor) else one for one in args]
        returned: list[Any] = []

        def forward(
            inputs: list[Tensor], needed: list[bool]
        ) -> tuple[list[Tensor], tuple[Tensor, ...]]:
            context.needs_input_grad = tuple(needed)
            given = [
                x if tensor else other
                for x, other, tensor in zip(inputs, others, is_tensor, strict=True)
            ]
            if setup := getattr(cls, "setup_context", None):
                result = cls.forward(*given)
                setup(context, tuple(given), result)
            else:
                result = cls.forward(context, *given)
            plain = [None if isinstance(one, Tensor) else one for one in _several(result)]
            returned.extend([isinstance(result, tuple), plain])
            saved, context.saved_tensors = context.saved_tensors, ()
            return _tensors(_several(result)), saved

        def with_context(rule: Callable[..., Any]) -> Callable[..., Any]:
            def call(saved: list[Tensor], needed: list[bool], given: list[Tensor]) -> list[Any]:
                outer = context.saved_tensors, context.needs_input_grad
                context.saved_tensors, context.needs_input_grad = tuple(saved), tuple(needed)
                try:
                    found = _several(rule(context, *given))
                finally:
                    context.saved_tensors, context.needs_input_grad = outer
                if not all(one is None or isinstance(one, Tensor) for one in found):
                    raise TypeError(f"{cls.__name__}.{rule.__name__} must return tensors or None")
                # `forward` may have arguments that the call left to their defaults.
                while rule is cls.backward and len(found) > len(is_tensor) and found[-1] is None:
                    found.pop()
                return found

            return call

        jvp = getattr(cls, "jvp", None)
        results = _core._apply(
            cls.__name__,
            forward,
            with_context(cls.backward),
            jvp and with_context(jvp),
            cls.trust_backward,
            _tensors(args),
        )
        several, plain = returned
        whole = [other if one is None else one for one, other in zip(results, plain, strict=True)]
        return tuple(whole) if several else whole[0]
