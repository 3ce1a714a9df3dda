"""Attention and a language model's loss for PyTorch's own tensors, at any order, in linear memory.

Each derivative is one op in PyTorch's graph, which keeps only its operands. It computes the orders
below it again.
"""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch

from . import _core, _modes
from ._dlpack import from_dlpack

__all__ = ["linear_cross_entropy", "register_with_transformers", "scaled_dot_product_attention"]

Op = Callable[[Sequence[Any]], list[Any]]


def _derivative(op: Op, needed: Sequence[bool]) -> Op:
    """From the op's operands and its results' gradients, to the needed operands' gradients."""

    def derivative(operands: Sequence[Any]) -> list[Any]:
        own, cotangents = operands[: len(needed)], operands[len(needed) :]
        # Where a higher order is being taken, an operand has a graph already.
        recorded = any(x is not None and x.requires_grad for x in operands)
        own = [
            x.detach().requires_grad_() if wanted and not x.requires_grad else x
            for x, wanted in zip(own, needed, strict=True)
        ]
        inputs = [x for x, wanted in zip(own, needed, strict=True) if wanted]
        pairs = [
            (y, g)
            for y, g in zip(op(own), cotangents, strict=True)
            if y is not None and g is not None and y.requires_grad
        ]
        if not pairs:
            return [None] * len(needed)
        found = iter(
            _core.grad(
                [y for y, _ in pairs],
                inputs,
                [g.to(y.dtype) for y, g in pairs],
                create_graph=recorded,
                allow_unused=True,
            )
        )
        return [next(found) if wanted else None for wanted in needed]

    return derivative


@contextlib.contextmanager
def _pytorchs_threads() -> Iterator[None]:
    own = _core.num_threads()
    _core.set_num_threads(torch.get_num_threads())
    try:
        yield
    finally:
        _core.set_num_threads(own)


class _Borrowed(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, op: Op, *operands: torch.Tensor | None
    ) -> tuple[torch.Tensor | None, ...]:
        ctx.op = op
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(*operands)
        with _modes.enable_grad(), _pytorchs_threads():
            results = op([None if x is None else from_dlpack(x.detach()) for x in operands])
            # A result may share or repeat its elements, and PyTorch may write to it.
            return tuple(
                None if y is None else torch.from_dlpack(y.detach().clone()) for y in results
            )

    @staticmethod
    def backward(ctx: Any, *cotangents: torch.Tensor | None) -> tuple[torch.Tensor | None, ...]:
        derivative = _derivative(ctx.op, ctx.needs_input_grad[1:])
        return None, *_Borrowed.apply(derivative, *ctx.saved_tensors, *cotangents)


def _autocast(*tensors: Any) -> list[Any]:
    kind = tensors[0].device.type
    if not torch.is_autocast_enabled(kind):
        return list(tensors)
    return [
        x if x is None or x.dtype == torch.float64 else x.to(torch.get_autocast_dtype(kind))
        for x in tensors
    ]


def scaled_dot_product_attention(
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    attn_mask: torch.Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
    sliding_window: int | None = None,
    segment_ids: torch.Tensor | None = None,
) -> torch.Tensor:
    """As PyTorch's, and with a window or packed segments too. Dropout follows PyTorch's seed."""
    seed = int(torch.randint(2**62, ())) if dropout_p > 0 else 0

    def attend(operands: Sequence[Any]) -> list[Any]:
        q, k, v, mask, segments = operands
        state = _core.get_rng_state()
        _core.manual_seed(seed)
        try:
            return [
                _core.scaled_dot_product_attention(
                    q,
                    k,
                    v,
                    mask,
                    dropout_p,
                    is_causal,
                    scale=scale,
                    enable_gqa=enable_gqa,
                    sliding_window=sliding_window,
                    segment_ids=segments,
                )
            ]
        finally:
            _core.set_rng_state(state)

    query, key, value = _autocast(query, key, value)
    return _Borrowed.apply(attend, query, key, value, attn_mask, segment_ids)[0].to(query.dtype)


def linear_cross_entropy(
    input: torch.Tensor,
    linear_weight: torch.Tensor,
    target: torch.Tensor,
    *,
    linear_bias: torch.Tensor | None = None,
    weight: torch.Tensor | None = None,
    **options: Any,
) -> torch.Tensor:
    """`cross_entropy` of `linear(input, linear_weight, linear_bias)`, which is never all held.

    The classes come last. The options are `reduction`, `ignore_index` and `label_smoothing`.
    """

    def loss(operands: Sequence[Any]) -> list[Any]:
        x, w, b, t, classes = operands
        return [_core.linear_cross_entropy(x, w, t, classes, linear_bias=b, **options)]

    return _Borrowed.apply(loss, *_autocast(input, linear_weight, linear_bias), target, weight)[0]


def register_with_transformers() -> None:
    """Lets the models of transformers take `attn_implementation="shardgrad"`."""
    from transformers import AttentionInterface, AttentionMaskInterface

    def attention(
        module: Any,
        query: torch.Tensor,
        key: torch.Tensor,
        value: torch.Tensor,
        attention_mask: torch.Tensor | None,
        dropout: float = 0.0,
        scaling: float | None = None,
        is_causal: bool | None = None,
        **others: Any,
    ) -> tuple[torch.Tensor, None]:
        for name in ["softcap", "s_aux", "position_bias"]:
            if others.get(name) is not None:
                raise NotImplementedError(f"shardgrad's attention has no {name}")
        # transformers leaves the mask out only if causality says it all.
        causal = getattr(module, "is_causal", True) if is_causal is None else is_causal
        causal = causal and attention_mask is None and query.size(2) > 1
        output = scaled_dot_product_attention(
            query, key, value, attention_mask, dropout, causal, scale=scaling, enable_gqa=True
        )
        return output.transpose(1, 2).contiguous(), None

    AttentionInterface.register("shardgrad", attention)
    AttentionMaskInterface.register("shardgrad", AttentionMaskInterface()["sdpa"])
