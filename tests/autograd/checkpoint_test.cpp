// `checkpoint` against the plain call. tests/sharding has it on ranks.

#include "tests/autograd/support/orders.h"

namespace {

using namespace testing;
using sg::DType;
using sg::Tensor;
using Block = std::function<Tensor(const Tensor&)>;
using Call = std::function<Tensor(const Block&, const Tensor&)>;

Tensor plain(const Block& block, const Tensor& x) { return block(x); }
Tensor checkpointed(const Block& block, const Tensor& x) { return sg::checkpoint(block, x); }

Tensor leaf(const sg::Dims& shape, int seed) { return seeded(shape, seed).requires_grad_(); }

/// Checks a program that calls blocks, with and without checkpoints, on x and a weight.
void check_program(int order, const std::function<Tensor(const Call&, const Tensors&)>& program) {
  check_same_to(order, std::bind_front(program, checkpointed), std::bind_front(program, plain),
                {leaf({2, 3}, 1), leaf({3, 3}, 2)});
}

Block layer(const Tensor& weight) {
  return [weight](const Tensor& x) { return sg::tanh(sg::dropout(sg::linear(x, weight), 0.2)); };
}

/// Residual blocks of LayerNorm, 32 → 256, GELU, → 32, in float32.
struct Deep {
  explicit Deep(int depth) {
    for (int i = 0; i < depth; ++i) {
      blocks.emplace_back(sg::nn::LayerNorm(32), sg::nn::Linear(32, 256), sg::gelu,
                          sg::nn::Linear(256, 32));
      blocks.back().to(DType::Float32);
      parameters.add(std::to_string(i), blocks.back().parameters());
    }
  }

  Tensor operator()(const Call& call, Tensor x, int first = 0, int count = INT32_MAX) const {
    for (int i = first; i < std::ssize(blocks) && i - first < count; ++i) {
      x = call([&block = blocks[i]](const Tensor& h) { return h + block(h); }, x);
    }
    return x;
  }

  std::vector<sg::nn::Sequential> blocks;
  sg::Parameters parameters;
};

Tensor rows(std::int64_t count) {
  return seeded({count, 32}, 1).to(DType::Float32).requires_grad_();
}

}  // namespace

TEST_CASE("checkpoints give the plain result to fourth order, with dropout and nested") {
  check_program(4, [](const Call& call, const Tensors& x) {
    return call(layer(x[1]), call(layer(x[1]), x[0]));
  });
  check_program(4, [](const Call& call, const Tensors& x) {
    const Block two = [=](const Tensor& h) { return h * call(layer(x[1]), sg::sin(h)); };
    const Block three = [=](const Tensor& h) { return call(layer(x[1] / 2), call(two, h)) + h; };
    return call(three, sg::cos(x[0])) * sg::dropout(x[0], 0.5);
  });
}

TEST_CASE("a checkpoint may capture a tensor with a graph, and ignore or return its input") {
  check_program(3, [](const Call& call, const Tensors& x) {
    const Tensor captured = sg::exp(x[0] / 3);
    const Tensor same = call([](const Tensor& h) { return h; }, x[0]);
    const Tensor other = call([=](const Tensor&) { return sg::sin(captured * captured); }, x[1]);
    return call([=](const Tensor& h) { return layer(x[1])(h * captured); }, same) * other;
  });
}

TEST_CASE("a checkpoint's results may be unused, constant, integers or undefined") {
  const auto f = [](const Tensors& in) {
    const Tensor h = sg::tanh(in[0]);
    return Tensors{sg::sin(h), sg::exp(h * in[1]), h.detach(), h.argmax(), {}};
  };
  const Tensors x{leaf(3, 1), leaf(3, 2)};
  const Tensors y = sg::checkpoint(f, x);
  CHECK((!y[2].requires_grad() && y[3].dtype() == DType::Int64 && !y[4].defined()));
  check_same_to(
      3, [&](const Tensors& in) { return sg::checkpoint(f, in)[0]; },
      [&](const Tensors& in) { return f(in)[0]; }, x);
}

TEST_CASE("a tensor that leaves a checkpoint by another way is in the graph") {
  check_program(3, [](const Call& call, const Tensors& x) {
    const auto first = std::make_shared<Tensor>();
    const Tensor y = call(
        [weight = x[1], seen = std::weak_ptr(first)](const Tensor& h) {
          const Tensor inner = sg::sin(h);
          if (const auto kept = seen.lock(); kept && !kept->defined()) *kept = inner;
          return layer(weight)(sg::exp(inner));
        },
        x[0]);
    const Tensor slope = sg::grad(y.sum(), {*first}, {.create_graph = true})[0];
    return y * *first + sg::grad(slope.square().sum(), {*first}, {.create_graph = true})[0];
  });
}

TEST_CASE("a checkpointed function may take gradients itself") {
  check_program(3, [](const Call& call, const Tensors& x) {
    const Block force = [=](const Tensor& h) {
      return sg::grad(call(layer(x[1]), h).square().sum(), {h}, {.create_graph = true})[0];
    };
    const Block detached = [=](const Tensor& h) {
      const Tensor own = h.detach().requires_grad_();
      return sg::sin(h * sg::grad(call(layer(x[1]), own).sum(), {own})[0]);
    };
    return call(force, call(detached, sg::sin(x[0])));
  });
}

TEST_CASE("a checkpointed function's own backward pass counts once") {
  const Tensor w = leaf(3, 1);
  const Tensor x = leaf(3, 2);
  const auto f = [&](const Tensor& h) {
    (2 * w).sum().backward();
    return sg::sin(sg::sin(h));
  };
  sg::checkpoint(f, x).sum().backward();
  CHECK(distance(w.grad(), sg::full(3, 2.0)) == 0);
}

TEST_CASE("a checkpoint throws if what its function captured has changed") {
  const Tensors layers{leaf(3, 1), leaf(3, 2)};
  const Tensor zero = sg::zeros(3).requires_grad_();
  std::vector<double> host{1, 2, 3};
  int i = 0;
  const std::vector<Block> blocks{
      [&](const Tensor& t) { return sg::tanh(t * layers[i]); },
      [&](const Tensor& t) { return sg::tanh(t + layers[i].detach()); },
      [&](const Tensor& t) { return sg::tanh(t * (1 + i)); },
      [&](const Tensor& t) { return sg::tanh(t + sg::from_vector(host)); },
      [&](const Tensor& t) { return sg::tanh(sg::layer_norm(t, 3, {}, {}, 0.1 + i)); },
      [&](const Tensor& t) { return sg::tanh(sg::sin(t).slice(0, i, i + 2)).sum() * t; },
      // Its result is the same, as in a layer that starts at zero.
      [&](const Tensor& t) { return t + zero * sg::exp(t + i); }};
  for (const Block& block : blocks) {
    for (const int changed_before : {1, 2}) {
      INFO("block " << &block - blocks.data() << ", before pass " << changed_before);
      const Tensor x = leaf(3, 3);
      i = 0;
      host = {1, 2, 3};
      Tensor loss = sg::checkpoint(block, x).square().sum();
      if (changed_before == 2) loss = sg::grad(loss, {x}, {.create_graph = true})[0].square().sum();
      i = 1;
      host = {2, 1, 3};
      const auto pass = [&] {
        loss.backward();
        if (x.device() != sg::Device::cpu()) x.grad().to_vector<double>();  // a GPU reports late
      };
      CHECK_ERROR(pass(), "what it captured has changed");
    }
  }
}

TEST_CASE("a checkpoint throws at once if a value has another shape, on any device") {
  const Tensor x = leaf(4, 1);
  std::int64_t length = 2;
  const Block f = [&](const Tensor& t) { return sg::exp(t.slice(0, 0, length)).sum(); };
  const Tensor loss = sg::checkpoint(f, x);
  length = 3;
  CHECK_ERROR(loss.backward(), "a tensor of shape [2] that exp needs");
}

TEST_CASE("a checkpoint compares values that are transposed, have gaps, or start anywhere") {
  const std::vector<Block> views{[](const Tensor& t) { return t.t(); },
                                 [](const Tensor& t) { return t.slice(1, 3, 7); },
                                 [](const Tensor& t) { return t.slice(0, 1, 5); }};
  for (const Block& view : views) {
    INFO("view " << &view - views.data());
    const Tensor x = seeded({5, 7}, 1).to(DType::BFloat16).requires_grad_();
    std::vector<double> shifts(35);
    const Block f = [&](const Tensor& t) {
      return sg::sin(view(t + sg::from_vector(shifts, {5, 7}).to(t.dtype()))).sum();
    };
    const Tensor loss = sg::checkpoint(f, x);
    const auto slopes = [&] {
      return sg::grad(loss, {x}, {.retain_graph = true})[0].to_vector<double>();
    };
    CHECK(slopes() == sg::grad(f(x), {x})[0].to_vector<double>());
    shifts.back() = 1;
    CHECK_ERROR(slopes(), "what it captured has changed");
  }
}

TEST_CASE("a number that no dropped value depends on stays the first run's") {
  double scale = 2;
  const Tensor x = leaf(3, 1);
  const Tensor y = sg::checkpoint([&](const Tensor& t) { return sg::exp(t) * scale; }, x);
  scale = 5;
  const Tensor slope = sg::grad(y.sum(), {x}, {.create_graph = true})[0];
  CHECK(distance(sg::grad(slope.sum(), {x})[0], 2 * sg::exp(x)) < 1e-15);
}

TEST_CASE("a checkpoint names a write, a drop or other ops") {
  const Tensor x = leaf(3, 1);
  Tensor shift = sg::ones(3);
  bool twice = false;
  const auto loss = [&] {
    const auto f = [&](const Tensor& t) { return sg::tanh((twice ? t + t : t) + shift); };
    return x.sum() + sg::checkpoint(f, x).sum();
  };
  Tensor stale = loss();
  shift.add_(1);
  CHECK_ERROR(stale.backward(), "which the function read, has since been written");
  stale = loss();
  shift = sg::ones(3);
  CHECK_ERROR(stale.backward(), "has since been dropped");
  CHECK(!x.grad().defined());
  stale = loss();
  twice = true;
  CHECK_ERROR(stale.backward(), "ran other ops");
}

TEST_CASE("a buffer is written once, and each run reads it as the first did") {
  const auto run = [](const Call& call) {
    const Tensor mean = sg::zeros(3);
    const Tensor count = sg::zeros({});
    const Block norm = [=](const Tensor& h) {
      const Tensor before = sg::sin(h - mean);
      count.add_(1);
      mean.slice(0, 1).lerp_(h.detach().mean(0).slice(0, 1), 1 / (1 + count.item<double>()));
      return sg::tanh(before - mean);
    };
    const Block outer = [=](const Tensor& h) { return call(norm, sg::sin(call(norm, h))); };
    Tensors all = derivatives_to(
        3, [&](const Tensors& x) { return call(outer, x[0]) * call(norm, 2 * x[0]); },
        {leaf({2, 3}, 1)});
    CHECK(count.item<double>() == 3);
    all.push_back(mean.expand({2, 3}));
    return sg::stack(all);
  };
  CHECK(distance(run(checkpointed), run(plain)) < 1e-14);
}

TEST_CASE("a buffer is put back if the function throws the second time") {
  const Tensor count = sg::zeros({});
  int calls = 0;
  const auto f = [&](const Tensor& h) {
    count.add_(++calls);
    if (calls > 1) throw sg::Error("tripped");
    return sg::exp(h);
  };
  CHECK_ERROR(sg::checkpoint(f, leaf({}, 1)).backward(), "tripped");
  CHECK(count.item<double>() == 1);
}

TEST_CASE("a checkpointed function may borrow the host's memory, to read or write", "[cpu]") {
  std::vector<double> scales{1, 2, 3};
  double total = 0;
  const Block f = [&](const Tensor& h) {
    std::vector<double> scratch(3);
    sg::borrow_buffer(scratch.data(), 3).copy_(h.detach()[0] > 0);
    sg::borrow_buffer(&total, {}).add_(1);
    return sg::tanh(h * sg::borrow_buffer(scales.data(), 3) + sg::from_vector(scratch));
  };
  check_program(3, [&](const Call& call, const Tensors& x) { return call(f, x[0]); });
  CHECK(total == 6);  // three orders, each with and without the checkpoint

  const Tensor y = sg::checkpoint(f, leaf({2, 3}, 1));
  scales[1] = 5;
  CHECK_ERROR(y.sum().backward(), "what it captured has changed");
}

TEST_CASE("a checkpoint runs twice for a gradient, and four times under a penalty") {
  int calls = 0;
  const Block f = [&](const Tensor& h) {
    ++calls;
    return sg::sin(sg::sin(h));
  };
  const Tensor x = leaf(3, 1);
  sg::checkpoint(f, x).sum().backward();
  CHECK(std::exchange(calls, 0) == 2);
  const Tensor loss = sg::checkpoint(f, x).sum();
  (loss + sg::grad(loss, {x}, {.create_graph = true})[0].square().sum()).backward();
  CHECK(calls == 4);
}

TEST_CASE("an inner checkpoint runs three times, however many of its ops a pass skips") {
  const Tensor w = leaf({3, 3}, 1);
  int calls = 0;
  const Block inner = [&](Tensor h) {
    ++calls;
    for (int i = 0; i < 8; ++i) h = sg::tanh(h.matmul(w.t()));
    return h;
  };
  const Tensor x = leaf({2, 3}, 2);
  sg::grad(sg::checkpoint(std::bind_front(checkpointed, inner), x).sum(), {x});
  CHECK(calls == 3);
}

TEST_CASE("only the values that a checkpoint saved must repeat") {
  Tensor table;
  const Block f = [&](const Tensor& h) {
    if (!table.defined() || table.size(0) < h.size(0)) table = sg::cos(sg::arange(h.size(0)) * 1.0);
    return sg::sin(h * table.slice(0, 0, h.size(0)));
  };
  const Tensor x = leaf(3, 1);
  const Tensor loss = sg::checkpoint(f, x).sum();
  f(seeded(7, 2));
  CHECK(distance(sg::grad(loss, {x})[0], sg::grad(f(x).sum(), {x})[0]) == 0);

  const Block empty = [](const Tensor& h) { return sg::layer_norm(sg::sin(h), 0); };
  const Tensor none = leaf({5, 0}, 1);
  CHECK(sg::grad(sg::checkpoint(empty, none).sum(), {none})[0].shape() == none.shape());
}

TEST_CASE("one cotangent may be filled again for each row of a checkpoint's Jacobian") {
  check_program(2, [](const Call& call, const Tensors& x) {
    const Tensor y = call([w = x[1]](const Tensor& h) { return 2 * layer(w)(h); }, x[0]);
    const Tensor v = sg::zeros_like(y);
    Tensor total = sg::zeros({});
    for (int row = 0; row < 2; ++row) {
      v.zero_()[row].fill_(1);
      total = total + sg::grad(y, {x[0]}, {.grad_outputs = {v}, .create_graph = true})[0].square();
    }
    return total;
  });
}

TEST_CASE("anomaly mode may begin between a checkpoint's runs") {
  const bool recorded = GENERATE(false, true);
  const Tensor x = seeded({8, 32}, 1).to(DType::BFloat16).requires_grad_();
  const Tensor w = (seeded({32, 32}, 2) / 4).to(DType::BFloat16).requires_grad_();
  const Block block = [=](const Tensor& h) {
    const Tensor y = h + sg::gelu(h) + sg::linear(sg::layer_norm(h, 32) + sg::linear(h, w), w);
    const Tensors inner = sg::grad(y.sin().sum(), {h, w}, {.create_graph = recorded});
    return (h * inner[0]).sin() + (w * inner[1]).sin().sum();
  };
  const Tensor expected = sg::grad(block(x * 1).sum(), {x})[0];
  const Tensor loss = checkpointed(block, x * 1).sum();
  const sg::DetectAnomaly watching;
  CHECK(distance(sg::grad(loss, {x})[0], expected) == 0);
}

TEST_CASE("a tensor that a replay stores does not keep its activations") {
  Tensor stored;
  const Block f = [&](const Tensor& h) { return stored = sg::sin(sg::sin(sg::sin(h))).sum(); };
  const Tensor x = leaf(1000, 1);
  const std::size_t before = sg::memory_stats().allocated_bytes;
  sg::grad(sg::checkpoint(f, x), {x});
  CHECK(sg::memory_stats().allocated_bytes == before + sizeof(double));
}

TEST_CASE("32 checkpointed blocks under a penalty take under 60 MiB", "[cpu][large]") {
  const Deep model(32);
  const Tensor x = rows(2048);
  const std::size_t rise = rise_of([&] {
    const Tensor loss = model(checkpointed, x).square().mean();
    (loss + sg::grad(loss, {x}, {.create_graph = true})[0].square().sum()).backward();
  });
  CHECK(rise < 60 * kMiB);
}

TEST_CASE("checkpoints save memory at every order, and more when nested", "[cpu][large]") {
  const Deep model(36);
  const Tensors x{rows(128)};
  model(plain, x[0]);  // which makes the parameters
  const auto in_groups = [&](const Tensors& in) {
    Tensor h = in[0];
    for (int first = 0; first < 36; first += 6) {
      h = sg::checkpoint([&, first](const Tensor& t) { return model(checkpointed, t, first, 6); },
                         h);
    }
    return h;
  };
  for (const int order : {1, 2, 3}) {
    INFO("order " << order);
    const double each = mib_to(
        order, [&](const Tensors& in) { return model(checkpointed, in[0]); }, x);
    CHECK(each < mib_to(
                     order, [&](const Tensors& in) { return model(plain, in[0]); }, x) /
                     6);
    CHECK(mib_to(order, in_groups, x) < 0.8 * each);
  }
}

TEST_CASE("jvp and hvp save memory through checkpoints", "[cpu][large]") {
  const Deep model(24);
  const Tensor x = rows(512);
  const sg::Parameters v = sg::randn_like(model.parameters);
  const auto measure = [&](const Call& call) {
    const auto f = [&](const Tensor& t) { return model(call, t); };
    const auto loss = [&](const Tensor& t) { return f(t).square().mean(); };
    const std::vector<std::function<Tensor()>> products{
        [&] { return sg::jvp(f, x, x).second; }, [&] { return sg::hvp(loss, x, x).second; },
        [&] { return sg::jvp(f(x), model.parameters, v); },
        [&] { return sg::hvp(loss(x), model.parameters, v)["3.1.weight"]; }};
    std::vector<std::pair<Tensor, std::size_t>> results;
    for (const auto& product : products) {
      Tensor result;
      const std::size_t rise = rise_of([&] { result = product(); });
      results.emplace_back(result, rise);
    }
    return results;
  };
  const auto without = measure(plain);
  const auto with = measure(checkpointed);
  for (std::size_t i = 0; i < with.size(); ++i) {
    INFO("product " << i);
    CHECK(((with[i].first - without[i].first).norm() / without[i].first.norm()).item<double>() <
          1e-5);
    CHECK(with[i].second < without[i].second / 3);
  }
}

TEST_CASE("zero_grad and manual_seed inside a checkpoint count once") {
  const auto run = [](const Call& call) {
    sg::manual_seed(0);
    const Tensor w = leaf(3, 1);
    const Block block = [w](const Tensor& h) {
      const Tensor probe = h.detach().requires_grad_();
      (probe * w).tanh().sum().backward();
      sg::Parameters{{"w", w}}.zero_grad();
      sg::manual_seed(5);
      return sg::dropout((h + 0.01 * sg::sign(probe.grad())) * w, 0.3).tanh();
    };
    (call(block, sg::ones(3)) * w * sg::rand(3)).sum().backward();
    return sg::cat({w.grad(), sg::rand(3)});
  };
  CHECK(distance(run(checkpointed), run(plain)) == 0);
}

TEST_CASE("inside a checkpoint a step is refused, unless its parameters are made there") {
  const auto descend = [](const Tensor& u, const Tensor& h) {
    const sg::Parameters inner{{"u", u}};
    inner.set_grads(sg::grad((u * h.detach()).sum(), inner));
    sg::optim::SGD(inner, {.lr = 0.1}).step();
    return (h * u.detach()).tanh().sin();
  };
  const Tensor outer = leaf(3, 1);
  CHECK_ERROR(checkpointed(std::bind_front(descend, outer), leaf(3, 2)), "inside a checkpoint");
  CHECK(distance(outer, seeded(3, 1)) == 0);
  const auto slope = [&](const Call& call) {
    const Tensor x = leaf(3, 2);
    return sg::grad(call([&](const Tensor& h) { return descend(leaf(3, 1), h); }, x).sum(), {x})[0];
  };
  CHECK(distance(slope(checkpointed), slope(plain)) == 0);
}

TEST_CASE("a checkpointed function may go back through an earlier one, or draw into a buffer") {
  const auto slope = [](const Call& call) {
    const Tensor x = leaf(3, 1);
    const Block inner = [](const Tensor& t) {
      t.square().sum().backward({.retain_graph = true});
      return t.tanh().sin();
    };
    call(inner, call([](const Tensor& t) { return t.sin().exp(); }, x)).sum().backward();
    return x.grad();
  };
  CHECK(distance(slope(checkpointed), slope(plain)) < 1e-12);
  check_program(2, [](const Call& call, const Tensors& in) {
    const Tensor noise = sg::zeros(3);
    return call([=](const Tensor& t) { return (t * sg::nn::init::normal_(noise)).tanh().sin(); },
                in[0]);
  });
}

TEST_CASE("a function that keeps an activation in itself does not leak") {
  const Tensor x = leaf({10, 10}, 1);
  const Block keeps = [kept = Tensor()](const Tensor& h) mutable {
    kept = sg::softmax(h, -1);
    return (kept * h).tanh();
  };
  const std::size_t before = sg::memory_stats().allocated_bytes;
  checkpointed(keeps, x);
  CHECK(sg::memory_stats().allocated_bytes == before);
}
