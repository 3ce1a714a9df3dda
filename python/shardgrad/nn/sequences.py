"""The layers for sequences, whose calls PyTorch spells otherwise."""

from typing import Any

from .. import _core, _generated
from .._core import Tensor


class MultiheadAttention(_generated.MultiheadAttention):
    """Attention with several heads. It never forms the weights, and gives None in their place."""

    def __init__(self, *args: Any, batch_first: bool = False, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.batch_first = batch_first

    def forward(
        self,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        key_padding_mask: Tensor | None = None,
        need_weights: bool = False,
        attn_mask: Tensor | None = None,
        *,
        is_causal: bool = False,
    ) -> Any:  # type: ignore[override]
        if need_weights:
            raise _core.Error("MultiheadAttention never forms the weights; leave need_weights out")
        turned = {x: x if self.batch_first else x.transpose(0, 1) for x in (query, key, value)}
        output = super().forward(
            turned[query],
            turned[key],
            turned[value],
            key_padding_mask=key_padding_mask,
            attn_mask=attn_mask,
            is_causal=is_causal,
        )
        return output if self.batch_first else output.transpose(0, 1), None


class LSTM(_generated.LSTM):
    """Long short-term memory. A call gives `output, (h_n, c_n)`."""

    def forward(self, input: Tensor, hx: tuple[Tensor, Tensor] | None = None) -> Any:  # type: ignore[override]
        output, h_n, c_n = super().forward(input, *hx or ())
        return output, (h_n, c_n)


class GRU(_generated.GRU):
    """Gated recurrent units. A call gives `output, h_n`."""

    def forward(self, input: Tensor, hx: Tensor | None = None) -> Any:  # type: ignore[override]
        return tuple(super().forward(input, hx))
