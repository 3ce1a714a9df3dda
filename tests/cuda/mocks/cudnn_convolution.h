#pragma once

#include <cudnn.h>

#include <array>
#include <cstdint>
#include <vector>

namespace mocks {

/// A convolution of dense tensors with the channels first: the pixels, the filters and the result.
struct Convolution {
  using Numbers = std::vector<std::int64_t>;

  std::array<Numbers, 3> shapes;
  Numbers strides, paddings, dilations;
  cudnnDataType_t type = CUDNN_DATA_FLOAT;
  /// The tensor that becomes alpha × what the other two give + beta × itself.
  std::size_t wanted = 0;
  double alpha = 1, beta = 0;

  bool is_valid() const;
  std::int64_t bytes(std::size_t tensor) const;
  std::int64_t operations() const;
  /// By the definition, on device pointers. The operands keep so many bits of their mantissas.
  void compute(int device, const std::array<void*, 3>& data, int bits) const;
};

}  // namespace mocks
