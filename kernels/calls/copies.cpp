#include "shardgrad/kernels/calls/copies.h"

#include <algorithm>
#include <deque>

#include "shardgrad/kernels/calls/elementwise.h"
#include "shardgrad/kernels/interface/backend.h"
#include "shardgrad/runtime/memory/offloaded.h"
#include "shardgrad/runtime/memory/pins.h"
#include "shardgrad/runtime/ranks/progress.h"

namespace shardgrad::detail {
namespace {

void copy_alone(const char* op, const Copy& copy, double factor) {
  const Input from = copy.from.defined() ? Input(copy.from) : Input(Scalar(0));
  if (copy.adds) return map<functors::AddScaled>(op, copy.to, {copy.to, from, Scalar(factor)});
  factor != 1 ? map<functors::Mul>(op, copy.to, {from, Scalar(factor)}) : assign(copy.to, from);
}

bool share_a_launch(std::span<const Copy> copies) {
  const auto in_file = [](const Copy& copy) {
    return on_disk(copy.to) != nullptr || on_disk(copy.from) != nullptr;
  };
  return !copies.empty() && traits(copies.front().to.device()).batches &&
         is_floating(copies.front().to.dtype()) &&
         std::none_of(copies.begin(), copies.end(), in_file);
}

void copy_together(const char* op, std::span<const Copy> copies, double factor, Stream stream) {
  std::deque<Pins> held;
  std::vector<CopyPart> parts;
  for (const Copy& copy : copies) {
    const Pins& pins = held.emplace_back(op, std::array{writing(copy.to), reading(copy.from)});
    if (copy.to.size() > 0) parts.push_back({copy.to.size(), pins[0], pins[1], copy.adds});
  }
  const Computing computing("kernel", op);
  backend(stream.device).copy(stream, copies.front().to.dtype(), factor, parts);
}

}  // namespace

void copy_all(const char* op, std::span<const Copy> copies, double factor) {
  if (share_a_launch(copies)) {
    return copy_together(op, copies, factor, {copies.front().to.device()});
  }
  for (const Copy& copy : copies) copy_alone(op, copy, factor);
}

std::unique_ptr<Transfer> start_copies(const char* op, std::span<const Copy> copies,
                                       double factor) {
  if (!share_a_launch(copies)) {
    copy_all(op, copies, factor);
    return nullptr;
  }
  const Device device = copies.front().to.device();
  return driver(device).run_beside(
      device, [&](Stream stream) { copy_together(op, copies, factor, stream); });
}

}  // namespace shardgrad::detail
