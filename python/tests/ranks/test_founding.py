"""Five programs that fail under PyTorch's FSDP. Each gives what its twin in founding.cpp saved."""

import os

import pytest

import shardgrad as torch
from shardgrad import nn
from shardgrad.nn import functional as F

# Every parameter is freed after each use.
TIGHT = {"unit_bytes": 0, "gather_budget": 0, "gradient_budget": 0}


def check(name, model, exact=True):
    expected = torch.load(f"{os.environ['SHARDGRAD_FOUNDING']}/{name}")
    found = dict(model.named_parameters())
    found |= {f"grad.{name}": p.grad for name, p in found.items() if p.grad is not None}
    assert found.keys() == expected.keys()
    # Other budgets add the same terms in another order.
    tolerance = 0 if exact else 1e-10
    assert [
        name for name in found if not torch.allclose(found[name], expected[name], 0, tolerance)
    ] == []


def test_a_gradient_penalty(world):
    model = nn.Sequential(
        nn.Linear(10, 100), nn.ReLU(), nn.Linear(100, 100), nn.ReLU(), nn.Linear(100, 1)
    )
    torch.shard(model.parameters(), world, **TIGHT)
    x = torch.randn(32, 10, requires_grad=True)
    (slope,) = torch.autograd.grad(model(x).sum(), x, create_graph=True)
    slope.norm(2, dim=-1).mean().backward()

    assert model[4].bias.grad is None and not model[0].bias.grad.any()
    check("penalty", model)


class Prompts(nn.Module):
    def __init__(self):
        super().__init__()
        self.lists = nn.ModuleList(
            nn.ParameterList(nn.init.normal_(torch.empty(rows, 16)) for rows in range(1, 5))
            for _ in range(3)
        )

    def forward(self):
        return self.lists


def test_a_module_that_returns_its_parameters(world):
    prompts = Prompts()
    torch.shard(prompts.parameters(), world, **TIGHT)
    x, target = torch.randn(4, 1, 16), torch.randn(4, 16).softmax(-1)
    with pytest.raises(torch.Error, match=r"\[4, 2, 16\] and \[4, 3, 16\]"):
        sum((p.unsqueeze(0).expand(4, -1, -1) for p in prompts()[1]), x)

    optimizer = torch.optim.Adam(prompts.parameters(), lr=1e-2)
    for _ in range(10):
        y = sum((p.mean(0, keepdim=True).unsqueeze(0).expand(4, -1, -1) for p in prompts()[1]), x)
        F.cross_entropy(y[:, 0], target).backward()
        optimizer.step()
    check("prompts", prompts)


def test_a_tied_embedding_under_a_penalty_that_is_built_first(world, fixtures):
    model = torch.models.CausalLM.from_pretrained(fixtures / "gpt2", dtype=torch.float64)
    torch.shard(model.parameters(), world, **TIGHT)
    penalty = 0.01 * model.transformer.wte.weight.square().sum()
    ids = torch.randint(50, (2, 6))
    (model.loss(ids, ids) + penalty).backward()

    assert all(p.grad.shape == p.shape for p in model.parameters())
    with pytest.raises(torch.Error, match="sharded already"):
        torch.shard(model.parameters(), world)
    check("tied", model)


@pytest.mark.parametrize(
    "budgets", [{}, TIGHT, {"gather_budget": 2**60}], ids=["default", "zero", "unlimited"]
)
def test_a_classifier_with_a_penalty_on_a_second_forward(world, fixtures, budgets):
    model = torch.models.SequenceClassifier.from_pretrained(
        fixtures / "distilbert", dtype=torch.float64, dropout=0.1
    ).train()
    model.new_head(["no", "yes"])
    torch.shard(model.parameters(), world, **budgets)
    optimizer = torch.optim.AdamW(model.parameters())
    ids, mask = torch.randint(50, (2, 5)), torch.arange(5) < torch.tensor([[5], [2 + world.rank]])
    embedded = model.embedding_output(ids, mask)
    loss = F.binary_cross_entropy_with_logits(
        model.classify(embedded, mask)[:, 1], torch.tensor([0.0, 1.0])
    )
    x = embedded * torch.rand(2, 1, 1)
    (slope,) = torch.autograd.grad(model(x).sum(), x, create_graph=True)
    loss += 0.1 * (slope.norm(2, dim=1) - 1).square().mean()
    loss.backward()
    optimizer.step()

    check("classifier", model, exact=budgets == TIGHT)


def test_a_program_that_never_chooses_a_device(world):
    model = nn.Linear(10, 10)
    torch.shard(model.parameters(), world, **TIGHT)
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-2)
    for _ in range(1000):
        optimizer.zero_grad()
        F.mse_loss(model(torch.randn(20, 10)), torch.randn(20, 10)).backward()
        optimizer.step()

    assert model.weight.device == model.weight.grad.device == world.device
    check("device", model)
