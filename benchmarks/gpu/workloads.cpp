#include "workloads.h"

#include "../language_models.h"
#include "images/resnet.h"

namespace samples::gpu {
namespace {

using sg::DType;
using sg::Tensor;

struct Setting {
  sg::World& world;
  bool small;

  std::int64_t size(std::int64_t full, std::int64_t reduced) const {
    return small ? reduced : full;
  }
};

Tensor gradient(const Tensor& y, const Tensor& x) {
  return sg::grad(y, {x}, {.create_graph = true})[0];
}

Workload training(Setting s, const sg::Parameters& parameters,
                  const std::function<Tensor()>& loss) {
  sg::shard(parameters, s.world);
  const auto optimizer =
      std::make_shared<sg::optim::AdamW>(parameters, sg::optim::AdamOptions{.lr = 1e-4});
  return {[=] {
            optimizer->zero_grad();
            loss().backward();
          },
          [=] { optimizer->step(); }};
}

struct Language {
  std::int64_t rows, tokens;
  double penalty = 0;
  bool recompute = false;
  bool lora = false;
};

Workload language(Setting s, const std::string& config, Language job) {
  auto model = sg::models::CausalLM::from_config(
      config, {.dtype = DType::BFloat16, .dropout = 0, .recompute = job.recompute});
  if (job.lora) model.add_adapter({.r = 16});
  const Tensor ids =
      sg::randint(0, model.config().vocab_size, {s.size(job.rows, 1), s.size(job.tokens, 96) + 1});
  return training(s, model.parameters(), [=] { return penalised_loss(model, ids, job.penalty); });
}

Workload gpt2(Setting s, Language job) {
  return language(s,
                  s.small ? R"({"model_type": "gpt2", "vocab_size": 1037, "n_embd": 128,
                                "n_head": 2, "n_layer": 1, "n_positions": 96})"
                          : R"({"model_type": "gpt2"})",
                  job);
}

/// Llama 3.2 1B's shape.
Workload llama(Setting s, Language job) {
  return language(s,
                  fmt::format(R"({{"model_type": "llama", "vocab_size": {}, "hidden_size": {},
                    "intermediate_size": {}, "num_hidden_layers": {}, "num_attention_heads": {},
                    "num_key_value_heads": {}, "tie_word_embeddings": true,
                    "max_position_embeddings": 131072}})",
                              s.size(128'256, 512), s.size(2048, 128), s.size(8192, 256),
                              s.size(16, 1), s.size(32, 2), s.size(8, 1)),
                  job);
}

/// Causal attention's output, and its first two derivatives.
Workload attention(Setting s) {
  const auto draw = [&] {
    return sg::randn({s.size(8, 1), s.size(12, 2), s.size(2048, 128), 64},
                     {.dtype = DType::BFloat16});
  };
  const Tensor q = draw().requires_grad_();
  const Tensor k = draw().requires_grad_();
  const Tensor v = draw().requires_grad_();
  const Tensor g = draw();
  return {[=] {
    const Tensor y = sg::scaled_dot_product_attention(q, k, v, {.is_causal = true});
    const auto first = sg::grad(y, {q, k, v}, {.grad_outputs = {g}, .create_graph = true});
    sg::grad(first, {q, k, v}, {.grad_outputs = {g, g, g}});
  }};
}

/// DistilBERT with its dropout, on texts of unequal lengths.
Workload bert(Setting s) {
  const auto model = sg::models::SequenceClassifier::from_config(
      s.small ? R"({"model_type": "distilbert", "vocab_size": 512, "dim": 128, "hidden_dim": 256,
                    "n_heads": 2, "n_layers": 2})"
              : R"({"model_type": "distilbert"})",
      {.dtype = DType::BFloat16});
  const std::int64_t rows = s.size(64, 2);
  const std::int64_t tokens = s.size(256, 48);
  const Tensor ids = sg::randint(0, model.config().vocab_size, {rows, tokens});
  const Tensor labels = sg::randint(0, 2, {rows});
  const Tensor mask =
      sg::arange(tokens).unsqueeze(0) < sg::randint(tokens / 2, tokens + 1, {rows, 1});
  return training(s, model.parameters(), [=] {
    const Tensor x = model.embed(ids);
    const Tensor logits = model(x, mask);
    return sg::cross_entropy(logits, labels) + 0.1 * gradient(logits.sum(), x).square().sum();
  });
}

Workload resnet(Setting s) {
  const ResNet18 model;
  const Tensor x = sg::randn({s.size(128, 2), 3, s.size(224, 32), s.size(224, 32)});
  const Tensor y = sg::randint(0, 1000, {x.size(0)});
  return training(s, model.parameters(), [=] { return sg::cross_entropy(model(x), y); });
}

/// A tanh MLP whose Laplacian in three dimensions is fitted to 1.
Workload pinn(Setting s) {
  const std::int64_t width = s.size(256, 64);
  sg::nn::Sequential net;
  for (std::int64_t i = 0; i < s.size(6, 2); ++i) {
    net.append(sg::nn::Linear(i == 0 ? 3 : width, width));
    net.append([](const Tensor& x) { return sg::tanh(x); });
  }
  net.append(sg::nn::Linear(width, 1));
  const Tensor x = sg::randn({s.size(65'536, 256), 3}).requires_grad_();
  return training(s, net.parameters(), [=] {
    const Tensor dx = gradient(net(x).sum(), x);
    const auto curvature = [&](std::int64_t i) {
      return gradient(dx.select(1, i).sum(), x).select(1, i);
    };
    Tensor laplacian = curvature(0);
    for (std::int64_t i = 1; i < 3; ++i) laplacian = laplacian + curvature(i);
    return (laplacian - 1).square().mean();
  });
}

struct Named {
  const char* name;
  Workload (*make)(Setting);
};

constexpr std::array kWorkloads{
    Named{"gpt2",
          [](Setting s) {
            return gpt2(s, {16, 1024});
          }},
    Named{"gpt2-penalty",
          [](Setting s) {
            return gpt2(s, {8, 1024, 0.1});
          }},
    Named{"llama1b",
          [](Setting s) {
            return llama(s, {4, 2048});
          }},
    Named{"llama1b-lora",
          [](Setting s) { return llama(s, {.rows = 4, .tokens = 2048, .lora = true}); }},
    Named{"llama1b-penalty",
          [](Setting s) {
            return llama(s, {1, 2048, 0.1});
          }},
    Named{"llama1b-penalty-16k",
          [](Setting s) {
            return llama(s, {1, 16'384, 0.1, true});
          }},
    Named{"attention2", attention},
    Named{"bert-penalty", bert},
    Named{"resnet", resnet},
    Named{"pinn", pinn}};

}  // namespace

std::vector<std::string> workload_names() {
  std::vector<std::string> names;
  names.reserve(kWorkloads.size());
  for (const Named& workload : kWorkloads) names.emplace_back(workload.name);
  return names;
}

Workload make_workload(const std::string& name, bool small, sg::World& world) {
  for (const Named& workload : kWorkloads) {
    if (name == workload.name) return workload.make({world, small});
  }
  throw sg::Error("there is no workload " + name);
}

}  // namespace samples::gpu
