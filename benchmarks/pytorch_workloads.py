"""The workloads of workloads.cpp, in PyTorch."""

import re
from collections.abc import Callable
from contextlib import nullcontext
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel

Weights = dict[str, Tensor]


class Workload(nn.Module):
    """Called with the tensors of a batch, it gives the loss."""

    causal = False
    # Patterns and replacements that turn the name of a parameter into shardgrad's.
    renames: tuple[tuple[str, str], ...] = ()
    cross_entropy = staticmethod(functional.cross_entropy)

    def units(self) -> list[nn.Module]:
        """What FSDP gathers together."""
        return list(self.layers)

    def compile_parts(self) -> None:
        for unit in self.units():
            unit.compile(dynamic=False)
        self.cross_entropy = torch.compile(self.cross_entropy, dynamic=False)

    def draw_batch(self) -> list[Tensor]:
        raise NotImplementedError

    def stored(self, name: str, weights: Weights) -> Tensor:
        """The value of a parameter, among shardgrad's weights."""
        return weights[self.renamed(name)]

    def renamed(self, name: str) -> str:
        for pattern, replacement in self.renames:
            name = re.sub(pattern, replacement, name)
        return name


class MlpWithPenalty(Workload):
    renames = (("layers.", ""),)

    def __init__(self) -> None:
        super().__init__()
        self.layers = nn.ModuleList(nn.Linear(*size) for size in [(10, 100), (100, 100), (100, 1)])

    def draw_batch(self) -> list[Tensor]:
        return [torch.randn(32, 10)]

    def forward(self, x: Tensor) -> Tensor:
        y = x.requires_grad_()
        for i, layer in enumerate(self.layers):
            y = layer(y.relu() if i > 0 else y)
        slope = torch.autograd.grad(y.sum(), x, create_graph=True)[0]
        return y.square().mean() + slope.norm(dim=1).mean()


class Layer(nn.Module):
    """GPT-2 normalises before each branch, and DistilBERT after each sum."""

    def __init__(self, width: int, gpt: bool) -> None:
        super().__init__()
        self.project, self.combine = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.widen, self.narrow = nn.Linear(width, 4 * width), nn.Linear(4 * width, width)
        self.norms = nn.ModuleList(nn.LayerNorm(width, 1e-5 if gpt else 1e-12) for _ in range(2))
        self.gpt = gpt

    def attention(self, x: Tensor) -> Tensor:
        parts = (
            part.unflatten(2, (-1, 64)).transpose(1, 2) for part in self.project(x).chunk(3, 2)
        )
        heads = functional.scaled_dot_product_attention(*parts, is_causal=self.gpt)
        return self.combine(heads.transpose(1, 2).reshape(x.shape))

    def mlp(self, x: Tensor) -> Tensor:
        return self.narrow(
            functional.gelu(self.widen(x), approximate="tanh" if self.gpt else "none")
        )

    def forward(self, x: Tensor) -> Tensor:
        for branch, norm in zip([self.attention, self.mlp], self.norms, strict=True):
            x = x + branch(norm(x)) if self.gpt else norm(x + branch(x))
        return x


class Transformer(Workload):
    def __init__(
        self, words: int, context: int, depth: int, width: int, batch: tuple[int, int]
    ) -> None:
        super().__init__()
        self.words = nn.Embedding.from_pretrained(0.02 * torch.randn(words, width), freeze=False)
        self.places = nn.Embedding.from_pretrained(0.02 * torch.randn(context, width), freeze=False)
        self.layers = nn.ModuleList(Layer(width, gpt=self.causal) for _ in range(depth))
        self.norm = nn.LayerNorm(width, 1e-5 if self.causal else 1e-12)
        self.batch = batch

    def draw_batch(self) -> list[Tensor]:
        return [torch.randint(self.words.num_embeddings, self.batch)]

    def placed(self, vectors: Tensor) -> Tensor:
        return vectors + self.places(torch.arange(vectors.size(1)))

    def encode(self, x: Tensor) -> Tensor:
        for layer in self.layers:
            x = layer(x)
        return x


class Gpt(Transformer):
    causal = True
    renames = (
        *(("words", "wte"), ("places", "wpe"), ("layers", "h"), (r"^norm\.", "ln_f.")),
        *(("project", "attn.c_attn"), ("combine", "attn.c_proj"), ("norms.0", "ln_1")),
        *(("widen", "mlp.c_fc"), ("narrow", "mlp.c_proj"), ("norms.1", "ln_2")),
        ("^", "transformer."),
    )

    def stored(self, name: str, weights: Weights) -> Tensor:
        value = super().stored(name, weights)
        return value.t() if name.startswith("layers") else value

    def forward(self, ids: Tensor) -> Tensor:
        hidden = self.norm(self.encode(self.placed(self.words(ids[:, :-1]))))
        logits = hidden.flatten(0, 1) @ self.words.weight.T
        return self.cross_entropy(logits, ids[:, 1:].reshape(-1))


class BertWithPenalty(Transformer):
    renames = (
        ("words", "distilbert.embeddings.word_embeddings"),
        ("places", "distilbert.embeddings.position_embeddings"),
        (r"^norm\.", "distilbert.embeddings.LayerNorm."),
        ("layers", "distilbert.transformer.layer"),
        *(("project", "attention.{}_lin"), ("combine", "attention.out_lin")),
        *(("widen", "ffn.lin1"), ("narrow", "ffn.lin2")),
        *(("norms.0", "sa_layer_norm"), ("norms.1", "output_layer_norm")),
        *(("head.0", "pre_classifier"), ("head.2", "classifier")),
    )

    def __init__(self) -> None:
        super().__init__(30522, 512, 6, 768, (4, 64))
        self.head = nn.Sequential(nn.Linear(768, 768), nn.ReLU(), nn.Linear(768, 2))

    def draw_batch(self) -> list[Tensor]:
        return [*super().draw_batch(), torch.rand(self.batch[0])]

    def stored(self, name: str, weights: Weights) -> Tensor:
        if "project" not in name:
            return super().stored(name, weights)
        return torch.cat([weights[self.renamed(name).format(part)] for part in "qkv"])

    def forward(self, ids: Tensor, scales: Tensor) -> Tensor:
        embedded = self.norm(self.placed(self.words(ids)))
        logit = self.head(self.encode(embedded)[:, 0])[:, 1]
        loss = functional.binary_cross_entropy_with_logits(logit, torch.ones(len(ids)))
        x = embedded * scales.view(-1, 1, 1)
        with sdpa_kernel(SDPBackend.MATH):  # the only one that can be differentiated twice
            total = self.head(self.encode(self.norm(self.placed(x)))[:, 0]).sum()
        slope = torch.autograd.grad(total, x, create_graph=True)[0]
        return loss + 0.1 * ((slope.norm(dim=1) - 1) ** 2).mean()


class Adapted(nn.Module):
    def __init__(self, frozen: nn.Linear) -> None:
        super().__init__()
        self.frozen = frozen
        self.lora_A = nn.Linear(frozen.in_features, 8, bias=False)
        self.lora_B = nn.Linear(8, frozen.out_features, bias=False)
        nn.init.zeros_(self.lora_B.weight)

    def forward(self, x: Tensor) -> Tensor:
        return self.frozen(x) + self.lora_B(self.lora_A(x))


class Llama(Workload):
    """transformers' model, in SmolLM2-135M's shape."""

    causal = True
    renames = (("^network.", ""), (r"\.frozen", ""))

    def __init__(self, depth: int, tokens: int, lora: bool = False, penalty: float = 0) -> None:
        import transformers  # here, so that it adds nothing to the other workloads' memory

        super().__init__()
        config = transformers.LlamaConfig(
            vocab_size=49152,
            hidden_size=576,
            intermediate_size=1536,
            num_hidden_layers=depth,
            num_attention_heads=9,
            num_key_value_heads=3,
            tie_word_embeddings=True,
            use_cache=False,
        )
        self.network = transformers.LlamaForCausalLM(config).requires_grad_(not lora)
        for attention in [layer.self_attn for layer in self.units() if lora]:
            attention.q_proj, attention.v_proj = (
                Adapted(attention.q_proj),
                Adapted(attention.v_proj),
            )
        self.tokens, self.penalty = tokens, penalty

    def units(self) -> list[nn.Module]:
        return list(self.network.model.layers)

    def draw_batch(self) -> list[Tensor]:
        return [torch.randint(self.network.config.vocab_size, (1, self.tokens + 1))]

    def forward(self, ids: Tensor) -> Tensor:
        x = self.network.get_input_embeddings()(ids[:, :-1])
        with sdpa_kernel(SDPBackend.MATH) if self.penalty else nullcontext():
            logits = self.network(inputs_embeds=x).logits
        loss = self.cross_entropy(logits[0], ids[0, 1:])
        del logits
        if not self.penalty:
            return loss
        return (
            loss + self.penalty * torch.autograd.grad(loss, x, create_graph=True)[0].square().sum()
        )


class ResidualBlock(nn.Module):
    def __init__(self, before: int, after: int) -> None:
        super().__init__()
        self.conv1 = nn.Conv2d(before, after, 3, stride=after // before, padding=1, bias=False)
        self.conv2 = nn.Conv2d(after, after, 3, padding=1, bias=False)
        self.bn1, self.bn2 = nn.BatchNorm2d(after), nn.BatchNorm2d(after)
        shortcut = nn.Conv2d(before, after, 1, stride=2, bias=False), nn.BatchNorm2d(after)
        self.downsample = nn.Sequential(*(shortcut if after > before else ()))

    def forward(self, x: Tensor) -> Tensor:
        return (self.bn2(self.conv2(self.bn1(self.conv1(x)).relu_())) + self.downsample(x)).relu_()


class ResNet(Workload):
    """Its channels come last in memory, which is PyTorch's faster layout."""

    renames = tuple((f"layers.{i}", f"layer{i // 2 + 1}.{i % 2}") for i in range(8))

    def __init__(self) -> None:
        super().__init__()
        self.conv1, self.bn1 = nn.Conv2d(3, 64, 3, padding=1, bias=False), nn.BatchNorm2d(64)
        widths = [64 << (i // 2) for i in range(8)]
        self.layers = nn.Sequential(*map(ResidualBlock, [64, *widths], widths))
        self.fc = nn.Linear(512, 10)

    def draw_batch(self) -> list[Tensor]:
        images = torch.randn(32, 3, 32, 32).contiguous(memory_format=torch.channels_last)
        return [images, torch.randint(10, (32,))]

    def forward(self, images: Tensor, labels: Tensor) -> Tensor:
        features = self.layers(self.bn1(self.conv1(images)).relu_())
        return self.cross_entropy(self.fc(features.mean((2, 3))), labels)


WORKLOADS: dict[str, Callable[[], Workload]] = {
    "mlp-penalty": MlpWithPenalty,
    "gpt-small": partial(Gpt, 256, 256, 6, 384, (4, 257)),
    "gpt2": partial(Gpt, 50257, 1024, 12, 768, (2, 129)),
    "bert-penalty": BertWithPenalty,
    "llama": partial(Llama, 30, 512),
    "llama-lora": partial(Llama, 30, 512, lora=True),
    "llama-penalty": partial(Llama, 8, 1024, penalty=0.01),
    "resnet": ResNet,
}
