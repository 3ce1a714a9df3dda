// What a step launches, as the mocks count it.

#include "tests/cuda/gpu.h"

namespace {

using namespace testing;

const sg::WorldOptions kOnGpus{.device = sg::DeviceType::Cuda};

sg::Parameters many(int count, sg::DType dtype) {
  sg::Parameters all;
  for (int i = 0; i < count; ++i) all.add(std::to_string(i), seeded(50 + i, i).to(dtype));
  all.requires_grad_();
  return all;
}

sg::Tensor sum_of_squares(const sg::Parameters& all) {
  return sg::cat(all.tensors()).square().sum();
}

TEST_CASE("a unit is gathered and reduced with a copy each, and alone with none",
          "[ranks][mocks]") {
  sg::World world(kOnGpus);
  const sg::Parameters plain = many(20, sg::DType::Float32);
  const sg::Parameters sharded = many(20, sg::DType::Float32);
  sg::shard(sharded, world);
  const std::int64_t unsharded = launches_of([&] { sum_of_squares(plain).backward(); });
  const std::int64_t launches = launches_of([&] {
    sum_of_squares(sharded).backward();
    world.barrier();
  });
  CHECK(launches - unsharded == (world.size() == 1 ? 0 : 4));  // two of them are collectives
  CHECK(distance(sharded.grads(), plain.grads()) < 1e-6);
}

TEST_CASE("one launch of Adam steps many parameters, and rounds them", "[ranks][mocks]") {
  const sg::DType dtype = GENERATE(sg::DType::BFloat16, sg::DType::Float32, sg::DType::Float64);
  sg::World world(kOnGpus);
  const sg::Parameters all = many(20, dtype);
  sg::shard(all, world);
  sg::optim::AdamW optimizer(all);
  sum_of_squares(all).backward();
  optimizer.step();
  CHECK(launches_of([&] { optimizer.step(); }) == 1);
}

TEST_CASE("the logits of an odd vocabulary are multiplied in aligned rows", "[mocks][cublas]") {
  const auto gradients = [](sg::Device device) {
    const sg::Tensor hidden = seeded({8, 8}, 1).to(device).requires_grad_();
    const sg::Tensor weight = seeded({1037, 8}, 2).to(device).requires_grad_();
    const sg::Tensor labels = (sg::arange(8) * 148).to(device);
    const auto both = sg::grad(sg::linear_cross_entropy(hidden, weight, labels), {hidden, weight});
    return sg::cat(both).to(sg::Device::cpu());
  };
  const std::int64_t before = mock_counts().unaligned_products;
  CHECK(distance(gradients(last_gpu()), gradients(sg::Device::cpu())) < 1e-12);
  CHECK(mock_counts().unaligned_products == before);
}

}  // namespace
