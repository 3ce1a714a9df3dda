// Uses of parameters that hooks on modules do not foresee, each against its unsharded run.

#include "tests/sharding/support/models.h"
#include "tests/sharding/support/stage.h"

using namespace testing;

namespace {

using Loss = std::function<sg::Tensor(const Stack&, const sg::Tensor& x, int rank)>;

/// Trains a stack on a loss that may use it in any way.
void check_training(const Loss& loss) {
  check_at_every_budget([&](Stage& stage) {
    const Stack model;
    stage.shard(model.parameters());
    stage.train(model.parameters(), 2,
                [&](int step, int rank) { stage.backward(loss(model, batch(step, rank), rank)); });
  });
}

}  // namespace

TEST_CASE("grad over parameters is the mean over ranks, or a rank's own", "[ranks]") {
  check_on_stack([](Stage& stage, const Stack& model) {
    const sg::Parameters p = model.parameters();
    stage.each_rank([&](int rank) { stage.backward(loss_of(model, 1, rank)); });
    const sg::Parameters mean = sg::grad(objective_of(stage, model), p);
    CHECK(mean["layers.0.weight"].is_sharded() == stage.sharded());
    stage.note("mean", mean);
    stage.each_rank([&](int rank) {
      const sg::Parameters own = sg::grad(loss_of(model, 0, rank), p, {.reduce = false});
      CHECK_FALSE(own["layers.0.weight"].is_sharded());
      stage.note("own", own);
    });
    stage.note("untouched", p.grads());
  });
}

TEST_CASE("a Hessian-vector product, and a derivative of that", "[ranks]") {
  check_on_stack([](Stage& stage, const Stack& model) {
    const sg::Parameters p = model.parameters();
    const sg::Parameters v = sg::randn_like(p);
    const sg::Parameters slopes = sg::grad(objective_of(stage, model), p, {.create_graph = true});
    stage.note("by dot", sg::grad(slopes.dot(v), p));
    const sg::Parameters bent = sg::hvp(objective_of(stage, model), p, v, {.create_graph = true});
    stage.note("by grad_outputs", bent);
    bent.norm().backward();
    stage.note("third", p.grads());
  });
}

TEST_CASE("second-order MAML adapts to each rank's own task", "[ranks]") {
  check_training([](const Stack& model, const sg::Tensor& x, int rank) {
    sg::Parameters adapted = model.parameters();
    for (int inner = 0; inner <= rank % 2; ++inner) {
      const sg::Parameters slopes = sg::grad(mean_square(sg::with_parameters(model, adapted)(x)),
                                             adapted, {.create_graph = true, .reduce = false});
      for (auto& [name, tensor] : adapted) tensor = tensor - 0.1 * slopes[name];
    }
    return mean_square(sg::with_parameters(model, adapted)(x + 1));
  });
}

TEST_CASE("a parent multiplies by its child's weight", "[ranks]") {
  check_training([](const Stack& model, const sg::Tensor& x, int) {
    return mean_square(model(x.matmul(model.layers[2].weight)).matmul(model.layers[0].weight));
  });
}

TEST_CASE("a module returns a slice of its parameter", "[ranks]") {
  check_at_every_budget([](Stage& stage) {
    const Stack model;
    const sg::Tensor early = model.layers[3].weight.slice(0, 9);
    stage.shard(model.parameters());
    stage.train(model.parameters(), 2, [&](int step, int rank) {
      const sg::Tensor rows = model.layers[0].weight.slice(0, rank, rank + 3);
      stage.backward(mean_square(model(batch(step, rank)) * rows * early));
    });
    stage.note("a view from before sharding", early);
  });
}

TEST_CASE("a method other than the forward pass uses parameters", "[ranks]") {
  check_training([](const Stack& model, const sg::Tensor& x, int) {
    sg::Tensor decoded = model.layer(1, model.layer(0, x));
    for (const int i : {3, 2, 1, 0}) decoded = sg::linear(decoded, model.layers[i].weight.t());
    return sg::mse_loss(decoded, x);
  });
}

TEST_CASE("weights are tied across units", "[ranks]") {
  check_at_every_budget([](Stage& stage) {
    Stack model(5);
    model.layers[4].weight = model.layers[1].weight;
    stage.shard(model.parameters());
    stage.train(model.parameters(), 2,
                [&](int step, int rank) { stage.backward(loss_of(model, step, rank)); });
  });
}

TEST_CASE("two forward passes share one backward pass", "[ranks]") {
  check_training([](const Stack& model, const sg::Tensor& x, int) {
    const sg::Tensor first = model(x);
    return sg::mse_loss(first, model(2 * x));
  });
}

TEST_CASE("a retained graph takes two backward passes", "[ranks]") {
  check_on_stack([](Stage& stage, const Stack& model) {
    stage.train(model.parameters(), 2, [&](int step, int rank) {
      const sg::Tensor y = model(batch(step, rank));
      stage.backward(y.mean(), true);
      stage.backward(mean_square(y));
      CHECK_ERROR(y.mean().backward(), "retain_graph");
    });
  });
}

TEST_CASE("a checkpoint spans several units and dropout, and runs twice", "[ranks]") {
  check_on_stack([](Stage& stage, const Stack& model) {
    const auto region = [&](const sg::Tensor& x) {
      return model.layer(2, sg::dropout(model.layer(1, model.layer(0, x)), 0.3));
    };
    // The unsharded run keeps its activations, so it checks the recomputation too.
    const auto forward = [&](const sg::Tensor& x) {
      return model.layer(3, stage.sharded() ? sg::checkpoint(region, x) : region(x));
    };
    stage.train(model.parameters(), 2, [&](int step, int rank) {
      const sg::Tensor x = batch(step, rank).requires_grad_();
      const sg::Tensor first = forward(x);
      const sg::Tensor loss = sg::mse_loss(first, forward(2 * x));
      stage.backward(loss + mean_square(sg::grad(loss, {x}, {.create_graph = true})[0]));
    });
  });
}

TEST_CASE("a checkpoint does not run again for parameters alone, sharded or not", "[ranks]") {
  check_on_stack([](Stage& stage, const Stack& model) {
    int calls = 0;
    const auto region = [&](sg::Tensor x) {
      ++calls;
      for (const sg::nn::Linear& layer : model.layers) x = layer(x);
      return x;
    };
    const sg::Tensor x = batch(0, 0).requires_grad_();
    stage.note("slope", sg::grad(sg::checkpoint(region, x).sum(), {x})[0]);
    CHECK(calls == 1);
  });
}

TEST_CASE("a layer and an output are unused on every rank", "[ranks]") {
  check_at_every_budget([](Stage& stage) {
    const Stack model(6);
    stage.shard(model.parameters());
    stage.train(model.parameters(), 2, [&](int step, int rank) {
      sg::Tensor x = batch(step, rank);
      for (int i = 0; i < 4; ++i) x = model.layer(i, x);
      const sg::Tensor unused = model.layer(4, x);
      stage.backward(mean_square(x));
    });
    CHECK_FALSE(model.layers[4].weight.grad().defined());
    CHECK_FALSE(model.layers[5].weight.grad().defined());
  });
}

TEST_CASE("parameters may be scalar, empty, or smaller than the rank count", "[ranks]") {
  check_at_every_budget([](Stage& stage) {
    const sg::Parameters p{{"scalar", seeded({}, 1)},
                           {"one", seeded(1, 2)},
                           {"empty", sg::zeros({0, 3})},
                           {"two", seeded(2, 3)},
                           {"column", seeded({3, 1}, 4)}};
    p.requires_grad_();
    stage.shard(p);
    stage.train(p, 2, [&](int step, int rank) {
      sg::Tensor x = seeded({3, 2}, 10 * step + rank);
      for (const char* name : {"scalar", "one", "two", "column"}) x = sg::sin(x * p[name]);
      stage.backward(mean_square(x) + p["empty"].sum());
    });
    CHECK(p["empty"].grad().shape() == sg::Dims{0, 3});
  });
}
