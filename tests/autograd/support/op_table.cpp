// Every op, beside its spelling in PyTorch and the shapes to try it on. ops_test.cpp does the rest.
// After changing a row, run scripts/dev/make_op_fixtures.py.

#include "tests/autograd/support/op_table.h"

#include <cmath>

#include "shardgrad/autograd/ops/parts/cross_entropy.h"
#include "shardgrad/autograd/ops/parts/rotate.h"
#include "shardgrad/autograd/ops/parts/silu_gate.h"
#include "shardgrad/autograd/state/keys.h"

namespace testing {
namespace {

using namespace shardgrad;

/// Several choices of a shape for each operand.
using Shapes = std::vector<std::vector<Dims>>;

template <class... Operands>
std::vector<Dims> on(const Operands&... shapes) {
  return {shapes...};
}

template <class... Sizes>
Dims s(Sizes... sizes) {
  return {sizes...};
}

// The fixture script has these as well.
Tensor waves(const Tensor& x) { return sin(cumsum(x, -1)); }
Tensor positive(const Tensor& x) { return square(x) + 0.5; }
Tensor ints(const std::vector<std::int64_t>& values) { return from_vector(values); }

Tensor heads(const Tensor& query, const Tensor& key, const Tensor& weight,
             const nn::AttentionMasks& masks = {}) {
  nn::MultiheadAttention attention(4, 2);
  attention.in_proj_weight = weight.slice(0, 0, 12) / 2;
  attention.in_proj_bias = weight.slice(0, 12, 15).flatten();
  attention.out_proj.weight = weight.slice(0, 11, 15);
  attention.out_proj.bias = weight[0];
  return attention(query, key, key, masks);
}

/// Attention that drops the same weights in every call, and on every rank.
Tensor with_fixed_dropout(const Tensor& query, const Tensor& key, const Tensor& value) {
  const int rank = detail::set_random_rank(0);
  const RngState state = get_rng_state();
  const auto restore = [&](void*) {
    set_rng_state(state);
    detail::set_random_rank(rank);
  };
  const std::shared_ptr<void> restored(nullptr, restore);
  manual_seed(1);
  return scaled_dot_product_attention(query, key, value, {.dropout_p = 0.5, .scale = 1});
}

/// `linear_cross_entropy` in blocks of two rows of three classes.
Tensor by_blocks(const Tensor& hidden, const Tensor& weight, const CrossEntropyOptions& options) {
  return detail::cross_entropy_by_blocks(hidden, weight, ints({2, 1, 0}), options, 6);
}

Tensor product_of_ends(const Tensors& parts) { return parts.front() * parts.back().sum(); }

/// x y², with a derivative by hand.
Tensor by_hand(const Tensor& x, const Tensor& y) {
  const Function function{
      .name = "by_hand",
      .forward =
          [](FunctionContext& context, const Tensors& in) {
            const Tensor product = in[0] * in[1];
            context.save_for_backward({in[1], product});
            return Tensors{product * in[1], product};
          },
      .backward =
          [](const FunctionContext& context, const Tensors& g) {
            const Tensor& b = context.saved(0);
            const Tensor& product = context.saved(1);
            return Tensors{(g[0] * b + g[1]) * b, 2 * g[0] * product + g[1] * product / b};
          }};
  return function({x.expand(y.shape()), y})[0];
}

#define OP(torch, shapes, ...)                                                                  \
  add(torch, shapes,                                                                            \
      [](const Tensor& x, [[maybe_unused]] const Tensor& y, [[maybe_unused]] const Tensor& z) { \
        return __VA_ARGS__;                                                                     \
      })

class Table {
 public:
  Table() {
    arithmetic();
    choices();
    activations();
    reductions();
    views();
    indexing();
    products();
    normalisations();
    attention();
    images();
    losses();
    linear_losses();
    transforms();
  }

  std::vector<OpCase> cases;

 private:
  void add(const char* torch, const Shapes& choices, OpCase::Op op) {
    for (const std::vector<Dims>& shapes : choices) cases.push_back({torch, op, shapes});
  }
  void add(const char* torch, const std::vector<Dims>& shapes, OpCase::Op op) {
    cases.push_back({torch, op, shapes});
  }

  const Shapes one{on(s(2, 3)), on(s()), on(s(0, 2))};
  const Shapes two{on(s(2, 1, 2), s(3, 1)), on(s(3), s()), on(s(), s()), on(s(0, 2), s(2))};
  const Shapes alike{on(s(2, 3), s(2, 3)), on(s(), s()), on(s(0, 2), s(0, 2))};
  const Shapes filled{on(s(2, 3)), on(s())};
  const Shapes matrix{on(s(2, 3)), on(s(0, 3))};
  const Shapes block{on(s(2, 3, 2)), on(s(2, 0, 2)), on(s(0, 3, 2))};

  void arithmetic() {
    OP("x + y", two, x + y);
    OP("x - y", two, x - y);
    OP("x * y", two, x * y);
    OP("x * x", one, x * x);
    OP("x / positive(y)", two, x / positive(y));
    OP("(2 - x) * 3 / 4 + 1", one, (2 - x) * 3 / 4 + 1);
    OP("2 / positive(x)", one, 2 / positive(x));
    OP("-x", one, -x);
    OP("positive(x) ** y", two, pow(positive(x), y));
    OP("1.5 ** x", one, pow(1.5, x));
    OP("x ** 0", one, pow(x, 0));
    OP("x ** 2", one, pow(x, 2));
    OP("x ** 5", one, pow(x, 5));
    OP("positive(x) ** -1.5", one, pow(positive(x), -1.5));
    OP("x.square()", one, square(x));
    OP("positive(x).sqrt()", one, sqrt(positive(x)));
    OP("positive(x).rsqrt()", one, rsqrt(positive(x)));
    OP("x.exp()", one, exp(x));
    OP("positive(x).log()", one, log(positive(x)));
    OP("positive(x).log1p()", one, log1p(positive(x)));
    OP("x.sin()", one, sin(x));
    OP("x.cos()", one, cos(x));
    OP("x.erf()", one, erf(x));
    OP("x.abs()", one, abs(x));
    // Unlike `positive`, these let an operand of any scale reach the op.
    OP("y / x", alike[0], y / x);
    OP("x.abs() ** y", alike[0], pow(abs(x), y));
    OP("x.abs() ** 0.75", filled[0], pow(abs(x), 0.75));
    OP("x.abs().sqrt()", filled[0], sqrt(abs(x)));
    OP("x.abs().rsqrt()", filled[0], rsqrt(abs(x)));
    OP("x.abs().log()", filled[0], log(abs(x)));
    OP("x.abs().log1p()", filled[0], log1p(abs(x)));
    OP("x.sign()", one, sign(x));
  }

  void choices() {
    OP("x.clamp(-0.5, 0.75)", one, clamp(x, -0.5, 0.75));
    OP("x.clamp(max=0.25)", one, clamp(x, {}, 0.25));
    OP("x.maximum(y)", two, maximum(x, y));
    OP("x.minimum(y)", two, minimum(x, y));
    OP("x.clamp(min=0.25)", one, maximum(0.25, x));
    OP("torch.where(x > 0, x, y)", two, where(x > 0, x, y));
    OP("torch.where(y > 0, 2, x)", two, where(y > 0, 2, x));
    OP("x.masked_fill(y > 0, 2)", two, masked_fill(x, y > 0, 2));
    OP("x < y", two, x < y);
    OP("x >= y", two, x >= y);
    OP("x.sign() <= y.sign()", two, sign(x) <= sign(y));
    OP("x.sign() > y.sign()", two, sign(x) > sign(y));
    OP("x.sign() == y.sign()", two, sign(x) == sign(y));
    OP("x.sign() != y.sign()", two, sign(x) != sign(y));
    OP("x.relu().logical_and(y > 0)", two, logical_and(relu(x), y > 0));
    OP("x.relu().logical_or(y > 0)", two, logical_or(relu(x), y > 0));
    OP("x.relu().logical_xor(y > 0)", two, logical_xor(relu(x), y > 0));
    OP("x.relu().logical_not()", one, logical_not(relu(x)));
    OP("x.relu().log().isfinite()", one, isfinite(log(relu(x))));
    OP("x.log().isnan()", one, isnan(log(x)));
  }

  void activations() {
    OP("x.relu()", one, relu(x));
    OP("F.leaky_relu(x, 0.2)", one, leaky_relu(x, 0.2));
    OP("x.tanh()", one, tanh(x));
    OP("x.sigmoid()", one, sigmoid(x));
    OP("F.softplus(x)", one, softplus(x));
    OP("F.softplus(x, 2.5)", one, softplus(x, 2.5));
    OP("F.silu(x)", one, silu(x));
    OP("F.silu(x) * y", alike, detail::silu_gate(x, y));
    OP("x * math.cos(1) + torch.cat([-x[..., 2:], x[..., :2]], -1) * math.sin(1)", on(s(2, 4)),
       detail::rotate(x, full_like(x[0].slice(0, 2), std::cos(1.0)),
                      full_like(x[0].slice(0, 2), std::sin(1.0))));
    OP("F.gelu(x)", one, gelu(x));
    OP("F.gelu(x, approximate='tanh')", one, gelu(x, {.approximate = true}));
  }

  void reductions() {
    const Shapes some{on(s(2, 3, 2)), on(s(2, 0, 2))};
    OP("x.sum()", one, sum(x));
    OP("x.sum((0, 2))", block, sum(x, {0, 2}));
    OP("x.sum(-2, True)", block, sum(x, -2, true));
    OP("(x > 0).sum(1)", block, sum(x > 0, 1));
    OP("x.mean()", filled, mean(x));
    OP("x.mean((0, -1), True)", some, mean(x, {0, -1}, true));
    OP("x.var()", on(s(2, 3)), var(x));
    OP("x.var(correction=0)", filled, var(x, {}, {.correction = 0}));
    OP("x.var((0, 2), keepdim=True)", some, var(x, {0, 2}, {.keepdim = true}));
    OP("x.amax()", filled, amax(x));
    OP("x.amax((0, 2))", some, amax(x, {0, 2}));
    OP("x.amin()", filled, amin(x));
    OP("x.amin(0, True)", some, amin(x, 0, true));
    OP("x.argmax()", filled, argmax(x));
    OP("x.argmax(0, True)", some, argmax(x, 0, true));
    OP("(x > 1).any()", one, any(x > 1));
    OP("x.relu().any(1)", block, any(relu(x), 1));
    OP("(x > -1).all()", one, all(x > -1));
    OP("x.relu().all(-1, True)", block, all(relu(x), -1, true));
    OP("x.norm()", one, norm(x));
    OP("x.norm(2, (0, 2))", block, norm(x, 2, {0, 2}));
    OP("x.norm(1, 1, True)", block, norm(x, 1, 1, true));
    OP("x.norm(0.5, 0)", filled[0], norm(x, 0.5, 0));
    OP("x.norm(3)", one, norm(x, 3));
    OP("x.norm(4, -1)", matrix, norm(x, 4, -1));
    OP("x.relu().norm(0)", one, norm(relu(x), 0));
    OP("x.norm(torch.inf, -1)", matrix, norm(x, INFINITY, -1));
    OP("x.logsumexp(0)", filled, logsumexp(x, 0));
    OP("x.logsumexp((0, 2), True)", some, logsumexp(x, {0, 2}, true));
    OP("x.softmax(-1)", one, softmax(x, -1));
    OP("x.softmax(1)", block, softmax(x, 1));
    OP("x.log_softmax(-1)", one, log_softmax(x, -1));
    OP("x.log_softmax(0)", block, log_softmax(x, 0));
    OP("x.cumsum(-1)", one, cumsum(x, -1));
    OP("x.cumsum(1)", block, cumsum(x, 1));
    OP("(x > 0).cumsum(0)", one, cumsum(x > 0, 0));
  }

  void views() {
    OP("x.reshape(-1, 1)", one, reshape(x, {-1, 1}));
    OP("x.flatten(1)", block, flatten(x, 1));
    OP("x.permute(2, 0, 1)", block, permute(x, {2, 0, 1}));
    OP("x.transpose(0, -1)", one, transpose(x, 0, -1));
    OP("x.t().contiguous()", one, contiguous(x.t()));
    OP("x.clone()", one, clone(x));
    OP("x.expand(2, -1, 3)", (Shapes{on(s(2, 1)), on(s(0, 3))}), expand(x, {2, -1, 3}));
    OP("x.expand(2, 0)", on(s()), expand(x, {2, 0}));
    OP("x.squeeze()", (Shapes{on(s(1, 3, 1)), on(s()), on(s(0, 1))}), squeeze(x));
    OP("x.unsqueeze(-1)", one, unsqueeze(x, -1));
    OP("x[:, -3::2]", block, slice(x, 1, -3, 99, 2));
    OP("x[2:1]", matrix, slice(x, 0, 2, 1));
    OP("x[..., -1]", block, select(x, -1, -1));
    OP("torch.cat([x, y, x], 1)",
       (Shapes{on(s(2, 1), s(2, 3)), on(s(2, 0), s(2, 2)), on(s(0, 1), s(0, 2))}),
       cat({x, y, x}, 1));
    OP("torch.stack([x, y], -1)", alike, stack({x, y}, -1));
    OP("x.split(2, 1)[0] * x.split(2, 1)[-1].sum()", block, product_of_ends(split(x, 2, 1)));
    OP("x.chunk(2, 1)[0] * x.chunk(2, 1)[1].sum()", block, product_of_ends(chunk(x, 2, 1)));
    OP("x.split([1, 0, 2], 1)[2]", matrix, split_with_sizes(x, {1, 0, 2}, 1)[2]);
    OP("F.pad(x, (1, 2, 0, 1), value=0.5)", matrix, pad(x, {1, 2, 0, 1}, 0.5));
    OP("F.pad(x, (-1, 2, 1, -1))", on(s(2, 3, 2)), pad(x, {-1, 2, 1, -1}));
    OP("x.tril()", block, tril(x));
    OP("x.tril(-1)", matrix, tril(x, -1));
    OP("x.triu(1)", matrix, triu(x, 1));
    OP("(x > -1).tril()", matrix, tril(x > -1));
    OP("x * torch.eye(3)", on(s(3)), x * eye(3, {.dtype = x.dtype()}));
    OP("x * torch.linspace(-1, 0.5, 4)", on(s()), x * linspace(-1, 0.5, 4, {.dtype = x.dtype()}));
    OP("x * torch.arange(1, -1, -0.75)", on(s()), x * arange(1, -1, -0.75, {.dtype = x.dtype()}));
  }

  void indexing() {
    OP("x.index_select(1, ints([2, 0, 2]))", matrix, index_select(x, 1, ints({2, 0, 2})));
    OP("x.index_select(0, ints([]))", matrix, index_select(x, 0, ints({})));
    OP("x.index_select(0, ints([0]))", filled, index_select(x, 0, ints({0})));
    OP("x.index_add(0, ints([1, 0, 1]), y)", (Shapes{on(s(3, 2), s(3, 2)), on(s(2, 0), s(3, 0))}),
       index_add(x, 0, ints({1, 0, 1}), y));
    OP("x.index_add(0, ints([]), y)", on(s(2, 2), s(0, 2)), index_add(x, 0, ints({}), y));
    const Shapes picks{on(s(2, 3), s(2, 4)), on(s(3, 2), s(2, 3)), on(s(), s()),
                       on(s(0, 2), s(0, 3))};
    OP("x.gather(-1, (y > 0).long() * (x.dim() > 0))", picks,
       gather(x, -1, to(y > 0, DType::Int64) * (x.dim() > 0)));
    OP("x.scatter_add(-1, (y > 0).long() * (x.dim() > 0), y)", picks,
       scatter_add(x, -1, to(y > 0, DType::Int64) * (x.dim() > 0), y));
    OP("F.embedding((y > 0).long(), x)",
       (Shapes{on(s(3, 2), s(2, 2)), on(s(3, 2), s()), on(s(3, 2), s(0))}),
       embedding(to(y > 0, DType::Int64), x));
    OP("x.relu().nonzero()", one, nonzero(relu(x)));
    OP("(x > -1).nonzero()", block, nonzero(x > -1));
    OP("x.sign().argsort(dim=0, stable=True)", one, argsort(sign(x), 0));
    OP("x.topk(2).values", block, topk(x, 2).values);
    OP("x.topk(1, 0).values", filled, topk(x, 1, 0).values);
    OP("x.topk(2, 1, False).indices", matrix, topk(x, 2, 1, false).indices);
    OP("F.one_hot((x > 0).long() * 2, 4)", one, one_hot(to(x > 0, DType::Int64) * 2, 4));
    OP("F.one_hot((x > 0).long())", filled, one_hot(to(x > 0, DType::Int64)));
  }

  void products() {
    OP("x @ y",
       (Shapes{on(s(2, 3), s(3, 2)), on(s(3), s(3)), on(s(2, 3), s(3)), on(s(3), s(3, 2)),
               on(s(2, 2, 3), s(3, 1)), on(s(3), s(2, 3, 2)), on(s(2, 1, 1, 2), s(3, 2, 2)),
               on(s(2, 0), s(0, 3)), on(s(0, 2), s(2, 3)), on(s(0, 2, 3), s(1, 3, 2)),
               on(s(2, 2, 0), s(2, 0, 2))}),
       matmul(x, y));
    OP("x @ x.t()", matrix, matmul(x, x.t()));
    OP("F.linear(x, y, z)",
       (Shapes{on(s(2, 2, 3), s(2, 3), s(2)), on(s(3), s(2, 3), s(2)), on(s(0, 3), s(2, 3), s(2)),
               on(s(2, 0), s(2, 0), s(2))}),
       linear(x, y, z));
    OP("torch.addmm(z, x, y)", (Shapes{on(s(2, 3), s(3, 2), s(2)), on(s(0, 3), s(3, 2), s(2))}),
       addmm(z, x, y));
  }

  void normalisations() {
    OP("F.layer_norm(x, y.shape, y, z)",
       (Shapes{on(s(3, 5), s(5), s(5)), on(s(2, 2, 2), s(2, 2), s(2, 2)), on(s(4), s(4), s(4)),
               on(s(0, 3), s(3), s(3))}),
       layer_norm(x, y.shape(), y, z));
    OP("F.layer_norm(x, [3], eps=0.5)", matrix, layer_norm(x, 3, {}, {}, 0.5));
    OP("F.rms_norm(x, y.shape, y)",
       (Shapes{on(s(2, 4), s(4)), on(s(2, 2, 2), s(2, 2)), on(s(0, 3), s(3))}),
       rms_norm(x, y.shape(), y));
    OP("F.rms_norm(x, [3], eps=0.5)", matrix, rms_norm(x, 3, {}, 0.5));
    OP("F.group_norm(x, 2, y, z)",
       (Shapes{on(s(2, 4, 2), s(4), s(4)), on(s(1, 8), s(8), s(8)), on(s(0, 4, 2), s(4), s(4))}),
       group_norm(x, 2, y, z));
  }

  void attention() {
    const Shapes qkv{on(s(1, 2, 3, 2), s(1, 2, 3, 2), s(1, 2, 3, 2)),
                     on(s(2, 1, 2, 2), s(2, 1, 3, 2), s(2, 1, 3, 2)),
                     on(s(2, 3, 2), s(1, 2, 2), s(1, 2, 3)),
                     on(s(0, 1, 2, 2), s(0, 1, 3, 2), s(0, 1, 3, 2))};
    OP("sdpa(x, y, z)", qkv, scaled_dot_product_attention(x, y, z));
    OP("sdpa(x, y, z, is_causal=True, scale=0.5)", qkv,
       scaled_dot_product_attention(x, y, z, {.is_causal = true, .scale = 0.5}));
    const Shapes masked{on(s(2, 3, 2), s(2, 4, 2), s(3, 4))};
    OP("sdpa(x, y, y, z)", masked, scaled_dot_product_attention(x, y, y, {.attn_mask = z}));
    OP("sdpa(x, y, y, z > -0.5)", masked,
       scaled_dot_product_attention(x, y, y, {.attn_mask = z > -0.5}));
    OP("sdpa(x, y, y, (z > -0.5).expand(1, 1, 1, 4))", on(s(1, 2, 3, 2), s(1, 2, 4, 2), s(4)),
       scaled_dot_product_attention(x, y, y, {.attn_mask = z > -0.5}));
    OP("sdpa(x, y, z, is_causal=True, enable_gqa=True)",
       (Shapes{on(s(1, 4, 2, 2), s(1, 2, 3, 2), s(1, 2, 3, 1)),
               on(s(2, 2, 2), s(1, 2, 2), s(1, 2, 2))}),
       scaled_dot_product_attention(x, y, z, {.is_causal = true, .enable_gqa = true}));
    const Shapes longer{on(s(1, 1, 5, 2), s(1, 1, 3, 2), s(1, 1, 3, 2))};
    OP("sdpa(x, y, z, torch.ones(5, 3).tril().triu(-1) > 0)", longer,
       scaled_dot_product_attention(x, y, z, {.is_causal = true, .sliding_window = 2}));
    OP("sdpa(x, y, z, torch.ones(5, 3).tril(1).triu(-1) > 0)", longer,
       scaled_dot_product_attention(x, y, z, {.sliding_window = 2}));
    OP("((x @ y.mT).softmax(-1) * ints([0, 1, 0, 1, 1, 1, 0, 1, 1]).reshape(3, 3) * 2) @ z",
       on(s(3, 2), s(3, 2), s(3, 2)), with_fixed_dropout(x, y, z));
    OP("heads(x, x, y, attn_mask=torch.ones(3, 3).triu(1) > 0)", on(s(1, 3, 4), s(15, 4)),
       heads(x, x, y, {.is_causal = true}));
    cases.back().quadratic = true;
    OP("heads(x, y, z, key_padding_mask=torch.eye(3)[:2] > 0, attn_mask=torch.eye(3)[1:] > 0)",
       on(s(2, 2, 4), s(2, 3, 4), s(15, 4)),
       heads(x, y, z,
             {.key_padding_mask = eye(3).slice(0, 0, 2) > 0, .attn_mask = eye(3).slice(0, 1) > 0}));
  }

  void images() {
    OP("F.conv2d(x, y, z)",
       (Shapes{on(s(2, 2, 3, 2), s(2, 2, 2, 2), s(2)), on(s(1, 2, 3), s(2, 1, 1, 2), s(2)),
               on(s(0, 1, 2, 2), s(2, 1, 2, 2), s(2))}),
       conv2d(x, y, z));
    OP("F.conv2d(x, y, None, (2, 1), (1, 2), (1, 2), 2)", on(s(1, 2, 4, 3), s(4, 1, 3, 2)),
       conv2d(x, y, {}, {.stride = {2, 1}, .padding = {1, 2}, .dilation = {1, 2}, .groups = 2}));
    OP("F.conv_transpose2d(x, y, z)",
       (Shapes{on(s(2, 2, 2, 2), s(2, 3, 2, 1), s(3)), on(s(1, 2, 3), s(1, 2, 1, 2), s(2)),
               on(s(0, 1, 2, 2), s(1, 2, 2, 2), s(2))}),
       conv_transpose2d(x, y, z));
    OP("F.conv_transpose2d(x, y, None, (2, 1), (1, 0), (1, 1), 2, (1, 2))",
       on(s(1, 4, 2, 2), s(4, 1, 3, 2)),
       conv_transpose2d(x, y, {},
                        {.stride = {2, 1},
                         .padding = {1, 0},
                         .output_padding = 1,
                         .groups = 2,
                         .dilation = {1, 2}}));
    const Shapes pictures{on(s(2, 1, 3, 4)), on(s(1, 2, 2)), on(s(0, 1, 2, 2))};
    OP("F.avg_pool2d(x, 2)", pictures, avg_pool2d(x, 2));
    OP("F.avg_pool2d(x, (3, 2), (2, 1), 1)", pictures,
       avg_pool2d(x, {3, 2}, {.stride = {2, 1}, .padding = 1}));
    OP("F.max_pool2d(x, 2)", pictures, max_pool2d(x, 2));
    OP("F.max_pool2d(x, (3, 2), (2, 1), 1)", pictures,
       max_pool2d(x, {3, 2}, {.stride = {2, 1}, .padding = 1}));
    OP("F.interpolate(x, scale_factor=(2, 3))", (Shapes{on(s(2, 1, 2, 2)), on(s(0, 1, 2, 2))}),
       upsample_nearest2d(x, {2, 3}));
  }

  void losses() {
    const Shapes some{alike[0], alike[1]};
    OP("F.mse_loss(x, y)", some, mse_loss(x, y));
    OP("F.mse_loss(x, y, reduction='sum')", alike, mse_loss(x, y, {Reduction::Sum}));
    OP("F.l1_loss(x, y)", some, l1_loss(x, y));
    OP("F.l1_loss(x, y, reduction='none')", alike, l1_loss(x, y, {Reduction::None}));
    OP("F.huber_loss(x, y)", some, huber_loss(x, y));
    OP("F.huber_loss(x, y, 'none', 1.5)", alike, huber_loss(x, y, {Reduction::None, 1.5}));
    OP("bce(x, y.sigmoid())", some, binary_cross_entropy_with_logits(x, sigmoid(y)));
    OP("bce(x, y.sigmoid(), reduction='none', pos_weight=torch.tensor(3.))", alike,
       binary_cross_entropy_with_logits(x, sigmoid(y),
                                        {Reduction::None, full({}, 3.0, {.dtype = x.dtype()})}));
    const Shapes labelled{on(s(4, 3), s(4)), on(s(3), s()), on(s(2, 3, 2), s(2, 2))};
    OP("F.cross_entropy(x, (y > 0).long())", labelled, cross_entropy(x, to(y > 0, DType::Int64)));
    OP("F.cross_entropy(x, ints([2, 1, 0, 1]), ignore_index=1)", on(s(4, 3)),
       cross_entropy(x, ints({2, 1, 0, 1}), {.ignore_index = 1}));
    OP("F.cross_entropy(x, (y > 0).long(), reduction='none')",
       (Shapes{labelled[2], on(s(0, 3), s(0))}),
       cross_entropy(x, to(y > 0, DType::Int64), {.reduction = Reduction::None}));
    OP("F.cross_entropy(x, y.sigmoid())", (Shapes{alike[0], on(s(3), s(3))}),
       cross_entropy(x, sigmoid(y)));
    OP("F.cross_entropy(x, (y > 0).long(), label_smoothing=0.25)", labelled,
       cross_entropy(x, to(y > 0, DType::Int64), {.label_smoothing = 0.25}));
    OP("F.cross_entropy(x, ints([2, 1, 0, 2]), torch.linspace(1, 2, 3), ignore_index=1, "
       "label_smoothing=0.25)",
       on(s(4, 3)),
       cross_entropy(x, ints({2, 1, 0, 2}), {linspace(1, 2, 3), 1, Reduction::Mean, 0.25}));
    OP("F.cross_entropy(x, (y > 0).long(), torch.linspace(1, 2, 3), reduction='none')", labelled,
       cross_entropy(x, to(y > 0, DType::Int64),
                     {.weight = linspace(1, 2, 3), .reduction = Reduction::None}));
    OP("F.cross_entropy(x, y.sigmoid(), torch.linspace(1, 2, 3), label_smoothing=0.25)",
       on(s(2, 3, 2), s(2, 3, 2)),
       cross_entropy(x, sigmoid(y), {.weight = linspace(1, 2, 3), .label_smoothing = 0.25}));
  }

  void linear_losses() {
    OP("F.cross_entropy(F.linear(x, y).movedim(-1, min(1, x.dim() - 1)), (z > 0).long())",
       (Shapes{on(s(2, 2, 2), s(3, 2), s(2, 2)), on(s(2), s(3, 2), s())}),
       linear_cross_entropy(x, y, to(z > 0, DType::Int64)));
    const Shapes rows{on(s(3, 2), s(3, 2))};
    OP("F.cross_entropy(x @ y.T, ints([2, 1, 0]), ignore_index=1)", rows,
       by_blocks(x, y, {.ignore_index = 1}));
    OP("F.cross_entropy(x @ y.T, ints([2, 1, 0]), reduction='none')", rows,
       by_blocks(x, y, {.reduction = Reduction::None}));
    OP("F.cross_entropy(x @ y.T, ints([2, 1, 0]), reduction='sum', label_smoothing=0.25)", rows,
       by_blocks(x, y, {.reduction = Reduction::Sum, .label_smoothing = 0.25}));
    OP("F.cross_entropy(x @ y.T, ints([2, 1, 0]), torch.linspace(1, 2, 3))", rows,
       by_blocks(x, y, {.weight = linspace(1, 2, 3)}));
  }

  void transforms() {
    OP("x * positive(y) ** 2", alike, by_hand(x, positive(y)));
    OP("(x * y).tanh()", two,
       checkpoint([](const Tensors& in) { return Tensors{tanh(in[0] * in[1])}; }, {x, y})[0]);
    OP("(x * y).sum() * x.square().sum().sqrt()", alike[0],
       to(dot({{"a", x}}, {{"a", y}}) * norm(Parameters{{"a", x}}), x.dtype()));
    cases.back().meets = true;
    OP("functional.vjp(waves, x, y, True)[1]", alike, vjp(waves, x, y, {true}).second);
    OP("functional.jvp(waves, x, y, True)[1]", alike, jvp(waves, x, y, {true}).second);
    OP("functional.hvp(lambda t: waves(t).sum(), x, y, True)[1]", alike,
       hvp([](const Tensor& t) { return waves(t).sum(); }, x, y, {true}).second);
    OP("functional.jacobian(waves, x, True)", (Shapes{on(s(2, 2)), on(s())}),
       jacobian(waves, x, {true}));
  }
};

}  // namespace

std::string OpCase::name() const {
  std::string text = torch;
  for (std::size_t i = 0; i < shapes.size(); ++i) {
    text += (i == 0 ? " on " : ", ") + to_string(shapes[i]);
  }
  return text;
}

Tensors OpCase::inputs() const {
  Generator generator{1};
  Tensors tensors;
  for (const Dims& shape : shapes) {
    tensors.push_back(
        randn(shape, {.dtype = DType::Float64, .requires_grad = true, .generator = &generator}));
  }
  return tensors;
}

Tensor OpCase::operator()(const Tensors& inputs) const {
  Tensors all = inputs;
  all.resize(3);
  return op(all[0], all[1], all[2]);
}

const std::vector<OpCase>& op_cases() {
  static const Table table;
  return table.cases;
}

Tensor unless_refused(const OpCase& op, const Tensors& inputs) {
  try {
    Tensor result = op(inputs);
    synchronize();  // A GPU reports a bad index only now.
    return result;
  } catch (const Error&) {
    return {};
  }
}

}  // namespace testing
