#include "shardgrad/nn/models/causal_lm.h"

#include "shardgrad/autograd/engine/tensor_impl.h"
#include "shardgrad/autograd/ops/compare.h"
#include "shardgrad/autograd/ops/create.h"
#include "shardgrad/nn/models/generation/generate.h"
#include "shardgrad/runtime/reporting/fail.h"

namespace shardgrad::models {

using namespace detail;

namespace {

const Decoder& decoder(const Network& network) { return static_cast<const Decoder&>(network); }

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

Tensor CausalLM::operator()(const Tensor& input, const Tensor& attention_mask) const {
  constexpr const char* kOp = "CausalLM";
  const Decoder& layers = decoder(network());
  const Tensor x = layers.embeddings_of(kOp, input);
  return layers.head()(layers.hidden(x, Network::visible_keys(kOp, attention_mask, x), {}));
}

Tensor CausalLM::loss(const Tensor& input, const Tensor& labels,
                      const CausalLossOptions& options) const {
  constexpr const char* kOp = "CausalLM::loss";
  if (array_of(kOp, labels).dtype() != DType::Int64 || labels.dim() != 2 ||
      array_of(kOp, input).rank() < 2 || labels.shape() != Dims{input.size(0), input.size(1)}) {
    fail(
        "{}: an input of {} and {} labels of {} are not both [batch, positions], with int64 labels",
        kOp, input.shape(), labels.dtype(), labels.shape());
  }
  if (labels.size(1) < 2) {
    fail("{}: the input has {} positions, and predicting one takes 2", kOp, labels.size(1));
  }
  Tensor keys = Network::visible_keys(kOp, options.attention_mask, input);
  Tensor next = labels.slice(1, 1);
  if (keys.defined()) {
    // Padding does not predict the first token of a text.
    next = where(arange(next.size(1), {.device = keys.device()}) < Network::leading_padding(keys),
                 -100, next);
    keys = keys.slice(3, 0, -1);
  }
  const Decoder& layers = decoder(network());
  const Tensor hidden = layers.hidden(layers.embeddings_of(kOp, input.slice(1, 0, -1)), keys, {});
  const auto [rows, weight] = layers.head().as_one_product(hidden);
  return linear_cross_entropy(rows, weight, next, {.reduction = options.reduction});
}

std::vector<std::int64_t> CausalLM::generate(const std::vector<std::int64_t>& prompt,
                                             const GenerateOptions& options) const {
  const std::unique_ptr<Network> without_dropout = network().copy();
  without_dropout->eval();
  return detail::generate(decoder(*without_dropout), prompt, options);
}

}  // namespace shardgrad::models
