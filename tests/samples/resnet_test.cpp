#include "samples/images/resnet.h"

#include "tests/support/testing.h"

using testing::world;

TEST_CASE("a ResNet with statistics over all ranks trains as on the whole batch", "[ranks]") {
  const sg::Tensor images = testing::seeded({12, 3, 20, 20}, 1);
  const sg::Tensor labels = sg::remainder(sg::arange(12), 5);
  const auto trained = [&](bool shared) {
    sg::manual_seed(0);
    const samples::ResNet18 model({5, 2, shared ? world() : sg::Ranks()});
    if (shared) sg::shard(model.parameters(), world(), {.unit_bytes = 4096});
    const auto own = [&](const sg::Tensor& all) {
      return shared ? all.slice(0, world().rank(), 12, world().size()) : all;
    };
    const sg::PerRank meant;
    sg::optim::SGD optimizer(model.parameters(), {.lr = 0.01, .momentum = 0.9});
    for (int step = 0; step < 3; ++step) {
      optimizer.zero_grad();
      sg::cross_entropy(model(own(images)), own(labels)).backward();
      optimizer.step();
    }
    return model.state_dict();
  };
  const sg::Parameters whole = trained(false);
  CHECK(testing::distance(trained(true), whole) < 1e-9);
  CHECK(whole.size() == 122);
  CHECK(whole["layer4.0.downsample.1.num_batches_tracked"].item<int>() == 3);
  world().barrier();
}
