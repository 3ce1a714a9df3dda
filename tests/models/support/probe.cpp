#include "tests/models/support/probe.h"

namespace testing {
namespace {

namespace fs = std::filesystem;
namespace sg = shardgrad;
using sg::Tensor;
using sg::models::CausalLM;
using sg::models::SequenceClassifier;

// As in scripts/dev/reference.py.
constexpr double kLearningRate = 2e-5;
constexpr double kPenalty = 0.1;
constexpr std::int64_t kNewTokens = 20;

/// This rank's rows of the batches.
struct Rows {
  Tensor of(const char* name, std::int64_t step) const {
    const std::int64_t all = inputs[name].size(1);
    return inputs[name][step].slice(0, all * world.rank() / world.size(),
                                    all * (world.rank() + 1) / world.size());
  }
  /// What their mean is multiplied by, so that the mean over the ranks is the batch's.
  double weight() const {
    return static_cast<double>(of("ids", 0).size(0) * world.size()) /
           static_cast<double>(inputs["ids"].size(1));
  }

  const sg::Parameters& inputs;
  sg::World& world;
};

Tensor logits_of(const CausalLM& model, const sg::Parameters& inputs) {
  return model(inputs["ids"][0].slice(1, 0, -1)).detach();
}

Tensor logits_of(const SequenceClassifier& model, const sg::Parameters& inputs) {
  return model(inputs["ids"][0], inputs["mask"][0]).detach();
}

Tensor padded_logits(const CausalLM& model, const Tensor& ids) {
  const Tensor mask = sg::ones_like(ids);
  mask[0].slice(0, 0, 3).zero_();
  mask[1].slice(0, 4, 6).zero_();
  mask[2].slice(0, -2).zero_();
  return (model(model.embed(ids), mask) * mask.unsqueeze(-1)).detach();
}

Tensor hidden_states(const sg::models::Model& model, const sg::Parameters& inputs) {
  const Tensor ids = inputs["ids"][0];
  const Tensor mask = inputs.contains("mask") ? inputs["mask"][0] : sg::ones_like(ids);
  const Tensor types = model.config().model_type == "bert" ? sg::remainder(ids, 2) : Tensor();
  return (sg::stack(model.hidden_states(ids, mask, {}, types)) * mask.unsqueeze(-1)).detach();
}

sg::Parameters probe_encoder(const fs::path& folder, const Rows& rows, const fs::path& out,
                             const sg::models::ModelOptions& options) {
  const auto model = sg::models::TextEncoder::from_pretrained(folder, options);
  sg::shard(model.parameters(), rows.world);
  model.save_pretrained(out / "encoder");
  const sg::NoGrad unrecorded;
  const Tensor mask = rows.inputs["mask"][0], last = model(rows.inputs["ids"][0], mask);
  sg::Parameters results{{"encoded", last * mask.unsqueeze(-1)}};
  if (model.parameters().contains("pooler.dense.bias")) {
    results.add("pooled", model.pooler_output(last, mask));
  }
  return results;
}

Tensor loss_of(const CausalLM& model, const Rows& rows, std::int64_t step) {
  return model.loss(rows.of("ids", step), rows.of("ids", step)) * rows.weight();
}

Tensor loss_of(const SequenceClassifier& model, const Rows& rows, std::int64_t step) {
  const Tensor embedded = model.embedding_output(rows.of("ids", step));
  const Tensor logits = model.classify(embedded, rows.of("mask", step));
  const Tensor loss = sg::binary_cross_entropy_with_logits(
      logits.select(1, 1), rows.of("labels", step).to(logits.dtype()));
  const Tensor x = rows.of("scales", step).reshape({-1, 1, 1}) * embedded;
  if (!x.requires_grad()) x.requires_grad_();  // The embeddings are frozen under an adapter.
  const Tensor slope = sg::grad(model(x).sum(), {x}, {.create_graph = true})[0];
  return (loss + kPenalty * (slope.norm(2, 1) - 1).square().mean()) * rows.weight();
}

Tensor penalised_loss(const CausalLM& model, const Rows& rows) {
  const Tensor ids = rows.of("ids", 0);
  const Tensor x = model.embed(ids);
  const Tensor loss = model.loss(x, ids);
  const Tensor slope = sg::grad(loss * ids.size(0), {x}, {.create_graph = true})[0];
  return (loss + kPenalty * slope.square().sum() / ids.size(0)) * rows.weight();
}

void add_head(CausalLM& /*model*/, const sg::Parameters& /*inputs*/) {}

void add_head(SequenceClassifier& model, const sg::Parameters& inputs) {
  model.new_head({"no", "yes"});
  const sg::NoGrad unrecorded;
  for (const auto& [name, tensor] : model.parameters()) {
    if (inputs.contains(name)) tensor.copy_(inputs[name]);
  }
}

template <class Model>
void train(const Model& model, const Rows& rows, sg::Parameters& results) {
  const sg::Parameters p = model.parameters();
  sg::optim::AdamW optimizer(p, {.lr = kLearningRate});
  std::vector<Tensor> losses;
  const auto step = [&](const Tensor& loss) {
    loss.backward();
    if (losses.empty()) results.add("grad", p.grads().clone());
    optimizer.step();
    optimizer.zero_grad();
    losses.push_back(rows.world.all_reduce(loss.detach(), sg::ReduceOp::Mean));
  };
  for (std::int64_t i = 0; i < rows.inputs["ids"].size(0); ++i) step(loss_of(model, rows, i));
  if constexpr (std::is_same_v<Model, CausalLM>) step(penalised_loss(model, rows));
  results.add("losses", sg::stack(losses));
  results.add("trained_logits", logits_of(model, rows.inputs));
}

template <class Model>
sg::Parameters probe_whole(const Model& model, const Rows& rows, const fs::path& out) {
  const sg::Parameters p = model.parameters();
  sg::shard(p, rows.world);
  sg::Parameters results{{"logits", logits_of(model, rows.inputs)},
                         {"hidden", hidden_states(model, rows.inputs)}};
  if constexpr (std::is_same_v<Model, CausalLM>) {
    const Tensor ids = rows.inputs["ids"][0], places = sg::arange(ids.size(1)).expand(ids.shape());
    results.add("packed_logits", model(ids.reshape({1, -1}), {}, places.reshape({1, -1})).detach());
    results.add("padded_logits", padded_logits(model, rows.inputs["ids"][0]));
    const auto prompt = rows.inputs["prompt"].to_vector<std::int64_t>();
    results.add("greedy", sg::from_vector(model.generate(
                              prompt, {.max_new_tokens = kNewTokens, .temperature = 0})));
    // Before any step, since Adam magnifies the rounding of a gradient that is near 0.
    results.add("penalised", sg::grad(penalised_loss(model, rows), p));
  }
  results.add("hvp", sg::hvp(loss_of(model, rows, 0), p, p.clone()));
  train(model, rows, results);
  model.save_pretrained(out / "exported");
  return results;
}

template <class Model>
sg::Parameters probe_their_adapter(Model model, const Rows& rows, const fs::path& adapter) {
  model.load_adapter(adapter);
  sg::shard(model.parameters(), rows.world);
  sg::Parameters results{{"adapter_logits", logits_of(model, rows.inputs)}};
  (model(rows.of("ids", 0).slice(1, 0, -1)).select(-1, 1).mean() * rows.weight()).backward();
  results.add("adapter", model.adapter_parameters().grads());
  return results;
}

template <class Model>
Tensor probe_own_adapter(Model model, const Rows& rows, const fs::path& out) {
  model.add_adapter({.r = 2});
  sg::shard(model.parameters(), rows.world);
  sg::optim::AdamW optimizer(model.parameters(), {.lr = 1e-3});
  loss_of(model, rows, 0).backward();
  optimizer.step();
  model.save_adapter(out / "own_adapter");
  return logits_of(model, rows.inputs);
}

template <class Model>
sg::Parameters probe_as(const fs::path& folder, const fs::path& given, const fs::path& out,
                        const Rows& rows, const sg::models::ModelOptions& options) {
  const auto load = [&] {
    Model model = Model::from_pretrained(folder, options);
    add_head(model, rows.inputs);
    return model;
  };
  sg::Parameters results = probe_whole(load(), rows, out);
  results.add("", probe_their_adapter(load(), rows, given / "adapter"));
  if (rows.inputs.contains("mask")) results.add("", probe_encoder(folder, rows, out, options));
  results.add("own_adapter_logits", probe_own_adapter(load(), rows, out));
  return results;
}

}  // namespace

sg::Parameters probe(const fs::path& folder, const fs::path& given, const fs::path& out,
                     sg::World& world, sg::models::ModelOptions options) {
  const sg::Parameters inputs = sg::read_tensors(given / "inputs.safetensors");
  if (inputs.contains("scales")) options.dtype = inputs["scales"].dtype();
  const auto as = inputs.contains("mask") ? probe_as<SequenceClassifier> : probe_as<CausalLM>;
  return as(folder, given, out, {inputs, world}, options);
}

}  // namespace testing
