#include "shardgrad/nn/models/causal_lm.h"

#include <cmath>
#include "shardgrad/autograd/engine/tensor_impl.h"
#include "shardgrad/autograd/ops/arithmetic.h"
#include "shardgrad/autograd/ops/compare.h"
#include "shardgrad/nn/models/generation/generate.h"
#include "shardgrad/runtime/reporting/fail.h"

namespace shardgrad::models {

using namespace detail;

namespace {

const Decoder& decoder(const Network& network) { return static_cast<const Decoder&>(network); }

struct Prediction {
  /// Of this rank's positions.
  Tensor loss;
  /// Of the positions that predict, on all ranks of the team: their labels, and the mask of those.
  Tensor labels, keys;
  BatchLayout layout;
};

/// If a team shares the rows, a mean is left as a sum.
Prediction next_token_loss(const char* op, const Decoder& layers, const Tensor& input,
                           const Tensor& labels, const CausalLossOptions& options) {
  if (array_of(op, labels).dtype() != DType::Int64 || labels.dim() != 2 ||
      array_of(op, input).rank() < 2 || labels.shape() != Dims{input.size(0), input.size(1)}) {
    fail(
        "{}: an input of {} and {} labels of {} are not both [batch, positions], with int64 labels",
        op, input.shape(), labels.dtype(), labels.shape());
  }
  layers.check_input(op, input);
  BatchLayout layout(op, input, options.attention_mask, options.position_ids, layers.team, labels);
  if (layout.length() < 2) {
    fail("{}: the input has {} positions, and predicting one takes 2", op, layout.length());
  }
  const Tensor next = layout.next_labels();
  const Tensor keys = layout.keys.defined() ? layout.keys.flatten(1).slice(1, 1) : Tensor();
  layout.drop_last_inputs();
  layout.check_context(layers.config().max_position_embeddings);
  const auto [rows, weight] = layers.head().as_one_product(
      layers.hidden(input.slice(1, 0, layout.own().size()), layout, nullptr));
  const bool sums = layers.team.size() > 1 && options.reduction == Reduction::Mean;
  const Tensor loss = linear_cross_entropy(
      rows, weight, layout.own(next, 1), {.reduction = sums ? Reduction::Sum : options.reduction});
  return {loss, next, keys, std::move(layout)};
}

}  // namespace

CausalLM CausalLM::from_pretrained(const std::string& folder, const ModelOptions& options) {
  std::unique_ptr<Decoder> network = make_decoder(read_model_config(folder), options);
  network->load(folder);
  return CausalLM(std::move(network));
}

CausalLM CausalLM::from_config(const std::string& json, const ModelOptions& options) {
  CausalLM model(make_decoder(Settings::parse(json, "the configuration"), options));
  model.train();
  return model;
}

Tensor CausalLM::operator()(const Tensor& input, const Tensor& attention_mask,
                            const Tensor& position_ids) const {
  return logits(network().hidden(
      input, network().layout_of("CausalLM", input, attention_mask, position_ids), nullptr));
}

Tensor CausalLM::logits(const Tensor& last_hidden_state) const {
  return decoder(network()).head()(last_hidden_state);
}

Tensor CausalLM::loss(const Tensor& input, const Tensor& labels,
                      const CausalLossOptions& options) const {
  const Prediction own =
      next_token_loss("CausalLM::loss", decoder(network()), input, labels, options);
  if (team().size() == 1 || options.reduction == Reduction::None) return own.loss;
  Tensor sum = team().all_reduce(own.loss);
  if (options.reduction == Reduction::Sum) return sum;
  // With no labels the mean is NaN, but its gradient is 0.
  const Tensor count = (own.labels != CrossEntropyOptions().ignore_index).sum().to(sum.dtype());
  return sum / count.clamp(1) + where(count > 0, 0, count + NAN);
}

void CausalLM::share_sequences(const Ranks& team) { network().team = team; }

const Ranks& CausalLM::team() const { return network().team; }

Tensor CausalLM::sequence_log_probs(const Tensor& input, const Tensor& labels,
                                    const Tensor& attention_mask,
                                    const Tensor& position_ids) const {
  const auto [losses, next, keys, layout] =
      next_token_loss("sequence_log_probs", decoder(network()), input, labels,
                      {attention_mask, Reduction::None, position_ids});
  return -layout.sum_by_document(keys.defined() ? where(layout.own(keys, 1), losses, 0) : losses);
}

std::vector<std::int64_t> CausalLM::generate(const std::vector<std::int64_t>& prompt,
                                             const GenerateOptions& options) const {
  return detail::generate(decoder(network()), {prompt}, options,
                          [&](std::size_t /*prompt*/, std::int64_t id) {
                            if (options.on_token) options.on_token(id);
                          })[0];
}

std::vector<std::vector<std::int64_t>> CausalLM::generate_batch(
    const std::vector<std::vector<std::int64_t>>& prompts, const GenerateOptions& options,
    const std::function<void(std::size_t, std::int64_t)>& on_token) const {
  if (options.on_token) {
    fail(
        "generate_batch: the options' on_token cannot tell the prompts apart; pass the third "
        "argument");
  }
  return detail::generate(decoder(network()), prompts, options, on_token);
}

}  // namespace shardgrad::models
