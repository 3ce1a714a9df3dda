import importlib

import pytest

import shardgrad as sg


@pytest.fixture
def lent(torch):
    return importlib.import_module("shardgrad.torch")


def orders(torch, f, inputs):
    """The result, and three nested gradients."""
    found = terms = [f(*inputs)]
    for _ in range(3):
        terms = torch.autograd.grad(
            sum(term.sin().sum() for term in terms), inputs, create_graph=True
        )
        found = [*found, *terms]
    return found


def test_attention_is_pytorchs_formula_to_third_order(torch, lent):
    inputs = [
        torch.randn(shape, requires_grad=True)
        for shape in [(2, 4, 5, 3), (2, 2, 5, 3), (2, 2, 5, 2), (5, 5)]
    ]
    with torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.MATH):
        expected = orders(
            torch,
            lambda *x: torch.nn.functional.scaled_dot_product_attention(*x, enable_gqa=True),
            inputs,
        )
    torch.testing.assert_close(
        orders(torch, lambda *x: lent.scaled_dot_product_attention(*x, enable_gqa=True), inputs),
        expected,
    )


def test_one_tensor_may_be_every_operand_and_dropout_repeats(torch, lent):
    def attend(x):
        torch.manual_seed(1)
        return lent.scaled_dot_product_attention(x, x, x, dropout_p=0.5, is_causal=True)

    x, state = torch.randn(1, 4, 2, requires_grad=True), sg.get_rng_state()
    assert torch.autograd.gradgradcheck(attend, x) and tuple(sg.get_rng_state()) == tuple(state)
    assert not torch.equal(
        attend(x), lent.scaled_dot_product_attention(x, x, x, dropout_p=0.5, is_causal=True)
    )
    assert attend(x.half()).dtype == torch.float16


def test_the_loss_is_pytorchs_formula_to_third_order(torch, lent):
    inputs, labels = (
        [torch.randn(shape, requires_grad=True) for shape in [(4, 3), (5, 3), 5]],
        torch.tensor([1, -100, 4, 0]),
    )
    functional = torch.nn.functional
    expected = orders(
        torch, lambda *x: functional.cross_entropy(functional.linear(*x), labels), inputs
    )
    torch.testing.assert_close(
        orders(
            torch, lambda x, w, b: lent.linear_cross_entropy(x, w, labels, linear_bias=b), inputs
        ),
        expected,
    )


def test_a_penalty_needs_memory_linear_in_the_length(torch, lent):
    peaks = []
    for length in (512, 2048):
        x = torch.randn(1, 1, length, 8, requires_grad=True)
        before = sg.memory_stats().allocated_bytes
        sg.reset_peak_memory()
        (slope,) = torch.autograd.grad(
            lent.scaled_dot_product_attention(x, x, x).square().sum(), x, create_graph=True
        )
        slope.square().sum().backward()
        peaks.append(sg.memory_stats().peak_allocated_bytes - before)
    assert peaks[1] < 4.5 * peaks[0] and peaks[1] < 8 * 2048**2 / 4


def test_an_unchanged_llama_has_a_second_derivative(torch, lent, optional):
    transformers = optional("transformers")
    lent.register_with_transformers()
    shape = dict(
        vocab_size=7,
        hidden_size=8,
        intermediate_size=8,
        num_hidden_layers=2,
        num_attention_heads=2,
        num_key_value_heads=1,
    )
    model = transformers.AutoModelForCausalLM.from_config(
        transformers.LlamaConfig(**shape, initializer_range=0.3), attn_implementation="shardgrad"
    )
    x = torch.randn(1, 3, 8, requires_grad=True)
    # Its norms round to float32, so the differences need a longer step than PyTorch's default.
    assert torch.autograd.gradgradcheck(
        lambda x: model(inputs_embeds=x).logits, x, eps=1e-3, atol=2e-3
    )

    for mask in (None, torch.tensor([[1, 0, 1]])):
        found = []
        for kind in ("shardgrad", "eager"):
            model.set_attn_implementation(kind)
            found.append(
                orders(
                    torch,
                    lambda x, mask=mask: model(inputs_embeds=x, attention_mask=mask).logits / 10,
                    [x],
                )
            )
        torch.testing.assert_close(*found, rtol=1e-4, atol=1e-5)
