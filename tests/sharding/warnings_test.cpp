// Programs that are legal, but nearly always a mistake. Which rank prints is tested in jobs/.

#include <algorithm>
#include "tests/sharding/support/models.h"

using namespace testing;

namespace {

/// The warnings that `work` gives on this rank, joined.
std::string warnings_of(const std::function<void()>& work) {
  std::string heard;
  sg::WarningHandler before =
      sg::set_warning_handler([&](const std::string& message) { heard += message + '\n'; });
  work();
  sg::set_warning_handler(std::move(before));
  return heard;
}

/// Expects one warning with these words if there are several ranks, and else none.
void check_warns(const std::string& words, const std::function<void()>& work) {
  const std::string heard = warnings_of([&] {
    work();
    work();
  });
  CAPTURE(words, heard);
  CHECK(std::count(heard.begin(), heard.end(), '\n') == (world().size() > 1 ? 1 : 0));
  CHECK((heard.empty() || heard.find(words) != std::string::npos));
}

}  // namespace

TEST_CASE("stepping what was never sharded warns, unless it is meant", "[ranks]") {
  const Stack base(1);
  sg::shard(base.parameters(), world());
  const Stack adapter(1);
  const sg::Parameters p = adapter.parameters();
  sg::optim::SGD sgd(p);
  sg::optim::LBFGS lbfgs(p, {.max_iter = 1});
  const auto backward = [&] {
    sg::Tensor loss = loss_of(adapter, 0, 0);
    loss.backward();
    return loss;
  };
  backward();
  const std::vector<std::function<void()>> steps{[&] { sgd.step(); }, [&] { lbfgs.step(backward); },
                                                 [&] { p.add_(p.grads(), -0.1); },
                                                 [&] {
                                                   const sg::NoGrad unrecorded;
                                                   p[0] -= 0.1 * p[0].grad();
                                                 }};
  for (const auto& step : steps) {
    check_warns("trains but is not sharded", step);
    const sg::PerRank meant;
    CHECK(warnings_of(step).empty());
  }
  check_warns("'layers.0.weight'", steps.front());
}

TEST_CASE("a handler that throws stops the step, every time", "[ranks]") {
  const Stack model(1);
  const sg::Parameters before = model.parameters().clone();
  loss_of(model, 0, 0).backward();
  sg::optim::SGD optimizer(model.parameters());
  if (world().size() == 1) return;
  sg::WarningHandler usual =
      sg::set_warning_handler([](const std::string& message) { throw sg::Error(message); });
  CHECK_ERROR(optimizer.step(), "sg::PerRank");
  CHECK_ERROR(optimizer.step(), "sg::shard");
  sg::set_warning_handler(std::move(usual));
  CHECK(distance(model.parameters(), before) == 0);
}

TEST_CASE("a gradient for a view or function of sharded parameters warns", "[ranks]") {
  const Stack model(1);
  const sg::Parameters p = model.parameters();
  sg::shard(p, world());
  const sg::Tensor x = batch(0, world().rank());
  const auto own_gradient = [&](const sg::Tensor& w, bool reduce = true) {
    return sg::grad(mean_square(x.matmul(w)), {w}, {.create_graph = true, .reduce = reduce})[0];
  };
  const sg::Tensor inner = p[0] - 0.1 * own_gradient(p[0]);
  for (const sg::Tensor& w : {p[0].t(), inner, p[0].detach().requires_grad_()}) {
    check_warns("'layers.0.weight', so it gets this rank's own", [&] { own_gradient(w); });
    CHECK(warnings_of([&] { own_gradient(w, false); }).empty());
  }
  check_warns(".reduce = false", [&] { own_gradient(inner.detach().requires_grad_()); });
  world().barrier();
}

TEST_CASE("sound programs get no warning", "[ranks]") {
  const TiedModel model;
  const sg::Parameters p = model.parameters();
  sg::shard(p, world());
  sg::optim::AdamW optimizer(p);
  const auto program = [&] {
    const sg::Tensor embedded = model.embedding(tokens(world().rank()));
    const sg::Tensor loss = model.loss(embedded, tokens(0));
    (loss + mean_square(sg::grad(loss, {embedded}, {.create_graph = true})[0])).backward();
    optimizer.step();
    sg::jvp([](const sg::Tensor& w) { return w.square(); }, p[0], p[0].detach());

    const sg::Tensor adversarial = embedded.detach().clone().requires_grad_();
    model.loss(adversarial, tokens(0)).backward();
    const sg::NoGrad unrecorded;
    adversarial += 0.1 * sg::sign(adversarial.grad());
  };
  CHECK(warnings_of(program).empty());
  world().barrier();
}
