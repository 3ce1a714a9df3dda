// The programs of ranks/test_founding.py in C++. It saves each one's parameters and gradients.

#include <shardgrad/models.h>

#include <filesystem>

namespace {

namespace sg = shardgrad;
using Path = std::filesystem::path;

const sg::ShardOptions kTight{.unit_bytes = 0, .gather_budget = 0, .gradient_budget = 0};

sg::Parameters penalty(sg::World& world, const Path& /*models*/) {
  const sg::nn::Sequential model{sg::nn::Linear(10, 100), sg::relu, sg::nn::Linear(100, 100),
                                 sg::relu, sg::nn::Linear(100, 1)};
  sg::shard(model.parameters(), world, kTight);
  const sg::Tensor x = sg::randn({32, 10}).requires_grad_();
  sg::grad(model(x).sum(), {x}, {.create_graph = true})[0].norm(2, -1).mean().backward();
  return model.parameters();
}

sg::Parameters prompts(sg::World& world, const Path& /*models*/) {
  sg::Parameters all;
  for (int i = 0; i < 12; ++i) {
    all.add("lists." + std::to_string(i / 4) + "." + std::to_string(i % 4),
            sg::nn::init::normal_(sg::nn::parameter({i % 4 + 1, 16})));
  }
  sg::shard(all, world, kTight);
  const sg::Tensor x = sg::randn({4, 1, 16}), target = sg::randn({4, 16}).softmax(-1);
  sg::optim::Adam optimizer(all, {.lr = 1e-2});
  for (int step = 0; step < 10; ++step) {
    sg::Tensor y = x;
    for (std::size_t i = 4; i < 8; ++i) {
      y = y + all[i].mean(0, true).unsqueeze(0).expand({4, -1, -1});
    }
    sg::cross_entropy(y.select(1, 0), target).backward();
    optimizer.step();
  }
  return all;
}

sg::Parameters tied(sg::World& world, const Path& models) {
  const auto model = sg::models::CausalLM::from_pretrained(models / "gpt2", {sg::DType::Float64});
  sg::shard(model.parameters(), world, kTight);
  const sg::Tensor early = 0.01 * model.parameters()["transformer.wte.weight"].square().sum();
  const sg::Tensor ids = sg::randint(0, 50, {2, 6});
  (model.loss(ids, ids) + early).backward();
  return model.parameters();
}

sg::Parameters classifier(sg::World& world, const Path& models) {
  auto model = sg::models::SequenceClassifier::from_pretrained(models / "distilbert",
                                                               {sg::DType::Float64, 0.1});
  model.new_head({"no", "yes"});
  model.train();
  sg::shard(model.parameters(), world, kTight);
  sg::optim::AdamW optimizer(model.parameters());
  const sg::Tensor ids = sg::randint(0, 50, {2, 5});
  const sg::Tensor mask = sg::arange(5) < sg::from_vector<int>({5, 2 + world.rank()}, {2, 1});
  const sg::Tensor embedded = model.embedding_output(ids, mask);
  const sg::Tensor loss = sg::binary_cross_entropy_with_logits(
      model.classify(embedded, mask).select(1, 1), sg::from_vector<double>({0, 1}));
  const sg::Tensor x = embedded * sg::rand({2, 1, 1});
  const sg::Tensor slope = sg::grad(model(x).sum(), {x}, {.create_graph = true})[0];
  (loss + 0.1 * (slope.norm(2, 1) - 1).square().mean()).backward();
  optimizer.step();
  return model.parameters();
}

sg::Parameters device(sg::World& world, const Path& /*models*/) {
  const sg::nn::Linear model(10, 10);
  sg::shard(model.parameters(), world, kTight);
  sg::optim::SGD optimizer(model.parameters(), {.lr = 1e-2});
  for (int step = 0; step < 1000; ++step) {
    optimizer.zero_grad();
    const sg::Tensor y = model(sg::randn({20, 10}));
    sg::mse_loss(y, sg::randn({20, 10})).backward();
    optimizer.step();
  }
  return model.parameters();
}

}  // namespace

/// Takes the folder of the tiny models, and one to write to.
int main(int /*argc*/, char** argv) {
  sg::World world;
  sg::set_default_dtype(sg::DType::Float64);
  std::filesystem::create_directories(argv[2]);
  for (const auto& [name, program] : {std::pair("penalty", &penalty),
                                      {"prompts", &prompts},
                                      {"tied", &tied},
                                      {"classifier", &classifier},
                                      {"device", &device}}) {
    sg::manual_seed(0);
    sg::Parameters saved = program(world, argv[1]);
    saved.add("grad", saved.grads());
    sg::save(saved, Path(argv[2]) / name);
  }
}
