// Convolutions, which cuDNN does if the build has it.

#include "shardgrad/kernels/calls/convolution.h"
#include "tests/cuda/comparing.h"

namespace {

using namespace testing;
using namespace testing::comparing;

/// Sides of {size, kernel, stride, padding, dilation, out}.
const std::array<ConvolutionShape, 6> kConvolutions{{
    {{2, 8, {{{}, {9, 3, 1, 1, 1, 9}, {8, 3, 1, 1, 1, 8}}}}, 8, 1},
    {{3, 3, {{{}, {}, {20, 4, 3, 2, 2, 6}}}}, 5, 1},
    {{2, 3, {{{5, 2, 2, 1, 1, 3}, {4, 3, 1, 0, 1, 2}, {6, 1, 2, 0, 1, 3}}}}, 2, 1},
    {{2, 4, {{{}, {7, 3, 2, 1, 1, 4}, {7, 2, 1, 0, 3, 4}}}}, 6, 2},
    {{1, 4, {{{3, 2, 1, 0, 1, 2}, {3, 2, 1, 0, 1, 2}, {3, 2, 1, 0, 1, 2}}}}, 4, 4},
    // As a transposed convolution has whose output padding exceeds its stride.
    {{2, 2, {{{}, {}, {10, 2, 1, 0, 3, 5}}}}, 3, 1},
}};

Arrays factors_of(const ConvolutionShape& shape, DType dtype) {
  const auto& [window, filters, groups] = shape;
  return {noise(window.images * window.channels * window.pixels(), dtype),
          noise(filters * window.channels / groups * window.taps(), dtype),
          noise(window.images * filters * window.positions(), dtype)};
}

TEST_CASE("a convolution gives each factor from the others, or adds it", "[cublas][convolutions]") {
  const DType dtype = GENERATE(floating());
  const Convolution convolution{GENERATE(from_range(kConvolutions)), "test"};
  for (const auto wanted : {Convolution::Pixels, Convolution::Filters, Convolution::Positions}) {
    for (const bool fresh : {true, false}) {
      check(factors_of(convolution, dtype), [&](const Arrays& a) {
        convolution.compute(wanted, {a[0], a[1], a[2]}, fresh);
      });
    }
  }
}

TEST_CASE("a convolution's weight may start anywhere", "[cublas][convolutions]") {
  const Convolution convolution{kConvolutions[0], "test"};
  Arrays arrays = factors_of(convolution, DType::Float32);
  const std::int64_t size = arrays[1].size();
  arrays[1] = noise(size + 2, DType::Float32);
  for (const std::int64_t first : {0, 1, 2}) {
    check(arrays, [&](const Arrays& a) {
      convolution.compute(Convolution::Positions, {a[0], a[1].sliced(0, first, size), a[2]}, true);
    });
  }
}

// These are hidden, and ctest names them if the build has cuDNN.
TEST_CASE("cuDNN has kernels for a plain convolution", "[.][cudnn]") {
  const DType dtype = GENERATE(floating());
  Arrays a = factors_of(kConvolutions[0], dtype);
  for (Array& factor : a) factor = moved(factor, last_gpu());
  for (const auto wanted : {Convolution::Pixels, Convolution::Filters, Convolution::Positions}) {
    launch("test", {writing(a[0]), writing(a[1]), writing(a[2])}, [&](const Launch& k) {
      REQUIRE(k.backend.images().convolves(last_gpu()));
      CHECK(k.backend.images().convolve(k.stream,
                                        {kConvolutions[0], wanted, {k[0], k[1], k[2]}, false}));
    });
  }
}

TEST_CASE("at every order, each convolution is one launch of cuDNN", "[.][cudnn][mocks]") {
  const RandomOptions options{.device = last_gpu()};
  const Tensor x = randn({2, 4, 6, 6}, options).requires_grad_() * 1;
  const Tensor w = randn({4, 4, 3, 3}, options).requires_grad_() * 1;
  const Tensor g = randn_like(x);
  const Tensor step = randn_like(w);
  Tensor y;
  CHECK(launches_of([&] { y = conv2d(x, w, {}, {.padding = 1}); }) == 1);
  std::vector<Tensor> first;
  CHECK(launches_of([&] {
          first = grad(y, {x, w}, {.grad_outputs = {g}, .create_graph = true});
        }) == 2);
  CHECK(launches_of([&] { grad(first, {x, w}, {.grad_outputs = {g, step}}); }) == 2);
}

TEST_CASE("if cuDNN cannot start, a warning says so, and our kernels convolve", "[.]") {
  std::vector<std::string> warnings;
  set_warning_handler([&](const std::string& message) { warnings.push_back(message); });
  const Convolution convolution{kConvolutions[0], "test"};
  check(factors_of(convolution, DType::Float32), [&](const Arrays& a) {
    convolution.compute(Convolution::Positions, {a[0], a[1], a[2]}, true);
  });
  set_warning_handler({});
  REQUIRE(warnings.size() == 1);
  CHECK(warnings[0].find("SUBLIBRARY_LOADING_FAILED") != std::string::npos);
}

}  // namespace
