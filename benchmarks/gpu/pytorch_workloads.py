"""The steps of workloads.cpp, in PyTorch and unsharded.

Where ours have bfloat16 weights and float32 master copies, these have float32 weights and autocast.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial

import pytorch_models as models
import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel

Step = Callable[[], object]


@dataclass
class Setting:
    small: bool
    compiled: bool

    def size(self, full: int, reduced: int) -> int:
        return reduced if self.small else full

    def compile(self, function: Callable[..., Tensor]) -> Callable[..., Tensor]:
        return torch.compile(function) if self.compiled else function

    def compile_each(self, blocks: Iterable[nn.Module]) -> None:
        """Equal blocks are compiled once, which is far quicker than to compile their model."""
        for block in blocks if self.compiled else ():
            block.compile()


def gradient(y: Tensor, x: Tensor) -> Tensor:
    return torch.autograd.grad(y, x, create_graph=True)[0]


def training(model: nn.Module, loss: Callable[[], Tensor]) -> Step:
    trained = [parameter for parameter in model.parameters() if parameter.requires_grad]
    optimizer = torch.optim.AdamW(trained, lr=1e-4, fused=True)

    def step() -> None:
        optimizer.zero_grad()
        loss().backward()
        optimizer.step()

    return step


def gpt2(s: Setting) -> models.Shape:
    if s.small:
        return models.Shape(1037, 128, 512, 1, positions=96)
    return models.Shape(50257, 768, 3072, 12, positions=1024)


def llama(s: Setting) -> models.Shape:
    if s.small:
        return models.Shape(512, 128, 256, 1, key_width=64)
    return models.Shape(128256, 2048, 8192, 16, key_width=512)


def language(
    shape_of: Callable[[Setting], models.Shape],
    rows: int,
    tokens: int,
    s: Setting,
    penalty: float = 0,
    recompute: bool = False,
    lora: bool = False,
) -> Step:
    shape, tokens = shape_of(s), s.size(tokens, 96)
    attend = models.plain_causal(tokens) if penalty else models.fused_causal
    model = models.LanguageModel(shape, attend, tokens, recompute)
    if lora:
        model.add_adapter(16)
    s.compile_each([*model.blocks, model.loss])
    ids = torch.randint(shape.vocabulary, (s.size(rows, 1), tokens + 1))

    def loss() -> Tensor:
        x = functional.embedding(ids[:, :-1], model.words)
        with torch.autocast(x.device.type, torch.bfloat16):
            value = model(x, ids[:, 1:])
        return value + penalty * gradient(value, x).square().sum() if penalty else value

    return training(model, loss)


def attention(s: Setting) -> Step:
    shape = s.size(8, 1), s.size(12, 2), s.size(2048, 128), 64
    operands = [torch.randn(shape, dtype=torch.bfloat16, requires_grad=True) for _ in range(3)]
    g = torch.randn(shape, dtype=torch.bfloat16)
    attend = s.compile(models.fused_causal)

    def step() -> None:
        with sdpa_kernel(SDPBackend.MATH):  # No other has a second derivative.
            y = attend(*operands)
        first = torch.autograd.grad(y, operands, g, create_graph=True)
        torch.autograd.grad(first, operands, (g, g, g))

    return step


def bert(s: Setting) -> Step:
    sizes = (512, 128, 256, 2) if s.small else (30522, 768, 3072, 6)
    shape = models.Shape(*sizes, positions=512)
    model = models.DistilBert(shape)
    s.compile_each(model.blocks)
    rows, tokens = s.size(64, 2), s.size(256, 48)
    ids, labels = torch.randint(shape.vocabulary, (rows, tokens)), torch.randint(2, (rows,))
    mask = torch.arange(tokens) < torch.randint(tokens // 2, tokens + 1, (rows, 1))

    def loss() -> Tensor:
        x = functional.embedding(ids, model.words)
        with torch.autocast(x.device.type, torch.bfloat16):
            logits = model(x, mask).float()
        penalty = gradient(logits.sum(), x).square().sum()
        return functional.cross_entropy(logits, labels) + 0.1 * penalty

    return training(model, loss)


def resnet(s: Setting) -> Step:
    model = models.resnet18()
    forward = s.compile(model)
    x = torch.randn(s.size(128, 2), 3, s.size(224, 32), s.size(224, 32))
    y = torch.randint(1000, (len(x),))
    return training(model, lambda: functional.cross_entropy(forward(x), y))


def pinn(s: Setting) -> Step:
    width = s.size(256, 64)
    net = nn.Sequential()
    for i in range(s.size(6, 2)):
        net.extend([nn.Linear(width if i else 3, width), nn.Tanh()])
    net.append(nn.Linear(width, 1))
    forward = s.compile(net)
    x = torch.randn(s.size(65536, 256), 3, requires_grad=True)

    def loss() -> Tensor:
        dx = gradient(forward(x).sum(), x)
        a, b, c = (gradient(dx[:, i].sum(), x)[:, i] for i in range(3))
        return (a + b + c - 1).square().mean()

    return training(net, loss)


WORKLOADS: dict[str, Callable[[Setting], Step]] = {
    "gpt2": partial(language, gpt2, 16, 1024),
    "gpt2-penalty": partial(language, gpt2, 8, 1024, penalty=0.1),
    "llama1b": partial(language, llama, 4, 2048),
    "llama1b-lora": partial(language, llama, 4, 2048, lora=True),
    "llama1b-penalty": partial(language, llama, 1, 2048, penalty=0.1),
    "llama1b-penalty-16k": partial(language, llama, 1, 16384, penalty=0.1, recompute=True),
    "attention2": attention,
    "bert-penalty": bert,
    "resnet": resnet,
    "pinn": pinn,
}

# The others differentiate a gradient.
FIRST_ORDER = {"gpt2", "llama1b", "llama1b-lora", "resnet"}
