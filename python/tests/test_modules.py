import copy
from pathlib import Path

import pytest

import shardgrad as sg
from shardgrad import nn


class Tied(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding, self.head = nn.Embedding(5, 3), nn.Linear(3, 5, bias=False)
        self.norm = nn.BatchNorm1d(3)
        self.head.weight = self.embedding.weight
        self.register_buffer("scale", sg.ones(()), persistent=False)

    def forward(self, ids):
        return self.head(self.norm(self.embedding(ids))) * self.scale


def train(model, optimizer, steps):
    ids = sg.arange(5)
    for _ in range(steps):
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(ids), ids.roll(1)).backward()
        optimizer.step()


def test_a_tied_weight_is_one_tensor_under_two_names():
    model = Tied()
    assert [name for name, _ in model.named_parameters()] == [
        "embedding.weight",
        "norm.weight",
        "norm.bias",
    ]
    assert next(model.parameters()) is model.head.weight
    assert "scale" not in model.state_dict()
    assert sg.equal(model.head(sg.eye(3)), model.embedding.weight.T)


def test_a_copy_is_apart_from_its_original_and_keeps_its_ties():
    model = Tied()
    twin = copy.deepcopy(model)
    before = model.eval()(sg.arange(5))
    train(twin, sg.optim.SGD(twin.parameters(), lr=0.1), 2)
    assert twin.head.weight is twin.embedding.weight and isinstance(twin.head.weight, nn.Parameter)
    assert sg.equal(model(sg.arange(5)), before) and not sg.allclose(
        twin.eval()(sg.arange(5)), before
    )
    assert (model.norm.num_batches_tracked.item(), twin.norm.num_batches_tracked.item()) == (0, 2)


def test_a_setting_that_a_layer_would_not_follow_raises():
    layer = nn.Linear(2, 2, bias=False)
    assert layer.bias is None and layer.in_features == 2
    layer.bias = nn.Parameter(sg.ones(2))
    with pytest.raises(sg.Error, match="'bias' cannot change"):
        layer(sg.ones(2))
    with pytest.raises(TypeError, match="is a parameter"):
        layer.weight = sg.ones(2, 2)
    with pytest.raises(sg.Error, match="'eps' cannot change"):
        sg.optim.Adam(layer.parameters()).param_groups[0]["eps"] = 1


@pytest.mark.parametrize("in_place", [False, True])
def test_a_run_resumes_bit_for_bit(tmp_path, in_place):
    def start():
        model = Tied()
        optimizer = sg.optim.AdamW(model.parameters(), lr=0.1)
        return model, optimizer, {"model": model.state_dict(), "optimizer": optimizer.state_dict()}

    model, optimizer, state = start()
    train(model, optimizer, 3)
    sg.save(state | {"step": 3, "notes": ["é", (1.5, None)]}, tmp_path / "run")
    train(model, optimizer, 2)

    resumed, optimizer, state = start()
    saved = sg.load(state, tmp_path / "run") if in_place else sg.load(tmp_path / "run")
    if not in_place:
        resumed.load_state_dict(saved["model"])
        optimizer.load_state_dict(saved["optimizer"])
    train(resumed, optimizer, 2)
    assert (saved["step"], saved["notes"]) == (3, ["é", (1.5, None)])
    assert all(
        sg.equal(one, model.state_dict()[name]) for name, one in resumed.state_dict().items()
    )


def test_a_state_that_does_not_fit_changes_nothing():
    layer = nn.Linear(2, 2)
    before = layer.weight.clone()
    for state, cause in [
        ({"weight": sg.ones(2, 2)}, "'bias'.*missing"),
        ({"weight": sg.ones(2, 2), "bias": sg.ones(1)}, "shape"),
    ]:
        with pytest.raises(sg.Error, match=cause):
            layer.load_state_dict(state)
    assert sg.equal(layer.weight, before)


def test_a_learning_rate_can_be_differentiated_through_steps():
    layer, x = nn.Linear(2, 1), sg.randn(4, 2)
    optimizer = sg.optim.SGD(layer.parameters(), momentum=0.5)

    def loss(p, step=0):
        return sg.with_parameters(layer, p)(x).square().mean()

    lr = sg.tensor(0.1, requires_grad=True)
    assert sg.autograd.gradcheck(lambda lr: loss(optimizer.unroll(3, loss, {"lr": lr})), lr)


def test_a_pretrained_model_takes_an_adapter_and_gives_it_back(fixtures, tmp_path):
    model = sg.models.CausalLM.from_pretrained(fixtures / "llama")
    ids = sg.tensor([[3, 1, 4, 1, 5]])
    first = model.loss(ids, ids)
    model.add_adapter(r=2, target_modules=["q_proj", "v_proj"])
    trained = [p for p in model.parameters() if p.requires_grad]
    assert len(trained) == 4 * model.config.num_hidden_layers
    optimizer = sg.optim.Adam(trained, lr=1e-2)
    model.loss(ids, ids).backward()
    optimizer.step()
    model.save_adapter(tmp_path)

    again = sg.models.CausalLM.from_pretrained(fixtures / "llama")
    again.load_adapter(tmp_path)
    assert sg.equal(again(ids), model(ids)) and model.loss(ids, ids) < first
    told = []
    assert again.generate([1], max_new_tokens=3, eos_token_ids=[], on_token=told.append) == told


def test_a_name_that_is_no_folder_goes_to_the_hub(optional, fixtures, monkeypatch):
    folders = {"maker/tiny": fixtures / "gpt2"}
    monkeypatch.setattr(
        optional("huggingface_hub"), "snapshot_download", lambda name, **_: folders[name]
    )
    assert sg.models.CausalLM.from_pretrained("maker/tiny").config.model_type == "gpt2"
    tokenizer = sg.models.Tokenizer.from_pretrained("maker/tiny")
    assert tokenizer.decode(tokenizer.encode("The tide")) == "The tide"
    with pytest.raises(sg.Error, match="no folder 'maker/other'"):
        sg.models.Tokenizer.from_pretrained("maker/other")


def test_a_state_dict_has_no_graph_and_shares_the_elements():
    model = Tied()
    state = model.state_dict()
    assert not any(one.requires_grad for one in state.values())
    state["head.weight"].mul_(0)
    assert not model.embedding.weight.any()
    assert model.state_dict(keep_vars=True)["head.weight"] is model.head.weight


def test_learning_rates_are_saved_and_a_scheduler_follows_one_set_by_hand(tmp_path):
    def made():
        optimizer = sg.optim.AdamW(Tied().parameters(), lr=1.0)
        return optimizer, sg.optim.lr_scheduler.MultiStepLR(optimizer, [1, 3], gamma=0.5)

    optimizer, scheduler = made()
    scheduler.step()
    optimizer.param_groups[0]["lr"] = 0.125
    scheduler.step()
    other = {"x": sg.ones(1)}
    state = {"o": optimizer.state_dict(), "o.ema": other, "s": scheduler.state_dict()}
    sg.save(state, tmp_path / "state")
    saved = sg.load(tmp_path / "state")
    assert saved["o"].keys() == state["o"].keys() and saved["o.ema"].keys() == other.keys()

    optimizer, scheduler = made()
    optimizer.load_state_dict(saved["o"])
    assert scheduler.get_last_lr() == [0.125]
    scheduler.load_state_dict(saved["s"])
    scheduler.step()
    assert scheduler.get_last_lr() == [0.0625]


def test_an_option_that_would_be_ignored_is_refused():
    parameters = Tied().parameters()
    with pytest.raises(TypeError, match="maximize"):
        sg.optim.SGD([{"params": parameters, "maximize": True}])
    (group,) = sg.optim.SGD([{"params": parameters, "maximize": False, "name": "all"}]).param_groups
    with pytest.raises(sg.Error, match="momentum"):
        group |= {"momentum": 0.9}
    with pytest.raises(AttributeError):
        group["params"].append(sg.ones(1))


def test_a_layer_without_parameters_follows_its_attributes():
    x, labels = sg.randn(4, 3), sg.tensor([0, 1, 2, 0])
    loss = nn.CrossEntropyLoss(sg.tensor([1.0, 2.0, 3.0])).double()
    loss.reduction = "none"
    assert loss.weight.dtype == sg.float64 and loss(x.double(), labels).shape == (4,)
    leaky = nn.LeakyReLU(0.5)
    leaky.negative_slope = 1.0
    assert sg.equal(leaky(x), x)
    with pytest.raises(TypeError, match="Tanh"):
        nn.Tanh(3)
    dropped = nn.Dropout2d(0.5)(sg.ones(8, 8, 2, 2)).sum((2, 3))
    assert set(dropped.flatten().tolist()) == {0, 8}


def test_only_the_tensors_of_a_pretrained_model_can_be_replaced():
    model = sg.models.CausalLM.from_pretrained(
        Path(__file__).parents[2] / "tests/samples/fixtures/llama"
    )
    assert model.model.layers[1] is model.get_submodule("model.layers.1")
    for owner, name in [(model, "model"), (model.model.layers[0], "mlp"), (model.model, "forward")]:
        with pytest.raises(sg.Error, match="only its tensors"):
            setattr(owner, name, nn.Identity())
