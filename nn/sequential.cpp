#include "shardgrad/nn/sequential.h"

#include "shardgrad/runtime/reporting/fail.h"

namespace shardgrad::nn {

void Sequential::visit(Visitor& visitor) {
  for (std::size_t i = 0; i < size(); ++i) {
    Layer& layer = layers_[i];
    if (layer.module != nullptr) visitor(std::to_string(i), *layer.module(layer.call));
  }
}

Tensor Sequential::operator()(const Tensor& x) const {
  Tensor y = x;
  for (const Layer& layer : layers_) y = layer.call(y);
  return y;
}

void Sequential::fail_absent(std::size_t i) const {
  if (i >= size()) detail::fail("Sequential: there is no layer {} among {}", i, size());
  detail::fail("Sequential: layer {} is not of the type that was asked for", i);
}

}  // namespace shardgrad::nn
