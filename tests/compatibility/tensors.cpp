// Tensors: what describes them, and how they are made, written, printed and shared.

#include <array>
#include <numeric>
#include <sstream>

#include "expect.h"

namespace {

template <class T>
std::string printed(const T& value) {
  std::ostringstream out;
  out << value;
  return out.str();
}

void use_small_types() {
  sg::Dims dims{2, 3};
  dims.push_back(5);
  dims.insert(0, 7);
  dims.erase(1);
  dims[1] = 4;
  dims.back() = 6;
  const sg::Dims fixed = std::vector<std::int64_t>{7, 4, 6};
  EXPECT(dims == fixed && fixed.size() == 3 && fixed[0] == 7 && fixed.back() == 6);
  EXPECT(std::accumulate(fixed.begin(), fixed.end(), std::int64_t{0}) == 17);
  EXPECT(sg::Dims().empty() && sg::Dims(3).size() == 1 && sg::Dims::kCapacity >= 8);
  EXPECT(sg::to_string(dims) == "[7, 4, 6]" && printed(dims) == "[7, 4, 6]");

  EXPECT(sg::Scalar().as<int>() == 0 && sg::Scalar(2.5).as<double>() == 2.5);
  EXPECT(sg::Scalar(true).dtype() == DType::Bool && sg::Scalar(1).dtype() == DType::Int64);
  EXPECT(sg::is_floating(DType::BFloat16) && sg::element_size(DType::Float32) == 4);
  EXPECT(sg::to_string(DType::Float64) == "float64" && printed(DType::Bool) == "bool");

  const sg::Device gpu{.type = sg::DeviceType::Cuda, .index = 1};
  EXPECT(gpu == sg::Device::cuda(1) && sg::Device::cpu().type == sg::DeviceType::Cpu);
  EXPECT(sg::to_string(gpu) == "cuda:1" && printed(sg::Device::cpu()) == "cpu");
}

void use_makers() {
  const sg::TensorOptions options{
      .dtype = DType::Float32, .device = sg::Device::cpu(), .requires_grad = true};
  const Tensor x = sg::from_vector<int>({1, 2, 3, 4, 5, 6}, {2, 3}, options);
  EXPECT(x.defined() && !Tensor().defined() && x.is_same(Tensor(x)) && !x.is_sharded());
  EXPECT(x.shape() == sg::Dims{2, 3} && x.size(-1) == 3 && x.dim() == 2 && x.numel() == 6);
  EXPECT(x.dtype() == DType::Float32 && x.device() == sg::Device::cpu() && x.requires_grad());
  EXPECT(x[1].to_vector<int>() == std::vector{4, 5, 6} && x[1][0].item<float>() == 4);
  EXPECT(printed(x) == sg::to_string(x) && printed(x).find("4., 5., 6.") != std::string::npos);

  EXPECT(is(sg::full(2, 7), {7, 7}) && is(sg::zeros(2), {0, 0}) && is(sg::ones({}), {1}));
  EXPECT(is(sg::full_like(x[0], 2), {2, 2, 2}) && is(sg::zeros_like(x[0]), {0, 0, 0}));
  EXPECT(is(sg::ones_like(x[0]), {1, 1, 1}) && is(sg::eye(2), {1, 0, 0, 1}));
  EXPECT(is(sg::arange(3), {0, 1, 2}) && is(sg::arange(1, 6, 2), {1, 3, 5}));
  EXPECT(is(sg::linspace(0, 1, 3), {0, 0.5, 1}));
}

void use_random_numbers() {
  sg::Generator generator{.seed = 5, .draws = 0};
  sg::Generator twin = generator;
  const Tensor drawn = sg::randn(1000, sg::RandomOptions{.dtype = DType::Float32,
                                                         .device = sg::Device::cpu(),
                                                         .requires_grad = true,
                                                         .generator = &generator});
  EXPECT(same(drawn, sg::randn_like(drawn, {.generator = &twin})) && generator.draws > 0);
  EXPECT(drawn.requires_grad() && is(drawn.square().mean(), {1}, 0.2));

  sg::manual_seed(3);
  const sg::RngState state = sg::get_rng_state();
  EXPECT(state.seed == 3 && state.common_draws == 0 && state.rank_draws == 0);
  const Tensor uniform = sg::rand(1000);
  sg::set_rng_state(state);
  EXPECT(same(uniform, sg::rand_like(uniform)) && is(uniform.mean(), {0.5}, 0.05));

  EXPECT(is(sg::randint(4, 5, 2), {4, 4}) && is(sg::randperm(5).sum(), {10}));
  EXPECT(is(sg::bernoulli(reals({0, 1}), &generator), {0, 1}));
  const sg::MultinomialOptions again{.replacement = true, .generator = &generator};
  EXPECT(is(sg::multinomial(reals({0, 3, 0}), 2, again), {1, 1}));
  const Tensor dropped = sg::dropout(sg::ones(100), 0.5);
  EXPECT(is(dropped.amin(), {0}) && is(dropped.amax(), {2}));
  EXPECT(same(sg::dropout(uniform, 0.5, false), uniform));
}

void use_writes() {
  const Tensor x = sg::zeros(2);
  EXPECT(is(x.fill_(3), {3, 3}) && is(x.zero_(), {0, 0}) && is(x.copy_(reals({1, 2})), {1, 2}));
  EXPECT(is(x.add_(reals({1, 2}), 3), {4, 8}) && is(x.sub_(2), {2, 6}));
  EXPECT(is(x.mul_(sg::Scalar(4)), {8, 24}) && is(x.div_(sg::Operand(2)), {4, 12}));
  EXPECT(is(x.lerp_(sg::zeros(2), 0.25), {3, 9}) && is(x.clamp_(4, 8), {4, 8}));
  x += 2;
  x -= reals({1, 2});
  x *= 3;
  x[1] /= 4;
  EXPECT(is(x, {15, 6}));
}

void use_host_memory() {
  std::array<float, 4> field{1, 2, 3, 4};
  const sg::BufferOptions by_columns{.strides = sg::Dims{1, 2}, .device = sg::Device::cpu()};
  const Tensor copy = sg::copy_buffer(field.data(), {2, 2}, by_columns);
  sg::borrow_buffer(field.data(), 4).mul_(2);
  EXPECT(is(copy, {1, 3, 2, 4}) && field[3] == 8);

  bool released = false;
  Tensor owner = sg::adopt_buffer(field.data(), 4, [&] { released = true; });
  EXPECT(is(owner, {2, 4, 6, 8}) && !released);
  owner = {};
  EXPECT(released);

  DLManagedTensor* managed = sg::to_dlpack(copy);
  sg::from_dlpack(managed).zero_();
  EXPECT(is(copy, {0, 0, 0, 0}));
}

}  // namespace

void use_tensors() {
  use_small_types();
  use_makers();
  use_random_numbers();
  use_writes();
  use_host_memory();
}
