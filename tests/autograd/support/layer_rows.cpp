// The op table's rows for normalisations, attention and losses.

#include "shardgrad/autograd/ops/parts/cross_entropy.h"
#include "shardgrad/autograd/random/keys.h"
#include "tests/autograd/support/op_rows.h"

namespace testing::rows {
namespace {

Tensor heads(const Tensor& query, const Tensor& key, const Tensor& weight,
             const nn::AttentionMasks& masks = {}) {
  nn::MultiheadAttention attention(4, 2);
  attention.in_proj_weight = weight.slice(0, 0, 12) / 2;
  attention.in_proj_bias = weight.slice(0, 12, 15).flatten();
  attention.out_proj.weight = weight.slice(0, 11, 15);
  attention.out_proj.bias = weight[0];
  return attention(query, key, key, masks);
}

/// All results of a recurrent layer of one input and one unit, whose parameters are slices of
/// `weights` in their order.
template <class Layer>
Tensor recur(const Tensor& x, const Tensor& weights, const Tensor& first,
             const nn::RecurrentOptions& options) {
  const Layer layer(1, 1, options);
  Parameters given;
  std::int64_t start = 0;
  for (const auto& [name, like] : layer.parameters()) {
    given.add(name, weights.slice(0, start, start + like.numel()).reshape(like.shape()));
    start += 1;
  }
  if constexpr (std::is_same_v<Layer, nn::LSTM>) {
    const auto [output, h, c] = with_parameters(layer, given)(x, first, first);
    return cat({output.flatten(), h.flatten(), c.flatten()});
  } else {
    const auto [output, h] = with_parameters(layer, given)(x, first);
    return cat({output.flatten(), h.flatten()});
  }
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

/// The same against probabilities, for any number of rows.
Tensor in_two_blocks(const Tensor& hidden, const Tensor& weight, const Tensor& target,
                     const CrossEntropyOptions& options) {
  return detail::cross_entropy_by_blocks(hidden, weight, target, options, 2 * target.numel() / 3);
}

void normalisations(Table& table) {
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
  const Shapes channels{on(s(2, 2, 3), s(2), s(2)), on(s(3, 2), s(2), s(2))};
  OP("F.batch_norm(x, None, None, y, z, True)", channels,
     batch_norm(x, {}, {}, y, z, {.training = true}));
  OP("F.batch_norm(x, None, None, training=True, eps=0.5)", on(s(2, 1, 2, 2)),
     batch_norm(x, {}, {}, {}, {}, {.training = true, .eps = 0.5}));
  OP("F.batch_norm(x, torch.linspace(-1, 1, 2), torch.linspace(1, 2, 2), y, z)", channels,
     batch_norm(x, linspace(-1, 1, 2), linspace(1, 2, 2), y, z));
  OP("F.instance_norm(x, None, None, y, z)", on(s(2, 2, 3), s(2), s(2)), instance_norm(x, y, z));
}

void attention(Table& table) {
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
             on(s(2, 2, 2), s(1, 2, 2), s(1, 2, 2)), on(s(6, 2, 1), s(2, 2, 1), s(3, 2, 1))}),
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
  table.cases.back().quadratic = true;
  OP("heads(x, y, z, key_padding_mask=torch.eye(3)[:2] > 0, attn_mask=torch.eye(3)[1:] > 0)",
     on(s(2, 2, 4), s(2, 3, 4), s(15, 4)),
     heads(x, y, z,
           {.key_padding_mask = eye(3).slice(0, 0, 2) > 0, .attn_mask = eye(3).slice(0, 1) > 0}));
}

void recurrences(Table& table) {
  OP("recur(torch.nn.LSTM, x, y, z)",
     (Shapes{on(s(2, 2, 1), s(7), s(1, 2, 1)), on(s(2, 1), s(7), s(1, 1))}),
     recur<nn::LSTM>(x, y, z, {}));

  OP("recur(torch.nn.GRU, x, y, z, batch_first=True)", on(s(1, 2, 1), s(6), s(1, 1, 1)),
     recur<nn::GRU>(x, y, z, {.batch_first = true}));

  OP("recur(torch.nn.GRU, x, y, None, num_layers=2, bias=False, bidirectional=True)",
     on(s(2, 1), s(12)),
     recur<nn::GRU>(x, y, {}, {.num_layers = 2, .bias = false, .bidirectional = true}));
}

void losses(Table& table) {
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
  OP("F.nll_loss(x, (y > 0).long())", labelled, nll_loss(x, to(y > 0, DType::Int64)));
  OP("F.nll_loss(x, ints([2, 1, 0, 2]), torch.linspace(1, 2, 3), ignore_index=1)", on(s(4, 3)),
     nll_loss(x, ints({2, 1, 0, 2}), {linspace(1, 2, 3), 1}));
  OP("F.nll_loss(x, (y > 0).long(), reduction='none')", labelled[2],
     nll_loss(x, to(y > 0, DType::Int64), {.reduction = Reduction::None}));
  OP("F.kl_div(x, positive(y), reduction='batchmean')", alike[0],
     kl_div(x, positive(y), {.batch_mean = true}));
  OP("F.kl_div(x, y, reduction='none', log_target=True)", alike,
     kl_div(x, y, {.reduction = Reduction::None, .log_target = true}));
  OP("bce(x, y.sigmoid(), torch.linspace(1, 2, 3))", alike[0],
     binary_cross_entropy_with_logits(x, sigmoid(y), {.weight = linspace(1, 2, 3, {x.dtype()})}));
  OP("F.binary_cross_entropy(x.sigmoid(), y.sigmoid(), torch.linspace(1, 2, 3))", alike[0],
     binary_cross_entropy(sigmoid(x), sigmoid(y), {.weight = linspace(1, 2, 3, {x.dtype()})}));
  OP("F.binary_cross_entropy(x.sigmoid(), y.sigmoid(), reduction='none')", alike,
     binary_cross_entropy(sigmoid(x), sigmoid(y), {Reduction::None}));
  OP("F.smooth_l1_loss(x, y, beta=1.5)", some, smooth_l1_loss(x, y, {.beta = 1.5}));
  OP("F.smooth_l1_loss(x, y, reduction='none', beta=0)", alike,
     smooth_l1_loss(x, y, {Reduction::None, 0}));
  OP("F.gaussian_nll_loss(x, y, positive(z), True)",
     (Shapes{on(s(2, 2), s(2, 2), s(2, 2)), on(s(2, 2), s(2, 2), s(2))}),
     gaussian_nll_loss(x, y, positive(z), {.full = true}));
}

void linear_losses(Table& table) {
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
  OP("F.cross_entropy(F.linear(x, y, z), ints([2, 1, 0]), ignore_index=1)",
     on(s(3, 2), s(3, 2), s(3)), by_blocks(x, y, {.ignore_index = 1, .linear_bias = z}));
  OP("F.cross_entropy(F.linear(x, y, z), ints([2, 1, 0]), reduction='none')",
     on(s(3, 1), s(3, 1), s(3)), by_blocks(x, y, {.reduction = Reduction::None, .linear_bias = z}));
  OP("F.cross_entropy(x @ y.T / x.size(-1), positive(z),   label_smoothing=0.25)",
     on(s(3, 1), s(3, 1), s(3, 3)),
     in_two_blocks(x / x.size(-1), y, positive(z), {.label_smoothing = 0.25}));
  OP("F.cross_entropy(x @ y.T / x.size(-1), positive(z),   reduction='none')",
     on(s(3, 1), s(2, 1), s(3, 2)),
     in_two_blocks(x / x.size(-1), y, positive(z), {.reduction = Reduction::None}));
}

}  // namespace

void add_layer_rows(Table& table) {
  normalisations(table);
  attention(table);
  recurrences(table);
  losses(table);
  linear_losses(table);
}

}  // namespace testing::rows
