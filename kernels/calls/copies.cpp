#include "shardgrad/kernels/calls/copies.h"

#include <deque>

#include "shardgrad/kernels/calls/elementwise.h"
#include "shardgrad/kernels/interface/backend.h"
#include "shardgrad/runtime/memory/pins.h"
#include "shardgrad/runtime/ranks/progress.h"

namespace shardgrad::detail {
namespace {

void copy_alone(const char* op, const Copy& copy, double factor) {
  const Input from = copy.from.defined() ? Input(copy.from) : Input(Scalar(0));
  if (copy.adds) return map<functors::AddScaled>(op, copy.to, {copy.to, from, Scalar(factor)});
  factor != 1 ? map<functors::Mul>(op, copy.to, {from, Scalar(factor)}) : assign(copy.to, from);
}

}  // namespace

void copy_all(const char* op, std::span<const Copy> copies, double factor) {
  if (copies.empty()) return;
  const Array& first = copies.front().to;
  if (!traits(first.device()).batches || !is_floating(first.dtype())) {
    for (const Copy& copy : copies) copy_alone(op, copy, factor);
    return;
  }
  std::deque<Pins> held;
  std::vector<CopyPart> parts;
  for (const Copy& copy : copies) {
    const Pins& pins = held.emplace_back(op, std::array{writing(copy.to), reading(copy.from)});
    if (copy.to.size() > 0) parts.push_back({copy.to.size(), pins[0], pins[1], copy.adds});
  }
  const Computing computing("kernel", op);
  backend(first.device()).copy({first.device()}, first.dtype(), factor, parts);
}

}  // namespace shardgrad::detail
