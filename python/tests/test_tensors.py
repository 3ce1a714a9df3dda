import inspect
import math
import re
from pathlib import Path

import numpy as np
import pytest

import shardgrad as sg

ARRAY = np.arange(24.0).reshape(2, 3, 4)


def test_every_op_of_the_headers_has_a_binding_a_docstring_and_a_stub(root):
    stubs = "".join(path.read_text() for path in (Path(sg.__file__).parent / "_core").glob("*.pyi"))
    count = 0
    for header in [*(root / "autograd" / "ops").glob("*.h"), root / "nn" / "loss.h"]:
        module = getattr(sg, header.stem) if header.stem in ("fft", "linalg") else sg
        for name in re.findall(
            r"^[\w:<>]+ (?!operator|from_host|from_vector)(\w+)\(", header.read_text(), re.M
        ):
            assert len(inspect.getdoc(getattr(module, name))) > 3
            assert f"def {name}(" in stubs
            count += 1
    assert count > 200


@pytest.mark.parametrize(
    "index",
    [
        1,
        -1,
        slice(None, None, 2),
        (0, slice(1, None)),
        (..., -1),
        (None, ..., None, 1),
        [1, 0, 1],
        [],
        (slice(None), [[0], [2]], [1, -1]),
        ([0, 1], slice(None), [3, 0]),
        ARRAY > 10,
        (slice(None), ARRAY[0] % 3 == 0),
        np.int64(1),
        (1, 2, 3),
        slice(5, 1),
    ],
    ids=range(15),
)
def test_indexing_and_assignment_are_numpys(index):
    assert np.array_equal(sg.tensor(ARRAY)[index].numpy(), ARRAY[index])
    expected, values = ARRAY.copy(), -1 - ARRAY[index]
    expected[index] = values
    x = sg.tensor(ARRAY)
    x[index] = sg.tensor(values)
    assert np.array_equal(x.numpy(), expected)

    source, y = sg.tensor(values, requires_grad=True), sg.tensor(ARRAY)
    y[index] = source
    assert np.array_equal(y.detach().numpy(), expected)
    if source.numel():
        assert sg.autograd.grad(y.sum(), source)[0].sum() == (expected < 0).sum()


@pytest.mark.parametrize(
    "index",
    [2, (0, 0, 0, 0), [0, 2], ([0], [3]), 0.5, True, (..., ...), np.ones(3, bool)],
    ids=range(8),
)
def test_a_bad_index_raises(index):
    with pytest.raises(IndexError):
        sg.tensor(ARRAY)[index]


def test_operators_take_numbers_on_either_side():
    x, array = sg.tensor([1.5, -2.0]), np.array([1.5, -2.0])
    for text in [
        "2 - x",
        "1 / x",
        "2 ** x",
        "x ** 2",
        "x % 2",
        "7 // x",
        "x @ x",
        "-abs(x)",
        "~(x > 0) | (1 < x)",
        "np.float64(2) * x",
    ]:
        assert eval(text, {"x": x, "np": np}).tolist() == pytest.approx(
            eval(text, {"x": array, "np": np}).tolist()
        )
    assert (sg.tensor([7, -7]) // 2).tolist() == [3, -4]
    assert f"{x[0]:.2f}" == "1.50"
    assert x != None  # noqa: E711


def test_an_in_place_op_with_a_graph_is_seen_by_every_name_or_raises():
    w = sg.tensor([2.0, 3.0], requires_grad=True)
    total = alias = w + 1
    total *= w
    total += 1
    assert alias is total and total.tolist() == [7, 13]
    assert sg.autograd.grad(total.sum(), w)[0].tolist() == [5, 7]

    view = total[:1]
    for target in (total, view, w):
        with pytest.raises(sg.Error):
            target += w[0]
    assert total.tolist() == [7, 13]
    with sg.no_grad():
        w -= 1
    w.data *= 2
    assert w.tolist() == [2, 4]
    with pytest.raises(sg.Error, match="copy_"):
        w.data = sg.zeros(2)


def test_arrays_share_their_memory_and_outlive_their_owners():
    array = np.zeros((2, 3), np.float32)
    x = sg.from_numpy(array.T)
    x[0] = 1
    assert array[:, 0].tolist() == [1, 1] and x.dtype == sg.float32
    back = x.numpy()
    del x, array
    assert back.sum() == 2
    assert sg.tensor(ARRAY[::-1, :, 0]).tolist() == ARRAY[::-1, :, 0].tolist()
    assert sg.tensor(np.array([1, 2], np.int32)).dtype == sg.int64
    assert [sg.tensor(value).dtype for value in (True, 1, 1.0, [])] == [
        sg.bool,
        sg.int64,
        sg.float64,
        sg.float64,
    ]

    frozen = np.zeros(2)
    frozen.flags.writeable = False
    with pytest.raises(sg.Error):
        sg.from_numpy(frozen).add_(1)
    with pytest.raises(BufferError, match="detach"):
        sg.ones(2, requires_grad=True).numpy()


def test_a_wrong_argument_raises_and_never_crashes():
    junk = [
        None,
        "text",
        -1,
        2**70,
        2.5,
        math.nan,
        [],
        [None],
        (1,) * 9,
        object(),
        sg.ones(2, 2),
        sg.tensor(1),
        sg.Parameters(),
    ]
    # These set something for the whole process.
    setters = ("set_", "manual_seed", "World", "save")
    modules = [
        sg,
        sg.fft,
        sg.linalg,
        sg.nn,
        sg.nn.init,
        sg.optim,
        sg.Tensor,
        sg.Parameters,
        sg.Ranks,
        sg.models.Tokenizer,
    ]
    raised = 0
    for module in modules:
        for name, function in inspect.getmembers(module, callable):
            if (
                name.startswith(setters)
                or (name[0] == "_" and module is not sg.Tensor)
                or name.endswith(("class__", "attr__", "attribute__"))
            ):
                continue
            for one in junk:
                for arguments in [
                    (one,),
                    (sg.ones(2, 2), one),
                    (one, sg.ones(2, 2)),
                    (sg.ones(2, 2), one, one),
                ]:
                    try:
                        function(*arguments)
                    except Exception:
                        raised += 1
    assert raised > 10_000
    with pytest.raises(TypeError, match="'mean', 'sum', 'none'"):
        sg.mse_loss(sg.ones(1), sg.ones(1), reduction="all")
    with pytest.raises(sg.Error, match=r"\[2, 3\].*\[2, 3\]"):
        sg.ones(2, 3) @ sg.ones(2, 3)
    with pytest.raises(sg.OutOfMemory):
        sg.ones(2**50).sum()


def test_every_augmented_operator_writes_in_place():
    x = sg.tensor([3.0, 5.0])
    view = x[:1]
    x **= 2
    x //= 2
    x %= 3
    assert view.tolist() == [1]
    whole = sg.tensor([4])
    with pytest.raises(sg.Error, match="does not fit"):
        whole **= 0.5
    assert x.addcmul_(x, x, value=2).clip(sg.ones(2), 2).tolist() == [2, 1]
    assert not sg.no_grad(sg.exp)(x.requires_grad_()).requires_grad


def test_cuda_is_available_where_a_tensor_can_go_there():
    if sg.cuda.is_available():
        assert sg.ones(1).cuda().is_cuda
    else:
        with pytest.raises(sg.Error, match="cuda"):
            sg.ones(1).cuda()
