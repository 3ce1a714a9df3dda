#include "tests/support/testing.h"

#include <algorithm>
#include <cmath>

namespace testing {

double distance(const sg::Tensor& a, const sg::Tensor& b) {
  if (!a.defined() || !b.defined()) return a.defined() == b.defined() ? 0 : INFINITY;
  if (a.shape() != b.shape()) return INFINITY;
  const std::vector<double> left = a.to_vector<double>();
  const std::vector<double> right = b.to_vector<double>();
  double worst = 0;
  for (std::size_t i = 0; i < left.size(); ++i) {
    if (left[i] == right[i] || (std::isnan(left[i]) && std::isnan(right[i]))) continue;
    if (!std::isfinite(left[i]) || !std::isfinite(right[i])) return INFINITY;
    worst = std::max(worst, std::abs(left[i] - right[i]) / std::max(1.0, std::abs(right[i])));
  }
  return worst;
}

double distance(const sg::Parameters& a, const sg::Parameters& b) {
  if (a.size() != b.size()) return INFINITY;
  double worst = 0;
  for (const auto& [name, tensor] : a) {
    if (!b.contains(name)) return INFINITY;
    worst = std::max(worst, distance(tensor, b[name]));
  }
  return worst;
}

std::string error_of(const std::function<void()>& work) {
  try {
    work();
  } catch (const sg::Error& error) {
    return error.what();
  }
  return "(nothing was thrown)";
}

std::size_t rise_of(const std::function<void()>& work) {
  const std::size_t before = sg::memory_stats().allocated_bytes;
  sg::reset_peak_memory();
  work();
  return sg::memory_stats().peak_allocated_bytes - before;
}

sg::Tensor seeded(const sg::Dims& shape, std::uint64_t seed) {
  sg::Generator generator{seed};
  return sg::randn(shape, {.generator = &generator});
}

}  // namespace testing
