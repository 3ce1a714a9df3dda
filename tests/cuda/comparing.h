#pragma once

#include <cmath>
#include <functional>
#include <limits>

#include "shardgrad/kernels/calls/launch.h"
#include "shardgrad/kernels/calls/recipe.h"
#include "tests/cuda/gpu.h"

/// Runs a kernel on the CPU and on a GPU, and compares what they leave.
namespace testing::comparing {

using namespace shardgrad;
using namespace shardgrad::detail;
using Arrays = std::vector<Array>;
using Kind = Recipe::Kind;

inline constexpr double kInfinity = std::numeric_limits<double>::infinity();
inline constexpr double kNan = std::numeric_limits<double>::quiet_NaN();

inline Array drawn(Recipe recipe, const Dims& shape, DType dtype) {
  static std::uint64_t sequence = 0;
  recipe.key = {7, sequence++};
  Array array = Array::empty("test", shape, dtype, Device::cpu());
  generate(recipe, 0, array);
  return array;
}

inline Array integers(const Dims& shape, std::uint64_t below, DType dtype = DType::Int64) {
  return drawn({.kind = Kind::Integer, .span = below}, shape, dtype);
}

inline Array noise(const Dims& shape, DType dtype) {
  return is_floating(dtype) ? drawn({.kind = Kind::Normal, .b = 1}, shape, dtype)
                            : integers(shape, 100, dtype);
}

inline void set(const Array& array, std::int64_t first, std::int64_t length, double value) {
  assign(array.flat().sliced(0, first, length), Scalar(value));
}

/// The largest difference, as a share of the largest finite value expected.
inline double difference(const std::vector<double>& got, const std::vector<double>& expected) {
  double error = 0;
  double scale = 0;
  for (std::size_t i = 0; i < got.size(); ++i) {
    if (std::isfinite(expected[i])) scale = std::max(scale, std::abs(expected[i]));
    if (got[i] == expected[i] || (std::isnan(got[i]) && std::isnan(expected[i]))) continue;
    const double gap = std::abs(got[i] - expected[i]);
    error = std::isfinite(gap) ? std::max(error, gap) : kInfinity;
  }
  return error == 0 ? 0 : error / scale;
}

/// Runs `work` on copies of the arrays, once on the CPU and twice on the GPU. All the arrays must
/// end as they do on the CPU, up to rounding, and with the same bits in both runs.
inline void check(const Arrays& arrays, const std::function<void(const Arrays&)>& work) {
  const auto run = [&](Device device) {
    Arrays copies;
    for (const Array& array : arrays) copies.push_back(moved(array, device));
    work(copies);
    return copies;
  };
  const Arrays expected = run(Device::cpu());
  const Arrays first = run(last_gpu());
  const Arrays second = run(last_gpu());
  for (std::size_t i = 0; i < arrays.size(); ++i) {
    const DType dtype = arrays[i].dtype();
    const double tolerance = dtype == DType::Float64    ? 1e-12
                             : dtype == DType::Float32  ? 2e-5
                             : dtype == DType::BFloat16 ? 0x1p-6
                                                        : 0;
    INFO("array " << i << " of " << to_string(dtype) << arrays[i].shape);
    const std::vector<double> got = values_of(first[i]);
    CHECK(difference(got, values_of(expected[i])) <= tolerance);
    CHECK(difference(got, values_of(second[i])) == 0);
  }
}

inline auto floating() {
  return Catch::Generators::values({DType::BFloat16, DType::Float32, DType::Float64});
}
inline auto numeric() {
  return Catch::Generators::values({DType::Int64, DType::BFloat16, DType::Float32, DType::Float64});
}
inline auto widths() { return Catch::Generators::values<std::int64_t>({1, 33, 600, 9001}); }

}  // namespace testing::comparing
