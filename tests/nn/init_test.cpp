#include <cmath>

#include "tests/support/testing.h"

namespace nn = sg::nn;
namespace init = sg::nn::init;
using sg::Tensor;

TEST_CASE("Xavier's and Kaiming's initial values have the variance that the fans give") {
  // The fan in is 30 × 4 = 120, and the fan out 320.
  const auto weight = [] { return nn::parameter({80, 30, 2, 2}); };
  const auto check = [](const Tensor& uniform, const Tensor& normal, double variance) {
    for (const Tensor& values : {uniform, normal}) {
      CHECK(values.square().mean().item<double>() == Approx(variance).epsilon(0.05));
      CHECK(std::abs(values.mean().item<double>()) < 0.05 * std::sqrt(variance));
    }
    const double bound = std::sqrt(3 * variance);
    CHECK(uniform.abs().amax().item<double>() == Approx(bound).epsilon(0.01));
    CHECK(normal.abs().amax().item<double>() > 1.5 * bound);
  };
  check(init::xavier_uniform_(weight()), init::xavier_normal_(weight()), 2.0 / 440);
  check(init::xavier_uniform_(weight(), 3), init::xavier_normal_(weight(), 3), 18.0 / 440);
  check(init::kaiming_uniform_(weight()), init::kaiming_normal_(weight()), 2.0 / 120);
  const init::KaimingOptions backward{.a = 2, .mode = init::FanMode::FanOut};
  check(init::kaiming_uniform_(weight(), backward), init::kaiming_normal_(weight(), backward),
        2.0 / (5 * 320));
  CHECK(init::kaiming_uniform_(nn::parameter({3, 0})).numel() == 0);
}

TEST_CASE("an initialisation names what it cannot fill") {
  CHECK_ERROR(init::kaiming_normal_(nn::parameter(3)), "kaiming_normal_: [3] has no fans");
  CHECK_ERROR(init::kaiming_uniform_(nn::parameter({3, 3}), {.a = NAN}), "a cannot be nan");
  CHECK_ERROR(init::xavier_normal_(nn::parameter({3, 3}), INFINITY), "the gain cannot be inf");
  CHECK_ERROR(init::xavier_uniform_(2 * nn::parameter({3, 3})), "the tensor has a graph");
}

TEST_CASE("a sharded weight is initialised by its full shape", "[ranks]") {
  const Tensor plain = nn::parameter({7, 50});
  const Tensor sharded = nn::parameter({7, 50});
  sg::shard({{"weight", sharded}}, testing::world());
  for (const Tensor& weight : {plain, sharded}) {
    sg::manual_seed(1);
    init::kaiming_normal_(weight);
  }
  CHECK(testing::distance(sharded, plain) == 0);
  testing::world().barrier();
}
