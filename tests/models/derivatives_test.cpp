// The language models in forward mode, sample by sample, and through their training.

#include "tests/models/support/folders.h"

using namespace testing;
using sg::Parameters;
using sg::Tensor;

namespace {

/// Sharded, with all its weights trained, or else an adapter.
CausalLM sharded_model() {
  const char* name = GENERATE("gpt2", "llama", "qwen3");
  CausalLM model = CausalLM::from_pretrained(fixture(name), kDouble);
  if (GENERATE(false, true)) model.load_adapter(fixture(name) / "adapter");
  sg::shard(model.parameters(), world());
  return model;
}

/// Of this rank's two rows, one of which is padded.
Tensor losses_of(const CausalLM& model) {
  const Tensor ids = some_ids() + world().rank();
  const Tensor shown = sg::arange(7) >= 2 * sg::arange(2).unsqueeze(1);
  return model
      .loss(ids, sg::where(shown, ids, -100),
            {.attention_mask = shown, .reduction = sg::Reduction::None})
      .mean(1);
}

}  // namespace

TEST_CASE("a model's tangents are those of reverse mode", "[ranks]") {
  const CausalLM model = sharded_model();
  const Parameters p = model.parameters();
  const Parameters v = sg::grad(losses_of(model).square().sum(), p);
  const auto loss = [&](const Parameters& at) {
    return losses_of(sg::with_parameters(model, at)).sum();
  };
  CHECK(distance(sg::jvp(loss, p, v).second, sg::jvp(loss(p), p, v)) < 1e-10);
  const auto slopes = [&](const Parameters& at) { return sg::grad(loss(at), at); };
  CHECK(distance(sg::jvp(slopes, p, v).second, sg::hvp(loss(p), p, v)) < 1e-8);
}

TEST_CASE("a model's per-sample norms are those of a pass for each sample", "[ranks]") {
  const CausalLM model = sharded_model();
  const Parameters p = model.parameters();
  const Tensor losses = losses_of(model);
  const Tensor norms = sg::per_sample_norms(losses, p);
  for (const int i : {0, 1}) {
    CHECK(distance(norms[i],
                   sg::grad(losses[i], p, {.retain_graph = true, .reduce = false}).norm()) < 1e-10);
  }
  const Parameters expected =
      sg::grad((losses * 0.01 / norms).sum() * world().size(), p, {.retain_graph = true});
  CHECK(distance(sg::clipped_grad_sum(losses, p, 0.01), expected) < 1e-12);
}

TEST_CASE("a model's training has the slope of its finite differences", "[ranks]") {
  const CausalLM model = sharded_model();
  const sg::optim::SGD optimizer(model.parameters(), {.momentum = 0.5});
  const auto loss = [&](const Parameters& at, std::int64_t /*step*/) {
    return losses_of(sg::with_parameters(model, at)).mean();
  };
  const auto last_loss = [&](const Tensor& lr) {
    return world().all_reduce(loss(optimizer.unroll(2, loss, {{"lr", lr}}), 2), sg::ReduceOp::Mean);
  };
  const Tensor lr = sg::full({}, 1e-3).requires_grad_();
  CHECK(distance(sg::grad(last_loss(lr), {lr})[0],
                 (last_loss(lr + 1e-8) - last_loss(lr - 1e-8)) / 2e-8) < 1e-6);
}

TEST_CASE("a classifier's padded samples have norms of their own") {
  auto model = SequenceClassifier::from_pretrained(fixture("distilbert"), kDouble);
  model.new_head({"no", "yes"});
  const Tensor losses =
      model(some_ids(), sg::arange(7) >= 2 * sg::arange(2).unsqueeze(1)).square().sum(1);
  const Tensor norms = sg::per_sample_norms(losses, model.parameters());
  CHECK(distance(norms[1], sg::grad(losses[1], model.parameters()).norm()) < 1e-10);
}
