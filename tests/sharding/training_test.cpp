// Training loops that write, freeze, fail or differ from rank to rank, against their unsharded
// runs.

#include <array>

#include "tests/sharding/support/models.h"
#include "tests/sharding/support/stage.h"

using namespace testing;

TEST_CASE("SAM perturbs, takes a second gradient and restores", "[ranks]") {
  check_on_stack([](Stage& stage, const Stack& model) {
    const sg::Parameters p = model.parameters();
    sg::optim::SGD optimizer(p, {.lr = 0.1, .momentum = 0.9});
    for (int step = 0; step < 2; ++step) {
      objective_of(stage, model, step).backward();
      const sg::Parameters ascent = p.grads();
      optimizer.zero_grad();
      const double length = 0.05 / ascent.norm().item<double>();
      p.add_(ascent, length);
      objective_of(stage, model, step).backward();
      p.add_(ascent, -length);
      optimizer.step();
      optimizer.zero_grad();
    }
    stage.note("parameter", p);
  });
}

TEST_CASE("a GAN has two models and two optimizers, and freezes each in turn", "[ranks]") {
  check_at_every_budget([](Stage& stage) {
    const std::array<Stack, 2> models{Stack(3), Stack(3)};
    for (const Stack& model : models) stage.shard(model.parameters());
    std::array optimizers{sg::optim::Adam(models[0].parameters()),
                          sg::optim::Adam(models[1].parameters())};
    const Stack& generator = models[0];
    const Stack& critic = models[1];
    for (int step = 0; step < 4; ++step) {
      const int turn = step % 2;
      models[turn].parameters().requires_grad_(true);
      models[1 - turn].parameters().requires_grad_(false);
      for (sg::optim::Adam& optimizer : optimizers) optimizer.zero_grad();
      stage.each_rank([&](int rank) {
        const sg::Tensor fake = critic(generator(sg::randn({3, 12}))).mean();
        stage.backward(turn == 0 ? -fake : fake - critic(batch(step, rank)).mean());
      });
      optimizers[turn].step();
      CHECK_FALSE(models[1 - turn].layers[0].weight.grad().defined());
    }
    for (const Stack& model : models) stage.note("parameter", model.parameters());
  });
}

TEST_CASE("a step between a forward and its backward pass is a version error", "[ranks]") {
  check_on_stack([](Stage& stage, const Stack& model) {
    sg::optim::SGD optimizer(model.parameters(), {.lr = 0.1});
    objective_of(stage, model).backward();
    const sg::Tensor stale = objective_of(stage, model, 1);
    optimizer.step();
    CHECK_ERROR(stale.backward(), "was written after the op ran");
    if (stage.sharded()) CHECK_ERROR(stale.backward(), "'layers.3.weight'");
    stage.note("gradient", model.parameters().grads());
  });
}

TEST_CASE("a frozen base with LoRA gets no gradient, and may be unfrozen", "[ranks]") {
  check_at_every_budget([](Stage& stage) {
    const Stack base;
    base.parameters().requires_grad_(false);
    const sg::nn::Linear down(12, 2);
    const sg::nn::Linear up(2, 12);
    sg::Parameters all = base.parameters();
    all.add("down", down.parameters());
    all.add("up", up.parameters());
    stage.shard(all);
    const auto work = [&](int step, int rank) {
      const sg::Tensor x = batch(step, rank);
      stage.backward(mean_square(base(x + up(down(x)))));
    };
    stage.train(all, 2, work);
    CHECK_FALSE(base.layers[1].weight.grad().defined());
    world().barrier();
    CHECK(world().stats().claimed_units == 0);
    base.layers[1].weight.requires_grad_();
    stage.train(all, 1, work);
    CHECK(base.layers[1].weight.grad().defined());
  });
}

TEST_CASE("ranks use different experts, in one unit or in many", "[ranks]") {
  // At the default budget they are all in one unit, and at the others apart.
  check_at_every_budget([](Stage& stage) {
    const Stack model(9);
    stage.shard(model.parameters());
    stage.train(model.parameters(), 3, [&](int step, int rank) {
      const sg::Tensor routed =
          model.layer(3 + (step + rank) % 6, model.layer(0, batch(step, rank)));
      stage.backward(mean_square(model.layer(2, model.layer(1, routed))));
    });
  });
}

TEST_CASE("one rank skips a layer", "[ranks]") {
  check_at_every_budget([](Stage& stage) {
    const Stack model(5);
    stage.shard(model.parameters());
    stage.train(model.parameters(), 2, [&](int step, int rank) {
      sg::Tensor x = batch(step, rank);
      for (int i = 0; i < 5; ++i) x = rank == 0 && i == 2 ? x : model.layer(i, x);
      stage.backward(mean_square(x));
    });
  });
}

TEST_CASE("rank 0 evaluates alone", "[ranks]") {
  check_on_stack([](Stage& stage, const Stack& model) {
    const auto evaluate = [&](int rank) {
      const sg::NoGrad unrecorded;
      if (rank == 0) stage.note("evaluation", loss_of(model, 9, 0));
    };
    stage.train(model.parameters(), 2, [&](int step, int rank) {
      evaluate(rank);
      stage.backward(loss_of(model, step, rank));
    });
    stage.each_rank(evaluate);
  });
}

TEST_CASE("ranks have different numbers of micro-batches, and some none", "[ranks]") {
  check_on_stack([](Stage& stage, const Stack& model) {
    stage.train(model.parameters(), 3, [&](int step, int rank) {
      for (int i = 0; i < (step + rank) % 3; ++i) stage.backward(loss_of(model, step + i, rank));
    });
  });
}

TEST_CASE("an EMA copy of a sharded model is sharded", "[ranks]") {
  check_on_stack([](Stage& stage, const Stack& model) {
    const Stack average = sg::clone(model);
    CHECK(average.layers[0].weight.is_sharded() == stage.sharded());
    sg::optim::SGD optimizer(model.parameters(), {.lr = 0.5});
    for (int step = 0; step < 5; ++step) {
      objective_of(stage, model, step).backward();
      optimizer.step();
      const std::uint64_t gathers = world().stats().gathers;
      average.parameters().lerp_(model.parameters(), 0.1);
      CHECK(world().stats().gathers == gathers);
      stage.note("the average's output", average(batch(9, 0)));
    }
  });
}

TEST_CASE("accumulated gradients are clipped by their global norm", "[ranks]") {
  check_on_stack([](Stage& stage, const Stack& model) {
    for (int i = 0; i < 3; ++i) objective_of(stage, model, i).backward();
    stage.note("before", model.parameters().grads());
    stage.note("norm", sg::nn::clip_grad_norm_(model.parameters(), 0.01));
    stage.note("after", model.parameters().grads());
    CHECK(model.parameters().grads().norm().item<double>() == Approx(0.01).epsilon(1e-4));
  });
}

TEST_CASE("bfloat16 parameters are reduced in float32", "[ranks]") {
  const sg::Tensor weight = sg::ones(100, {.dtype = sg::DType::BFloat16}).requires_grad_();
  sg::shard({{"weight", weight}}, world());
  // 256 + 1 is no bfloat16.
  for (const double scale : {256.0, 1.0}) (weight.sum() * scale).backward();
  CHECK(weight.grad().dtype() == sg::DType::Float32);
  CHECK(distance(weight.grad(), sg::full(100, 257.0)) < 1e-6);
}

TEST_CASE("an optimizer refuses sharded and plain parameters together", "[ranks]") {
  const Stack model;
  sg::shard(model.layers[0].parameters(), world());
  CHECK_ERROR(sg::optim::SGD(model.parameters()), "would drift apart");
}

TEST_CASE("an exception is caught in a backward pass, and the next batch is clean", "[ranks]") {
  check_on_stack([](Stage& stage, const Stack& model) {
    stage.each_rank([&](int rank) {
      const sg::Tensor h = model(batch(0, rank));
      if (rank % 2 == 1) return stage.backward(mean_square(model(h)));
      CHECK_ERROR(stage.backward(mean_square(model(tripwire(h)))), "tripped");
    });
    stage.train(model.parameters(), 2,
                [&](int step, int rank) { stage.backward(loss_of(model, step, rank)); });
  });
}

TEST_CASE("a hook inside a backward pass sees the gradients so far, and may step", "[ranks]") {
  check_on_stack([](Stage& stage, const Stack& model) {
    const sg::Parameters last = model.layers[2].parameters();
    sg::optim::SGD optimizer(last, {.lr = 0.5});
    // Every rank has the same batch, so that the unsharded run needs only one pass.
    const sg::Tensor h = hooked(model.layer(0, batch(0, 0)), [&] {
      stage.note("inside", model.parameters().grads());
      optimizer.step();
    });
    mean_square(model.layer(2, model.layer(1, h))).backward();
    stage.note("gradient", model.parameters().grads());
    stage.note("parameter", model.parameters());
  });
}

TEST_CASE("whole-model writes happen in the order of their names", "[ranks]") {
  check_on_stack([](Stage& stage, const Stack& model) {
    const sg::NoGrad unrecorded;
    const sg::Tensor a = model.layers[0].weight, b = model.layers[1].weight,
                     c = model.layers[2].weight;
    const sg::Tensor plain = sg::zeros_like(a);
    const sg::Parameters targets{{"x", a}, {"y", b}, {"z", plain}};
    targets.copy_({{"x", b.t()}, {"y", c}, {"z", b}});
    targets.add_({{"x", c}, {"y", a.t()}, {"z", a}});
    stage.note("output", model(model(batch(0, 0))).matmul(plain));
  });
}

TEST_CASE("clipping can refuse a norm that is not finite, on every rank", "[ranks]") {
  const Stack model(1);
  const sg::Parameters p = model.parameters();
  sg::shard(p, world());
  (p[0].sum() + p[1].sum() * (world().rank() == 0 ? INFINITY : 1)).backward();
  CHECK_ERROR(sg::nn::clip_grad_norm_(p, 1, {.error_if_nonfinite = true}),
              "the gradients' norm is inf");
  CHECK(distance(p[0].grad(), sg::ones({12, 12})) == 0);
  CHECK(std::isinf(sg::nn::clip_grad_norm_(p, 1).item<double>()));
}

TEST_CASE("the norm of a model is right wherever it fits the type", "[ranks][cpu]") {
  const auto [dtype, scale] =
      GENERATE(std::pair(sg::DType::Float32, 1e30), std::pair(sg::DType::Float32, 1e-30),
               std::pair(sg::DType::Float64, 1e300), std::pair(sg::DType::Float64, 1e-300));
  const sg::Parameters p{{"w", sg::full(100, scale, {.dtype = dtype, .requires_grad = true})}};
  sg::shard(p, world());
  const sg::Tensor norm = p.norm();
  CHECK(std::abs(norm.item<double>() / scale - 10) < 1e-5);
  CHECK(distance(sg::grad(norm, p)[0], sg::full(100, 0.1)) < 1e-6);
  world().barrier();
}
