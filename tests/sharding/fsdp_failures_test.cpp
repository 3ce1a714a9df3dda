// The programs whose failures under hook-based sharding this library was written to end.

#include "tests/sharding/support/models.h"
#include "tests/sharding/support/stage.h"

using namespace testing;

namespace {

struct Critic : sg::nn::Module {
  sg::nn::Linear fc1{10, 100}, fc2{100, 100}, fc3{100, 1};

  void visit(sg::nn::Visitor& v) override {
    v("fc1", fc1);
    v("fc2", fc2);
    v("fc3", fc3);
  }

  sg::Tensor penalty(int step, int rank) const {
    const sg::Tensor x = seeded({32, 10}, 100 * step + rank).requires_grad_();
    const sg::Tensor y = fc3(sg::relu(fc2(sg::relu(fc1(x)))));
    return sg::norm(sg::grad(y.sum(), {x}, {.create_graph = true})[0], 2, {-1}).mean();
  }
};

struct Prompts : sg::nn::Module {
  std::vector<std::vector<sg::Tensor>> lists{3};

  Prompts() {
    for (std::vector<sg::Tensor>& list : lists) {
      for (int rows = 1; rows <= 4; ++rows) {
        list.push_back(sg::nn::init::normal_(sg::nn::parameter({rows, 16})));
      }
    }
  }

  void visit(sg::nn::Visitor& v) override { v("lists", lists); }
  const std::vector<std::vector<sg::Tensor>>& operator()() const { return lists; }
};

struct Encoder : sg::nn::Module {
  sg::nn::Embedding words{TiedModel::kTokens, 8}, positions{5, 8};
  sg::nn::LayerNorm norm{8};
  std::vector<Block> blocks{Block(8), Block(8)};
  sg::nn::Linear classifier{8, 2};

  void visit(sg::nn::Visitor& v) override {
    v("words", words);
    v("positions", positions);
    v("norm", norm);
    v("blocks", blocks);
    v("classifier", classifier);
  }

  /// The logits, and the embedding layer's output.
  std::pair<sg::Tensor, sg::Tensor> operator()(const sg::Tensor& inputs,
                                               const sg::Tensor& mask) const {
    const sg::Tensor embedded = sg::dropout(norm(inputs + positions.weight), 0.1);
    sg::Tensor x = embedded;
    for (const Block& block : blocks) x = block(x, {.attn_mask = mask, .dropout_p = 0.1});
    return {classifier(x.select(1, 0)), embedded};
  }
};

sg::Tensor loss_after_weight_penalty(const TiedModel& model, int step, int rank) {
  const sg::Tensor penalty = 0.01 * model.embedding.weight.square().sum();
  const int seed = 100 * step + 2 * rank;
  return model.loss(model.embedding(tokens(seed)), tokens(seed + 1)) + penalty;
}

/// Compares the sharded gradient with central differences of the ranks' mean loss.
void check_finite_differences(const sg::Parameters& parameters,
                              const std::function<sg::Tensor()>& loss) {
  constexpr double kStep = 1e-6;
  loss().backward();
  for (int trial = 0; trial < 3; ++trial) {
    const sg::Parameters direction = sg::randn_like(parameters);
    direction.mul_(1 / direction.norm().item<double>());
    const auto after_moving = [&](double length) {
      parameters.add_(direction, length);
      return world().all_reduce(loss().detach(), sg::ReduceOp::Mean).item<double>();
    };
    const double ahead = after_moving(kStep);
    const double behind = after_moving(-2 * kStep);
    parameters.add_(direction, kStep);
    const auto slope = parameters.grads().dot(direction).item<double>();
    CHECK(std::abs(slope) > 1e-5);
    CHECK(std::abs(slope - (ahead - behind) / (2 * kStep)) < 1e-8);
  }
}

}  // namespace

TEST_CASE("a gradient penalty trains a sharded critic", "[ranks]") {
  check_at_every_budget([](Stage& stage) {
    const Critic critic;
    stage.shard(critic.parameters());
    stage.train(critic.parameters(), 2,
                [&](int step, int rank) { stage.backward(critic.penalty(step, rank)); });
    CHECK_FALSE(critic.fc3.bias.grad().defined());
    CHECK(distance(critic.fc1.bias.grad(), sg::zeros(100)) == 0);
    CHECK(distance(critic.fc2.bias.grad(), sg::zeros(100)) == 0);
  });
}

TEST_CASE("the sharded gradient of a gradient penalty matches finite differences", "[ranks]") {
  const Critic critic;
  sg::shard(critic.parameters(), world(), with_budgets(0));
  check_finite_differences(critic.parameters(), [&] { return critic.penalty(0, world().rank()); });
}

TEST_CASE("a module may return its parameters for another to use", "[ranks]") {
  check_at_every_budget([](Stage& stage) {
    const Prompts prompts;
    const sg::Parameters start = prompts.parameters().clone();
    stage.shard(prompts.parameters());
    const auto loss = [&](int seed, bool mean_rows) {
      sg::Tensor x = seeded({4, 1, 16}, seed);
      for (const sg::Tensor& prompt : prompts()[1]) {
        x = x + (mean_rows ? prompt.mean(0, true) : prompt).unsqueeze(0).expand({4, -1, -1});
      }
      return sg::cross_entropy(x.select(1, 0), sg::softmax(seeded({4, 16}, 7), -1));
    };
    CHECK_ERROR(loss(0, false), "[4, 2, 16]");
    CHECK_ERROR(loss(0, false), "[4, 3, 16]");

    const auto before = loss(0, true).item<double>();
    sg::optim::Adam optimizer(prompts.parameters(), {.lr = 1e-2});
    for (int step = 0; step < 10; ++step) {
      stage.each_rank([&](int rank) { stage.backward(loss(rank, true)); });
      optimizer.step();
    }
    stage.note("parameter", prompts.parameters());
    CHECK(loss(0, true).item<double>() < before);
    for (const auto& [name, tensor] : prompts.parameters()) {
      CHECK((distance(tensor, start[name]) > 0) == name.starts_with("lists.1."));
    }
  });
}

TEST_CASE("a tied embedding has a whole gradient, under a penalty built first", "[ranks]") {
  check_at_every_budget([](Stage& stage) {
    const TiedModel model;
    stage.shard(model.parameters());
    stage.train(model.parameters(), 2, [&](int step, int rank) {
      stage.backward(loss_after_weight_penalty(model, step, rank));
    });
    for (const auto& [name, tensor] : model.parameters()) {
      CHECK(tensor.grad().shape() == tensor.shape());
    }
  });
}

TEST_CASE("the sharded gradient of a tied model matches finite differences", "[ranks]") {
  const TiedModel model;
  sg::shard(model.parameters(), world(), with_budgets(0));
  check_finite_differences(model.parameters(),
                           [&] { return loss_after_weight_penalty(model, 0, world().rank()); });
}

TEST_CASE("sharding twice, or different models, throws and loses nothing", "[ranks]") {
  const TiedModel model;
  const sg::Parameters start = model.parameters().clone();
  if (world().size() > 1) {
    const TiedModel other(3);
    CHECK_ERROR(sg::shard((world().rank() == 1 ? other : model).parameters(), world()),
                "rank 1: shard, tensors = 37");
    CHECK_FALSE(model.head.weight.is_sharded());
  }
  sg::shard(model.parameters(), world());
  CHECK_ERROR(sg::shard(model.parameters(), world()), "'embedding.weight' is sharded already");
  CHECK(distance(model.parameters(), start) == 0);
}

TEST_CASE("an encoder trains with a penalty on a second forward from its embeddings", "[ranks]") {
  const auto program = [](Stage& stage) {
    const Encoder model;
    stage.shard(model.parameters());
    stage.train(model.parameters(), 2, [&](int step, int rank) {
      const sg::Tensor lengths = sg::from_vector<std::int64_t>({5, 2 + rank % 3}, {2, 1, 1, 1});
      const auto [logits, embedded] =
          model(model.words(tokens(100 * step + rank)), sg::arange(5) < lengths);
      const sg::Tensor loss = sg::binary_cross_entropy_with_logits(logits.select(1, 1),
                                                                   sg::from_vector<double>({0, 1}));
      const sg::Tensor input = embedded * sg::rand({2, 1, 1});
      const sg::Tensor slope =
          sg::grad(model(input, {}).first.sum(), {input}, {.create_graph = true})[0];
      stage.backward(loss + 0.1 * mean_square(sg::norm(slope, 2, {1}) - 1));
    });
    stage.note("state", model.state_dict());
  };
  check_at_every_budget(program);

  Stage unsharded;
  program(unsharded);
  Stage by_size([](const sg::Parameters&) {
    return sg::ShardOptions{.unit_bytes = 2500, .gather_budget = 8000, .gradient_budget = 4000};
  });
  program(by_size);
  CAPTURE(by_size.difference_from(unsharded));
  CHECK(by_size.difference_from(unsharded).empty());
}
