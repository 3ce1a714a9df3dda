"""The models of the GPU benchmark, in nothing but PyTorch."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

HEAD_WIDTH = 64

Attention = Callable[[Tensor, Tensor, Tensor], Tensor]


@dataclass
class Shape:
    vocabulary: int
    width: int
    inner: int
    layers: int
    key_width: int = 0
    positions: int = 0


def heads_of(x: Tensor) -> Tensor:
    return x.unflatten(2, (-1, HEAD_WIDTH)).transpose(1, 2)


def joined(heads: Tensor) -> Tensor:
    return heads.transpose(1, 2).flatten(2)


def fused_causal(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    grouped = q.size(1) != k.size(1)
    return functional.scaled_dot_product_attention(q, k, v, is_causal=True, enable_gqa=grouped)


def plain_attention(q: Tensor, k: Tensor, v: Tensor, bias: Tensor, dropout: float = 0) -> Tensor:
    """No fused kernel has a second derivative, and the "math" one works in float32."""
    if (group := q.size(1) // k.size(1)) > 1:
        k, v = k.repeat_interleave(group, 1), v.repeat_interleave(group, 1)
    scores = (q * HEAD_WIDTH**-0.5) @ k.mT + bias
    return functional.dropout(scores.softmax(-1).to(v.dtype), dropout) @ v


def plain_causal(tokens: int) -> Attention:
    bias = torch.full((tokens, tokens), -torch.inf, dtype=torch.bfloat16).triu(1)
    return lambda q, k, v: plain_attention(q, k, v, bias)


class Gpt2Block(nn.Module):
    def __init__(self, shape: Shape, attend: Attention) -> None:
        super().__init__()
        width = shape.width
        self.attend = attend
        self.qkv = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 3 * width))
        self.out = nn.Linear(width, width)
        mlp = nn.Linear(width, shape.inner), nn.GELU("tanh"), nn.Linear(shape.inner, width)
        self.mlp = nn.Sequential(nn.LayerNorm(width), *mlp)

    def forward(self, x: Tensor) -> Tensor:
        x = x + self.out(joined(self.attend(*map(heads_of, self.qkv(x).chunk(3, 2)))))
        return x + self.mlp(x)


class LlamaBlock(nn.Module):
    def __init__(self, shape: Shape, attend: Attention, tokens: int) -> None:
        super().__init__()
        width, keys, inner = shape.width, shape.key_width, shape.inner
        self.attend = attend
        self.attention_norm, self.mlp_norm = nn.RMSNorm(width, 1e-6), nn.RMSNorm(width, 1e-6)
        self.q, self.k, self.v, self.out, self.gate, self.up = (
            nn.Linear(width, size, bias=False) for size in (width, keys, keys, width, inner, inner)
        )
        self.down = nn.Linear(inner, width, bias=False)
        speeds = 10000 ** -(torch.arange(0, HEAD_WIDTH, 2) / HEAD_WIDTH)
        angles = torch.outer(torch.arange(tokens), speeds)
        self.cos, self.sin = angles.cos().bfloat16(), angles.sin().bfloat16()

    def rotated(self, x: Tensor) -> Tensor:
        a, b = heads_of(x).chunk(2, 3)
        return torch.cat([a * self.cos - b * self.sin, b * self.cos + a * self.sin], 3)

    def forward(self, x: Tensor) -> Tensor:
        h = self.attention_norm(x)
        q, k, v = self.rotated(self.q(h)), self.rotated(self.k(h)), heads_of(self.v(h))
        x = x + self.out(joined(self.attend(q, k, v)))
        h = self.mlp_norm(x)
        return x + self.down(functional.silu(self.gate(h)) * self.up(h))


class Adapted(nn.Module):
    """A linear layer with a LoRA adapter, whose alpha is twice its rank."""

    def __init__(self, base: nn.Linear, rank: int) -> None:
        super().__init__()
        self.base = base
        self.a = nn.Linear(base.in_features, rank, bias=False)
        self.b = nn.Linear(rank, base.out_features, bias=False)
        nn.init.zeros_(self.b.weight)

    def forward(self, x: Tensor) -> Tensor:
        return self.base(x) + self.b(2 * self.a(x))


class VocabularyLoss(nn.Module):
    def __init__(self, norm: nn.Module) -> None:
        super().__init__()
        self.norm = norm

    def forward(self, x: Tensor, words: Tensor, targets: Tensor) -> Tensor:
        logits = functional.linear(self.norm(x), words)
        return functional.cross_entropy(logits.flatten(0, 1), targets.flatten())


class LanguageModel(nn.Module):
    """GPT-2 if the shape has positions, else Llama. It maps input embeddings to the loss."""

    def __init__(self, shape: Shape, attend: Attention, tokens: int, recompute: bool) -> None:
        super().__init__()
        width, gpt2 = shape.width, shape.positions > 0
        self.recompute = recompute
        # As in shardgrad, the rows of the logits are then a multiple of 16 bytes apart.
        self.words = nn.Parameter(0.02 * torch.randn(-(-shape.vocabulary // 8) * 8, width))
        self.places = nn.Parameter(0.02 * torch.randn(shape.positions, width)) if gpt2 else None
        self.blocks = nn.ModuleList(
            Gpt2Block(shape, attend) if gpt2 else LlamaBlock(shape, attend, tokens)
            for _ in range(shape.layers)
        )
        self.loss = VocabularyLoss(nn.LayerNorm(width) if gpt2 else nn.RMSNorm(width, 1e-6))

    def add_adapter(self, rank: int) -> None:
        """Freezes the model in bfloat16, and adapts every linear layer of a Llama in float32."""
        self.bfloat16().requires_grad_(False)
        for block in self.blocks:
            for name, layer in list(block.named_children()):
                if isinstance(layer, nn.Linear):
                    setattr(block, name, Adapted(layer, rank))

    def forward(self, x: Tensor, targets: Tensor) -> Tensor:
        if self.places is not None:
            x = x + self.places[: x.size(1)]
        for block in self.blocks:
            x = checkpoint(block, x, use_reentrant=False) if self.recompute else block(x)
        return self.loss(x, self.words, targets)


class BertBlock(nn.Module):
    def __init__(self, shape: Shape) -> None:
        super().__init__()
        width = shape.width
        self.q, self.k, self.v, self.out = (nn.Linear(width, width) for _ in range(4))
        self.attention_norm, self.mlp_norm = nn.LayerNorm(width), nn.LayerNorm(width)
        self.mlp = nn.Sequential(
            nn.Linear(width, shape.inner), nn.GELU(), nn.Linear(shape.inner, width), nn.Dropout(0.1)
        )

    def forward(self, x: Tensor, bias: Tensor) -> Tensor:
        q, k, v = (heads_of(layer(x)) for layer in (self.q, self.k, self.v))
        x = self.attention_norm(x + self.out(joined(plain_attention(q, k, v, bias, 0.1))))
        return self.mlp_norm(x + self.mlp(x))


class DistilBert(nn.Module):
    """It maps input embeddings, and which of them are no padding, to two logits a text."""

    def __init__(self, shape: Shape) -> None:
        super().__init__()
        width = shape.width
        self.words = nn.Parameter(0.02 * torch.randn(shape.vocabulary, width))
        self.places = nn.Parameter(0.02 * torch.randn(shape.positions, width))
        self.start = nn.Sequential(nn.LayerNorm(width), nn.Dropout(0.1))
        self.blocks = nn.ModuleList(BertBlock(shape) for _ in range(shape.layers))
        self.head = nn.Sequential(
            nn.Linear(width, width), nn.ReLU(), nn.Dropout(0.2), nn.Linear(width, 2)
        )

    def forward(self, x: Tensor, mask: Tensor) -> Tensor:
        bias = torch.where(mask, 0, -torch.inf).bfloat16()[:, None, None]
        x = self.start(x + self.places[: x.size(1)])
        for block in self.blocks:
            x = block(x, bias)
        return self.head(x[:, 0])


def normed_convolution(before: int, after: int, side: int, stride: int) -> nn.Module:
    convolution = nn.Conv2d(before, after, side, stride, side // 2, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(after))


class ResidualBlock(nn.Module):
    def __init__(self, before: int, after: int) -> None:
        super().__init__()
        self.first = normed_convolution(before, after, 3, after // before)
        self.second = normed_convolution(after, after, 3, 1)
        self.skip = nn.Identity() if before == after else normed_convolution(before, after, 1, 2)

    def forward(self, x: Tensor) -> Tensor:
        return (self.second(self.first(x).relu_()) + self.skip(x)).relu_()


def resnet18() -> nn.Module:
    widths = [64, 64, 64, 128, 128, 256, 256, 512, 512]
    return nn.Sequential(
        normed_convolution(3, 64, 7, 2),
        nn.ReLU(inplace=True),
        nn.MaxPool2d(3, 2, 1),
        *map(ResidualBlock, widths, widths[1:]),
        nn.AdaptiveAvgPool2d(1),
        nn.Flatten(),
        nn.Linear(512, 1000),
    )
