import gc
import threading
import weakref

import pytest

import shardgrad as sg


class Cube(sg.autograd.Function):
    trust_backward = True

    @staticmethod
    def forward(ctx, x, factor):
        ctx.save_for_backward(x)
        ctx.factor = factor
        return factor * x**3, "cubed"

    @staticmethod
    def backward(ctx, g, _):
        (x,) = ctx.saved_tensors
        return 3 * ctx.factor * g * x**2, None


def test_a_function_of_ones_own_has_every_order_if_it_is_trusted():
    x = sg.randn(3, requires_grad=True)
    assert Cube.apply(x, 2)[1] == "cubed"
    assert sg.autograd.gradcheck(lambda x: Cube.apply(x, 2)[0], x, order=3)
    assert sg.allclose(sg.jvp(lambda x: Cube.apply(x, 2)[0], x, sg.ones(3))[1], 6 * x**2)

    class Once(Cube):
        trust_backward = False

    (slope,) = sg.autograd.grad(Once.apply(x, 2)[0].sum(), x, create_graph=True)
    with pytest.raises(sg.Error, match="differentiable only once"):
        slope.sum().backward()


def test_an_exception_of_pythons_comes_out_of_a_backward_pass():
    class Failing(Cube):
        @staticmethod
        def backward(ctx, g, _):
            raise KeyError("mine")

    with pytest.raises(KeyError, match="mine"):
        Failing.apply(sg.ones((), requires_grad=True), 1)[0].backward()


def test_a_checkpoint_takes_nested_arguments_and_keeps_less():
    def block(x, scales, *, power):
        return {"y": (x * scales[0]).sin().exp().sin() ** power, "name": "block"}

    x, scale = sg.randn(10_000, requires_grad=True), sg.tensor(0.5, requires_grad=True)
    results, kept = [], []
    for call in (lambda f, *args, **kwargs: f(*args, **kwargs), sg.utils.checkpoint.checkpoint):
        before = sg.memory_stats().allocated_bytes
        found = call(block, x, [scale], power=2)
        kept.append(sg.memory_stats().allocated_bytes - before)
        (slope,) = sg.autograd.grad(found.pop("y").sum(), x, create_graph=True)
        results.append(sg.autograd.grad(slope.square().sum(), scale)[0])
        assert found == {"name": "block"}
        del slope
    assert sg.allclose(*results) and kept[1] < kept[0] / 3


def test_forward_mode_takes_parameters_and_gives_a_laplacian():
    model = sg.nn.Sequential(sg.nn.Linear(2, 4), sg.nn.Tanh(), sg.nn.Linear(4, 1))
    x, p = sg.randn(5, 2), model.parameters()
    v = sg.randn_like(p)
    _, slope = sg.func.jvp(lambda q: sg.func.functional_call(model, q, x).sum(), (p,), (v,))
    assert sg.allclose(slope, sg.autograd.grad(model(x).sum(), p).dot(v))
    assert sg.allclose(sg.laplacian(lambda y: y.square().sum(1), x).laplacian, sg.full(5, 4.0))


def test_modes_nest_decorate_and_belong_to_a_thread():
    @sg.no_grad()
    def modes():
        yield sg.is_grad_enabled()
        with sg.enable_grad():
            assert sg.is_grad_enabled()

    assert [(inside, sg.is_grad_enabled()) for inside in modes()] == [(False, True)]
    seen = []
    with sg.set_grad_enabled(False):
        thread = threading.Thread(target=lambda: seen.append(sg.is_grad_enabled()))
        thread.start()
        thread.join()
        seen.append(sg.is_grad_enabled())
    assert seen == [True, False] and sg.is_grad_enabled()


def test_a_graph_frees_its_functions_on_any_thread_with_no_collector():
    gc.disable()
    try:
        layer = sg.nn.Sequential(sg.nn.Linear(2, 2), sg.nn.GELU())
        alive, graphs = weakref.ref(layer), [sg.checkpoint(layer, sg.ones(2))]
        del layer
        assert alive() is not None
        thread = threading.Thread(target=graphs.clear)
        thread.start()
        thread.join()
        assert alive() is None
    finally:
        gc.enable()
