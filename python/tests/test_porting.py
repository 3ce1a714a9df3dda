"""The same text runs with PyTorch and with shardgrad, and gives the same numbers."""

import numpy as np
import pytest

import shardgrad as sg


def agree(ours, theirs):
    if isinstance(theirs, tuple | list):
        return all(agree(*pair) for pair in zip(ours, theirs, strict=True))
    return ours.shape == theirs.shape and np.allclose(ours.tolist(), theirs.tolist(), 1e-9, 1e-11)


def names(torch):
    x = torch.tensor(np.random.default_rng(0).normal(size=(2, 4, 6)))
    return {"torch": torch, "nn": torch.nn, "F": torch.nn.functional, "x": x}


@pytest.mark.parametrize(
    "text",
    [
        "x.view(-1, 6).t().contiguous().reshape((3, -1)).repeat(1, 2).flip(0, 1)",
        "x.permute(2, 0, 1).flatten(start_dim=1).mT.unsqueeze(0).expand(2, -1, -1)",
        "[x.sum(dim=(0, 1), keepdim=True), x.max(), x.var(1, False), x.std(-1, correction=0), x.norm(p=1, dim=0)]",
        "[*x.max(1), *x.topk(2, largest=False), x.sort(descending=True).values, torch.min(x, -x)]",
        "[*x.split([1, 3], dim=1), *x.chunk(2), x.narrow(2, -3, 2), x.clamp(max=0), x.clamp(min=x[0])]",
        "torch.einsum('bij,bkj->bik', x, x).softmax(dim=-1).masked_fill(torch.ones(4, 4).triu(1).bool(), 0)",
        "torch.cat([torch.zeros(2, 1), torch.full((2, 2), 3.0), torch.arange(1, 5).view(2, 2)], dim=1)",
        "torch.meshgrid(torch.linspace(0, 1, 3), torch.arange(2.0), indexing='xy')",
        "[F.pad(x, (1, 2), mode='reflect'), F.pad(x, (1, 0), value=2), F.gelu(x, approximate='tanh')]",
        "[F.interpolate(x, scale_factor=2, mode='linear'), F.max_pool1d(x, 3, 2, 1), F.normalize(x, dim=-1)]",
        "[F.conv1d(x, x, padding='same'), F.layer_norm(x, (6,), eps=0.1), F.one_hot(x.argmax(-1))]",
        "F.cross_entropy(x, x.argmin(1), reduction='none', label_smoothing=0.1)",
        "F.kl_div(x.log_softmax(-1), x.flip(0).softmax(-1), reduction='batchmean')",
        "F.scaled_dot_product_attention(x, x, x, None, 0.0, True, scale=0.5)",
        "torch.zeros(2, 2, 6).scatter_reduce(1, (x > 0).long(), x, reduce='amax', include_self=False)",
        "[torch.linalg.svd(x, full_matrices=False).S, torch.linalg.qr(x).R, torch.linalg.det(x[..., :4])]",
        "torch.fft.irfft(torch.fft.rfft(x, dim=1, norm='ortho'), n=5, dim=1)",
    ],
)
def test_an_expression_gives_the_same(torch, text):
    assert agree(eval(text, names(sg)), eval(text, names(torch)))


@pytest.mark.parametrize(
    ("layer", "call"),
    [
        (
            "nn.Sequential(nn.Conv1d(4, 2, 3, 2, 1), nn.BatchNorm1d(2), nn.ReLU(True), nn.Flatten(), nn.Linear(6, 2))",
            "m(x)",
        ),
        (
            "nn.Sequential(nn.ConvTranspose1d(4, 2, 3), nn.GroupNorm(1, 2), nn.PReLU(), nn.AvgPool1d(kernel_size=2))",
            "m(x)",
        ),
        (
            "nn.Sequential(nn.LayerNorm(6), nn.RMSNorm(6), nn.LeakyReLU(0.2), nn.Dropout(), nn.Softmax(dim=1)).eval()",
            "m(x)",
        ),
        ("nn.LSTM(6, 3, 2, bidirectional=True)", "m(x)[1][1]"),
        ("nn.GRU(6, 3, batch_first=True)", "m(x, x[None, :, 0, :3])[0]"),
        ("nn.MultiheadAttention(6, 2)", "m(x, x, x, attn_mask=torch.eye(2) > 0)[0]"),
        (
            "nn.ModuleDict({'a': nn.ParameterList([nn.Parameter(x.clone())]), 'b': nn.Embedding(6, 6)})",
            "m['a'][0] * m['b'](x.argmax(-1))",
        ),
    ],
)
def test_a_module_loads_pytorchs_state_and_trains_alike(torch, layer, call):
    theirs, ours = names(torch), names(sg)
    for side in (theirs, ours):
        side["m"] = eval(layer, side)
    assert list(ours["m"].state_dict()) == list(theirs["m"].state_dict())
    ours["m"].load_state_dict(theirs["m"].state_dict())
    for side in (theirs, ours):
        library, (first, *rest) = side["torch"], side["m"].parameters()
        optimizer = library.optim.SGD(
            [{"params": [first], "lr": 0.3}, {"params": rest}], 0.1, momentum=0.5
        )
        scheduler = library.optim.lr_scheduler.CosineAnnealingLR(optimizer, 4, 0.01)
        for _ in range(3):
            optimizer.zero_grad()
            y = eval(call, side)
            library.nn.SmoothL1Loss(beta=0.5)(y, library.ones_like(y)).backward()
            library.nn.utils.clip_grad_norm_(side["m"].parameters(), 100)
            optimizer.step()
            scheduler.step()
    assert agree(list(ours["m"].state_dict().values()), list(theirs["m"].state_dict().values()))


@pytest.mark.parametrize("dtype", ["bool", "int64", "bfloat16", "float32", "float64"])
def test_tensors_pass_both_ways_with_no_copy(torch, dtype):
    theirs = torch.ones(2, 3, dtype=getattr(torch, dtype)).t()
    ours = sg.from_dlpack(theirs)
    assert (
        ours.dtype == getattr(sg, dtype) and torch.from_dlpack(ours).data_ptr() == theirs.data_ptr()
    )
