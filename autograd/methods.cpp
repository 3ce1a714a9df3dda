// The methods of Tensor that are only another spelling of a free function.

#include "shardgrad/autograd/engine/tensor_impl.h"
#include "shardgrad/autograd/ops/activation.h"
#include "shardgrad/autograd/ops/arithmetic.h"
#include "shardgrad/autograd/ops/compare.h"
#include "shardgrad/autograd/ops/index.h"
#include "shardgrad/autograd/ops/join.h"
#include "shardgrad/autograd/ops/matmul.h"
#include "shardgrad/autograd/ops/rearrange.h"
#include "shardgrad/autograd/ops/reduce.h"
#include "shardgrad/autograd/ops/softmax.h"
#include "shardgrad/autograd/ops/view.h"
#include "shardgrad/runtime/reporting/fail.h"

namespace shardgrad {

namespace sg = shardgrad;
using std::int64_t;

Tensor Tensor::to(DType dtype) const { return sg::to(*this, dtype); }
Tensor Tensor::to(Device device) const { return sg::to(*this, device); }
Tensor Tensor::clone() const { return sg::clone(*this); }
Tensor Tensor::contiguous() const { return sg::contiguous(*this); }
Tensor Tensor::reshape(const Dims& shape) const { return sg::reshape(*this, shape); }
Tensor Tensor::flatten(int64_t first, int64_t last) const {
  return sg::flatten(*this, first, last);
}
Tensor Tensor::permute(const Dims& order) const { return sg::permute(*this, order); }
Tensor Tensor::transpose(int64_t a, int64_t b) const { return sg::transpose(*this, a, b); }
Tensor Tensor::expand(const Dims& shape) const { return sg::expand(*this, shape); }
Tensor Tensor::squeeze(const Dims& dims) const { return sg::squeeze(*this, dims); }
Tensor Tensor::unsqueeze(int64_t dim) const { return sg::unsqueeze(*this, dim); }
Tensor Tensor::slice(int64_t dim, int64_t start, int64_t end, int64_t step) const {
  return sg::slice(*this, dim, start, end, step);
}
Tensor Tensor::select(int64_t dim, int64_t index) const { return sg::select(*this, dim, index); }
std::vector<Tensor> Tensor::split(int64_t size, int64_t dim) const {
  return sg::split(*this, size, dim);
}
std::vector<Tensor> Tensor::chunk(int64_t chunks, int64_t dim) const {
  return sg::chunk(*this, chunks, dim);
}
Tensor Tensor::index_select(int64_t dim, const Tensor& index) const {
  return sg::index_select(*this, dim, index);
}
Tensor Tensor::gather(int64_t dim, const Tensor& index) const {
  return sg::gather(*this, dim, index);
}
Tensor Tensor::masked_fill(const Tensor& mask, Scalar value) const {
  return sg::masked_fill(*this, mask, value);
}
Tensor Tensor::masked_fill(const Tensor& mask, const Tensor& value) const {
  return sg::masked_fill(*this, mask, value);
}
Tensor Tensor::clamp(const Tensor& min, const Tensor& max) const {
  return sg::clamp(*this, min, max);
}
Tensor Tensor::clamp(std::optional<Scalar> min, std::optional<Scalar> max) const {
  return sg::clamp(*this, min, max);
}
Tensor Tensor::any(const Dims& dims, bool keepdim) const { return sg::any(*this, dims, keepdim); }
Tensor Tensor::all(const Dims& dims, bool keepdim) const { return sg::all(*this, dims, keepdim); }
Tensor Tensor::sum(const Dims& dims, bool keepdim) const { return sg::sum(*this, dims, keepdim); }
Tensor Tensor::mean(const Dims& dims, bool keepdim) const { return sg::mean(*this, dims, keepdim); }
Tensor Tensor::amax(const Dims& dims, bool keepdim) const { return sg::amax(*this, dims, keepdim); }
Tensor Tensor::amin(const Dims& dims, bool keepdim) const { return sg::amin(*this, dims, keepdim); }
Tensor Tensor::argmax(std::optional<int64_t> dim, bool keepdim) const {
  return sg::argmax(*this, dim, keepdim);
}
Tensor Tensor::norm(double p, const Dims& dims, bool keepdim) const {
  return sg::norm(*this, p, dims, keepdim);
}
Tensor Tensor::matmul(const Tensor& other) const { return sg::matmul(*this, other); }
Tensor Tensor::pow(const Operand& exponent) const { return sg::pow(*this, exponent); }
Tensor Tensor::square() const { return sg::square(*this); }
Tensor Tensor::sqrt() const { return sg::sqrt(*this); }
Tensor Tensor::exp() const { return sg::exp(*this); }
Tensor Tensor::log() const { return sg::log(*this); }
Tensor Tensor::sin() const { return sg::sin(*this); }
Tensor Tensor::cos() const { return sg::cos(*this); }
Tensor Tensor::abs() const { return sg::abs(*this); }
Tensor Tensor::tanh() const { return sg::tanh(*this); }
Tensor Tensor::sigmoid() const { return sg::sigmoid(*this); }
Tensor Tensor::relu() const { return sg::relu(*this); }
Tensor Tensor::softmax(int64_t dim) const { return sg::softmax(*this, dim); }
Tensor Tensor::log_softmax(int64_t dim) const { return sg::log_softmax(*this, dim); }
Tensor Tensor::flip(const Dims& dims) const { return sg::flip(*this, dims); }
Tensor Tensor::roll(const Dims& shifts, const Dims& dims) const {
  return sg::roll(*this, shifts, dims);
}
Tensor Tensor::repeat(const Dims& repeats) const { return sg::repeat(*this, repeats); }
std::vector<Tensor> Tensor::unbind(int64_t dim) const { return sg::unbind(*this, dim); }
Tensor Tensor::argmin(std::optional<int64_t> dim, bool keepdim) const {
  return sg::argmin(*this, dim, keepdim);
}
Tensor Tensor::prod(const Dims& dims, bool keepdim) const { return sg::prod(*this, dims, keepdim); }

Tensor Tensor::view(const Dims& shape) const {
  const detail::Array& array = detail::array_of("view", *this);
  Tensor result = reshape(shape);
  if (detail::array_of("view", result).storage != array.storage) {
    detail::fail("view: {} with strides {} cannot be seen as {} without a copy; use reshape",
                 array.shape, array.strides, shape);
  }
  return result;
}

Tensor Tensor::t() const {
  if (dim() > 2) detail::fail("t: {} is not a matrix; use transpose(a, b)", shape());
  return transpose(0, -1);
}

}  // namespace shardgrad
