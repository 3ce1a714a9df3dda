#pragma once

// All that the parts of this program share. It rests on the public headers alone, and not on the
// other tests' support, which is free to change.

#include <shardgrad/shardgrad.h>

#include <cmath>
#include <functional>
#include <vector>

namespace sg = shardgrad;

using sg::DType;
using sg::Tensor;
using Tensors = std::vector<Tensor>;
using Values = std::vector<double>;

/// Reports a failure and goes on, so that every rank still makes the same meetings.
void expect(bool holds, const char* what, const char* file, int line);

#define EXPECT(...) expect((__VA_ARGS__), #__VA_ARGS__, __FILE__, __LINE__)

/// Whether the tensor has these elements, in row-major order.
inline bool is(const Tensor& tensor, const Values& expected, double tolerance = 1e-6) {
  const Values got = tensor.to_vector<double>();
  bool close = got.size() == expected.size();
  for (std::size_t i = 0; close && i < got.size(); ++i) {
    close = std::abs(got[i] - expected[i]) <= tolerance;
  }
  return close;
}

inline bool same(const Tensor& a, const Tensor& b) {
  return a.shape() == b.shape() && is(a, b.to_vector<double>());
}

template <class E = sg::Error>
bool throws(const std::function<void()>& work) {
  try {
    work();
  } catch (const E&) {
    return true;
  }
  return false;
}

inline Tensor reals(const Values& values) { return sg::from_vector(values); }
inline Tensor ints(const std::vector<std::int64_t>& values) { return sg::from_vector(values); }

/// 1, 2, 3 and so on, in the given shape.
inline Tensor counting(const sg::Dims& shape) {
  return (sg::arange(sg::zeros(shape).numel()) + 1.0).reshape(shape);
}

// Each runs with float64 as the default type.
void use_tensors();
void use_ops();
void use_gradients();
void use_modules();
void use_optimizers();
void use_long_sequences();
void use_simulation();
void use_jobs();
void use_models();
