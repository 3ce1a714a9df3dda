#include "workloads.h"

#include "images/resnet.h"
#include "job/refuse.h"
#include "language_models.h"
#include "trainers/classifier_loss.h"
#include "trainers/gpt2_shape.h"

namespace samples {
namespace {

using Batch = Workload::Batch;
using sg::models::CausalLM;

Workload penalised_mlp() {
  const sg::nn::Linear first(10, 100), second(100, 100), third(100, 1);
  sg::Parameters parameters;
  parameters.add("0", first.parameters());
  parameters.add("1", second.parameters());
  parameters.add("2", third.parameters());
  const auto loss = [=](const Batch& batch) {
    const sg::Tensor& x = batch[0];
    const sg::Tensor y = third(second(first(x).relu()).relu());
    const sg::Tensor dx = sg::grad(y.sum(), {x}, {.create_graph = true})[0];
    return y.square().mean() + dx.norm(2, -1).mean();
  };
  return {parameters, [] { return Batch{sg::randn({32, 10}).requires_grad_()}; }, loss};
}

Workload predicting(const CausalLM& model, std::int64_t rows, std::int64_t tokens,
                    double penalty = 0) {
  const sg::Dims shape{rows, tokens + 1};
  return {model.parameters(),
          [=] { return Batch{sg::randint(0, model.config().vocab_size, shape)}; },
          [=](const Batch& batch) { return penalised_loss(model, batch[0], penalty); }};
}

CausalLM gpt(Gpt2Shape shape, const Workload::Variation& variation) {
  if (variation.layers > 0) shape.layers = variation.layers;
  return CausalLM::from_config(shape.json(), {.dtype = variation.dtype, .dropout = 0});
}

CausalLM llama(std::int64_t layers, const Workload::Variation& variation) {
  return CausalLM::from_config(llama_config(variation.layers > 0 ? variation.layers : layers),
                               {.dtype = variation.dtype});
}

CausalLM adapted(CausalLM model) {
  model.add_adapter({.r = 8, .lora_alpha = 8, .target_modules = {"q_proj", "v_proj"}});
  return model;
}

Workload penalised_bert() {
  const auto model = sg::models::SequenceClassifier::from_config(R"({"model_type": "distilbert"})",
                                                                 {.dropout = 0});
  const auto draw = [=] {
    return Batch{sg::randint(0, model.config().vocab_size, {4, 64}), sg::rand(4)};
  };
  return {model.parameters(), draw, [=](const Batch& batch) {
            const sg::Tensor labels = sg::ones(4, {.dtype = sg::DType::Int64});
            return classifier_loss(model, {batch[0], {}, labels, batch[1]}, {.penalty = 0.1}).total;
          }};
}

Workload resnet() {
  const ResNet18 model({.classes = 10, .small_images = true});
  const auto draw = [] { return Batch{sg::randn({32, 3, 32, 32}), sg::randint(0, 10, 32)}; };
  return {model.parameters(), draw,
          [=](const Batch& batch) { return sg::cross_entropy(model(batch[0]), batch[1]); }};
}

}  // namespace

std::vector<std::string> Workload::names() {
  return {"mlp-penalty", "gpt-small",  "gpt2",          "bert-penalty",
          "llama",       "llama-lora", "llama-penalty", "resnet"};
}

Workload Workload::named(const std::string& name, const Variation& variation) {
  constexpr Gpt2Shape small{
      .vocabulary = 256, .context = 256, .layers = 6, .width = 384, .heads = 6};
  if (name == "gpt-small") return predicting(gpt(small, variation), 4, 256);
  if (name == "gpt2") return predicting(gpt({}, variation), 2, 128);
  if (name == "llama") return predicting(llama(30, variation), 1, 512);
  if (name == "llama-lora") return predicting(adapted(llama(30, variation)), 1, 512);
  if (name == "llama-penalty") return predicting(llama(8, variation), 1, 1024, 0.01);
  if (variation.layers > 0 || variation.dtype != sg::DType::Float32) {
    refuse("--layers and --dtype are for the GPTs and the Llamas");
  }
  if (name == "mlp-penalty") return penalised_mlp();
  return name == "bert-penalty" ? penalised_bert() : resnet();
}

}  // namespace samples
