// The inner product and the norm of Parameters.

#include <cmath>

#include "shardgrad/autograd/ops/arithmetic.h"
#include "shardgrad/autograd/ops/compare.h"
#include "shardgrad/autograd/ops/parts/pointwise.h"
#include "shardgrad/autograd/parameters.h"
#include "shardgrad/autograd/parameters/names.h"
#include "shardgrad/autograd/writes/update.h"
#include "shardgrad/kernels/calls/launch.h"

namespace shardgrad {

using namespace detail;

namespace {

void add_dot(const Array& a, const Array& b, double scale, const Array& total) {
  if (a.size() == 0) return;
  const DType dtype = scale != 1 ? DType::Float64 : widened(promote(a.dtype(), b.dtype()));
  const auto scaled = [&](const Array& factor) {
    if (scale == 1) return densified(factor, dtype);
    Array copy = copied(factor, dtype);
    map<functors::Mul>("dot", copy, {copy, Scalar(scale)});
    return copy;
  };
  const Array left = scaled(a);
  const Array right =
      a.storage == b.storage && a.offset == b.offset && a.has_strides(b.strides) ? left : scaled(b);
  launch("dot", {reading(left), reading(right), writing(total)}, [&](const Launch& call) {
    call.backend.add_dot(call.stream, a.size(), call[0], call[1], call[2]);
  });
}

std::vector<Tensor> interleaved(const char* op, const Parameters& a, const Parameters& b) {
  checked_by_all(op, a.tensors(), [&] { check_alike(op, a, b); });
  std::vector<Tensor> pairs;
  for (std::size_t i = 0; i < a.size(); ++i) pairs.insert(pairs.end(), {a[i], b[i]});
  return pairs;
}

/// An inner product, as pairs of factors.
class Products {
 public:
  /// From the factors of each pair in turn. One that is undefined counts as zeros.
  Products(const char* op, const std::vector<Tensor>& pairs) : op_(op) {
    for (auto pair = pairs.begin(); pair != pairs.end(); pair += 2) {
      if (!pair[0].defined() || !pair[1].defined()) continue;
      const Array& x = floating_array_of(op, pair[0]);
      const Array& y = floating_array_of(op, pair[1]);
      for (std::vector<Tensor>* list : {&factors_, sharded_alike(x, y) ? &in_shards_ : &whole_}) {
        list->insert(list->end(), pair, pair + 2);
      }
      dtype_ = promote(dtype_, promote(x.dtype(), y.dtype()));
    }
  }

  /// Those who must meet for it. It belongs inside their `all_or_none`.
  Owners& owners() const { return common_owners(op_, in_shards_); }
  /// The type that suits the factors.
  DType dtype() const { return dtype_; }

  /// Their sum, in float64.
  Tensor sum() const {
    Tensor product = wrap(total(1));
    std::vector<Keep> keep;
    keep.reserve(factors_.size());
    for (std::uint32_t i = 0; i < factors_.size(); ++i) {
      keep.emplace_back(factors_[i ^ 1], for_input(i));
    }
    const auto derivative = [](NodeContext& c) {
      for (std::size_t i = 0; i < c.node().inputs.size(); ++i) {
        c.give(i, [&] { return c.saved(i) * c.cotangent(); });
      }
    };
    const auto tangents = [&](std::span<const Tensor> t) {
      std::vector<Tensor> pairs;
      for (std::size_t i = 0; i < t.size(); ++i) pairs.insert(pairs.end(), {t[i], factors_[i ^ 1]});
      return std::vector{Products(op_, pairs).sum()};
    };
    record_many(op_, factors_, {&product, 1}, keep, derivative, {.tangents = tangents});
    return product;
  }

  /// The square root of a sum of squares. Only those of float64 can leave its range.
  Tensor root() const {
    if (dtype_ != DType::Float64) return power_or_zero(sum(), 0.5).to(dtype_);
    // These powers of two bring them back. The device chooses, so that the host need not wait.
    const auto root_at = [this](double scale) { return sqrt(wrap(total(scale))) / scale; };
    const Tensor plain = root_at(1);
    const Tensor large = root_at(0x1p-600);
    const Tensor small = root_at(0x1p600);
    const Tensor norm = where(plain > 0x1p500, large, where(plain < 0x1p-450, small, plain));
    std::vector<Tensor> vectors;
    for (std::size_t i = 0; i < factors_.size(); i += 2) vectors.push_back(factors_[i]);
    Tensor result = wrap(array_of(op_, norm));
    std::vector<Keep> keep;
    keep.reserve(vectors.size() + 1);
    for (std::uint32_t i = 0; i < vectors.size(); ++i) keep.emplace_back(vectors[i], for_input(i));
    keep.emplace_back(kResult);
    record_many(op_, vectors, {&result, 1}, keep, [](NodeContext& c) {
      const Tensor length = c.saved(c.node().inputs.size());
      const Tensor divisor = where(length == 0, INFINITY, length);  // every derivative is 0 there
      for (std::size_t i = 0; i < c.node().inputs.size(); ++i) {
        c.give(i, [&] { return c.saved(i).to(DType::Float64) / divisor * c.cotangent(); });
      }
    });
    return result;
  }

 private:
  /// With every factor scaled first.
  Array total(double scale) const {
    Owners& all = meet_on(Meeting(op_), in_shards_);
    Array sum = filled({}, 0, DType::Float64,
                       factors_.empty() ? default_device() : factors_.front().device());
    for (std::size_t i = 0; i < in_shards_.size(); i += 2) {
      const Array& left = array_of(op_, in_shards_[i]);
      if (!all.replica(left).first()) continue;
      add_dot(all.local(left), all.local(array_of(op_, in_shards_[i + 1])), scale, sum);
    }
    sum = all.sum(sum);
    for (std::size_t i = 0; i < whole_.size(); i += 2) {
      add_dot(array_of(op_, whole_[i]), array_of(op_, whole_[i + 1]), scale, sum);
    }
    return sum;
  }

  const char* op_;
  DType dtype_ = DType::Float32;
  std::vector<Tensor> factors_, in_shards_, whole_;
};

}  // namespace

Tensor Parameters::dot(const Parameters& other) const {
  const Products products("dot", interleaved("dot", *this, other));
  Tensor result;
  products.owners().all_or_none("the end of dot",
                                [&] { result = products.sum().to(products.dtype()); });
  return result;
}

Tensor Parameters::norm() const {
  const Products squares("norm", interleaved("norm", *this, *this));
  Tensor result;
  squares.owners().all_or_none("the end of norm", [&] { result = squares.root(); });
  return result;
}

}  // namespace shardgrad
