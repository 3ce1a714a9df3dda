#include "shardgrad/autograd/ops/parts/stacks.h"

#include <algorithm>

#include "shardgrad/autograd/engine/record.h"
#include "shardgrad/autograd/ops/arithmetic.h"
#include "shardgrad/autograd/ops/reduce.h"
#include "shardgrad/autograd/ops/view.h"
#include "shardgrad/autograd/recompute/transient.h"
#include "shardgrad/kernels/calls/elementwise.h"
#include "shardgrad/kernels/interface/backend.h"

namespace shardgrad::detail {
namespace {

constexpr const char* kStacks = "laplacian";
constexpr const char* kScaledStack = "the slopes of laplacian";

/// Shows so many slabs at a time as stay in the cache, or fill a GPU.
class Slabs {
 public:
  Slabs(const Dims& shape, Device device) : shape_(shape), count_(shape[0]), device_(device) {
    const std::int64_t room = traits(device).tile_elements / 4;
    shape_[0] = std::clamp<std::int64_t>(room * count_ / std::max<std::int64_t>(count(shape), 1), 1,
                                         count_);
  }

  /// `part` cuts those slabs from a stack.
  void each(FunctionRef<void(FunctionRef<Array(const Array&)> part)> visit) const {
    for (std::int64_t first = 0; first < count_; first += shape_[0]) {
      const std::int64_t some = std::min(shape_[0], count_ - first);
      visit([&](const Array& stack) {
        return stack.sliced(0, stack.shape[0] == count_ ? first : 0, some);
      });
    }
  }
  /// A sum for each slab of a part, which `total` adds up.
  Array sums(DType dtype) const { return filled(shape_, 0, widened(dtype), device_); }
  static Array total(const Array& sums, DType dtype) {
    return array_of(kStacks, to(sum(wrap(sums), 0), dtype));
  }

 private:
  Dims shape_;
  std::int64_t count_;
  Device device_;
};

void add_products(const Array& sums, const Array& a, const Array& b) {
  map<functors::AddScaled>(kStacks, sums, {sums, a, b});
}

/// It reads each stack once, where it can.
void differentiate_scaling(NodeContext& c) {
  const Tensor stack = c.saved(0);
  const Tensor factor = c.saved(1);
  const Tensor& g = c.cotangent(0);
  const Tensor twice = c.cotangent(1).defined() ? 2 * c.cotangent(1) : Tensor();
  if (NodeContext::recording() || !g.defined() || !c.needs(0)) {
    if (g.defined()) {
      c.give(0, [&] { return g * factor; });
      c.give(1, [&] { return stack_product(g, stack); });
    }
    if (twice.defined()) c.give(0, [&] { return stack * twice; });
    return;
  }
  const Slabs slabs(g.shape(), g.device());
  const Array& from = array_of(kStacks, g);
  const bool repeats = g.shape() != stack.shape();  // as the first layer's stack does for all rows
  const Array to = unshared(g) && !repeats
                       ? from
                       : Array::empty(kStacks, stack.shape(), from.dtype(), from.device());
  const Array sums = slabs.sums(g.dtype());
  slabs.each([&](FunctionRef<Array(const Array&)> part) {
    const Array slab = part(array_of(kStacks, stack));
    if (c.needs(1)) add_products(part(sums), part(from), slab);
    if (repeats) {
      assign(part(to), array_of(kStacks, sum_to(wrap(part(from)) * factor, slab.shape)));
    } else {
      map<functors::Mul>(kStacks, part(to), {part(from), array_of(kStacks, factor)});
    }
    if (twice.defined()) add_products(part(to), slab, array_of(kStacks, twice));
  });
  c.give(0, wrap(to));
  c.give(1, [&] { return wrap(Slabs::total(sums, g.dtype())); });
}

}  // namespace

std::array<Tensor, 2> scaled_and_squared(const Tensor& stack, const Tensor& factor) {
  const Array& from = array_of(kStacks, stack);
  const Array& scale = array_of(kStacks, factor);
  const Array scaled = Array::empty(kStacks, broadcast_shapes(kStacks, from.shape, scale.shape),
                                    from.dtype(), from.device());
  Array squares;
  if (scaled.shape == from.shape) {
    const Slabs slabs(from.shape, from.device());
    const Array sums = slabs.sums(from.dtype());
    slabs.each([&](FunctionRef<Array(const Array&)> part) {
      map<functors::Mul>(kStacks, part(scaled), {part(from), scale});
      add_products(part(sums), part(from), part(from));
    });
    squares = Slabs::total(sums, from.dtype());
  } else {
    map<functors::Mul>(kStacks, scaled, {from, scale});
    squares = array_of(kStacks, stack_product(wrap(from), wrap(from)));
  }
  std::array results{wrap(scaled), wrap(squares)};
  record_many(kScaledStack, std::array{stack, factor}, results, {stack, factor},
              differentiate_scaling);
  return results;
}

void shed_stack(const Tensor& stack) {
  const TensorImpl& impl = impl_of(kStacks, stack);
  if (!impl.node || impl.node->name != kScaledStack || impl.output != 0 ||
      impl.array.storage->backing() != nullptr) {
    return;
  }
  std::vector<Tensor> operands;
  for (const Saved& slot : impl.node->saved) operands.push_back(wrap(slot.array));
  if (!operands[0].defined() || !operands[1].defined()) return;  // a checkpoint has dropped them
  make_transient(
      stack, [](std::span<const Tensor> x) { return x[0] * x[1]; }, operands);
}

Tensor stack_product(const Tensor& a, const Tensor& b) {
  const Array& left = array_of(kStacks, a);
  const Array& right = array_of(kStacks, b);
  const Slabs slabs(broadcast_shapes(kStacks, left.shape, right.shape), left.device());
  const Array sums = slabs.sums(left.dtype());
  slabs.each([&](FunctionRef<Array(const Array&)> part) {
    add_products(part(sums), part(left), part(right));
  });
  return record(kStacks, Slabs::total(sums, left.dtype()), {a, b},
                {{a, for_input(1)}, {b, for_input(0)}}, [](NodeContext& c) {
                  c.give(0, [&] { return c.saved(1) * c.cotangent(); });
                  c.give(1, [&] { return c.saved(0) * c.cotangent(); });
                });
}

}  // namespace shardgrad::detail
