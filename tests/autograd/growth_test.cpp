// Work grows no faster than the job. In quadratic time, the largest cases would not end.

#include "shardgrad/runtime/memory/pins.h"
#include "tests/support/testing.h"

using namespace testing;

namespace {

struct WrittenElements final : sg::detail::PinWatcher {
  void pinning(std::string_view op, std::span<const sg::detail::Use> uses,
               sg::detail::Work /*work*/) override {
    if (op == "embedding") return;  // which pins a whole table to add to one row
    for (const sg::detail::Use& use : uses) {
      if (use.access == sg::detail::Access::Write) count += use.array->size();
    }
  }

  std::int64_t count = 0;
};

}  // namespace

TEST_CASE("derivatives through the rows of a tensor write a number of elements that is linear") {
  const int way = GENERATE(0, 1, 2);
  const bool checkpointed = GENERATE(false, true);
  CAPTURE(way, checkpointed);
  const auto written = [&](std::int64_t rows) {
    const sg::Tensor x = seeded({rows, 8}, 1).requires_grad_();
    sg::Tensor h = sg::zeros(8);
    for (std::int64_t t = 0; t < rows; ++t) {
      const auto step = [=](const sg::Tensor& state) {
        const sg::Tensor index = sg::from_vector<std::int64_t>({t});
        return sg::tanh(state + (way == 0   ? x[t]
                                 : way == 1 ? x.slice(0, t, t + 1)
                                            : sg::embedding(index, x)))
            .sin();
      };
      h = checkpointed ? sg::checkpoint(step, h) : step(h);
    }
    WrittenElements elements;
    const sg::Tensor first = sg::grad(h.sum(), {x}, {.create_graph = true})[0];
    sg::grad(first.square().sum(), {x}, {.create_graph = true})[0].square().sum().backward();
    return elements.count;
  };
  CHECK(written(200) < 5 * written(50));
}

TEST_CASE("rows that are picked one by one make no whole gradient each") {
  const sg::Tensor table = seeded({1000, 100}, 1).requires_grad_();
  sg::Tensor loss = sg::zeros({});
  for (int i = 0; i < 20; ++i) {
    loss = loss + sg::embedding(sg::from_vector<std::int64_t>({i}), table).square().sum();
  }
  sg::Tensor slope;
  CHECK(rise_of([&] { slope = sg::grad(loss, {table}, {.create_graph = true})[0]; }) <
        1.5 * sizeof(double) * table.numel());
  CHECK(distance(slope.slice(0, 0, 20), 2 * table.slice(0, 0, 20)) == 0);
}

TEST_CASE("softmax's second derivative holds three arrays of its size at a time") {
  const sg::Tensor x = seeded({100, 1000}, 1).requires_grad_();
  const sg::Tensor g = seeded({100, 1000}, 2).requires_grad_();
  const sg::Tensor slope =
      sg::grad(sg::softmax(x, 1), {x}, {.grad_outputs = {g}, .create_graph = true})[0];
  const sg::Tensor h = seeded({100, 1000}, 3);
  const auto second = [&] { sg::grad(slope, {x, g}, {.grad_outputs = {h}}); };
  CHECK(rise_of(second) < 3.5 * sizeof(double) * x.numel());
}

TEST_CASE("a set of parameters finds its names, however it grew or was changed") {
  sg::Parameters p;
  constexpr int kCount = 200'000;
  const sg::Tensor tensor = sg::zeros({});
  for (int i = 0; i < kCount; ++i) {
    i % 2 == 0 ? p.add(std::to_string(i), tensor.detach())
               : p.add(std::to_string(i), {{"w", tensor.detach()}});
  }
  int found = 0;
  for (const auto& [name, one] : p) found += p[name].is_same(one) ? 1 : 0;
  CHECK(found == kCount);

  const sg::Parameters copy = p;
  *p.begin() = {"renamed", tensor};
  CHECK((p.contains("renamed") && !p.contains("0") && copy.contains("0") &&
         !copy.contains("renamed")));
  p.add("tied", tensor);
  p.add("0", copy[0]);
  CHECK(p.size() == kCount + 1);
  CHECK_ERROR(p.add("", {{"fresh", sg::ones(1)}, {"2", sg::ones(1)}}),
              "two different tensors are named '2'");
  CHECK((p.size() == kCount + 1 && !p.contains("fresh")));
}

TEST_CASE("a meeting does not look at every unit", "[ranks][cpu][long]") {
  if (world().size() > 1) return;
  sg::Parameters p;
  for (int i = 0; i < 50'000; ++i) p.add(std::to_string(i), sg::nn::parameter(1));
  sg::shard(p, world(), {.unit_bytes = 0});
  for (const auto& [name, w] : p) sg::nn::init::constant_(w, 2);
  CHECK(p.dot(p).item<double>() == 200'000);
}

TEST_CASE("a new group of an optimizer does not look at the others") {
  sg::optim::SGD optimizer({{"w", sg::ones(1).requires_grad_()}});
  for (int i = 1; i <= 100'000; ++i) {
    optimizer.add_param_group({{"w", sg::ones(1).requires_grad_()}}, {.lr = i});
  }
  CHECK(optimizer.lr(100'000) == 100'000);
}

TEST_CASE("a second derivative does not look at every incomplete gradient", "[ranks][cpu][long]") {
  if (world().size() > 1) return;
  sg::Parameters p;
  for (int i = 0; i < 50'000; ++i) p.add(std::to_string(i), sg::ones({}).requires_grad_());
  sg::shard(p, world(), {.unit_bytes = 0});
  const sg::Tensor x = sg::ones({}).requires_grad_();
  sg::Tensor h = x;
  for (const auto& [name, w] : p) h = h * w;
  sg::grad(h.square(), {x}, {.create_graph = true})[0].backward();
  CHECK(p[7].grad().item<double>() == 4);
}
