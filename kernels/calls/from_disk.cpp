#include "shardgrad/kernels/calls/from_disk.h"

#include <algorithm>
#include <array>
#include <vector>

#include "shardgrad/kernels/interface/backend.h"
#include "shardgrad/kernels/portable/functors.h"
#include "shardgrad/runtime/memory/offloaded.h"
#include "shardgrad/runtime/memory/pins.h"

namespace shardgrad::detail {
namespace {

/// Copies between two dense arrays of one type, of which one is in a file.
void copy_bytes(const Array& to, const Array& from) {
  if (to.device() == Device::cpu()) {
    return on_disk(from) != nullptr ? download(Pins("read", {writing(to)})[0], from)
                                    : upload(to, Pins("write", {reading(from)})[0]);
  }
  constexpr std::int64_t kAtOnce = std::int64_t{1} << 20;
  std::vector<std::byte> passing(std::min(to.size(), kAtOnce) * element_size(to.dtype()));
  for (std::int64_t first = 0; first < to.size(); first += kAtOnce) {
    const std::int64_t size = std::min(kAtOnce, to.size() - first);
    download(passing.data(), from.sliced(0, first, size));
    upload(to.sliced(0, first, size), passing.data());
  }
}

bool only_copies(int functor, const Array& out, std::span<const Input> inputs) {
  const Array* from = inputs.front().array;
  return functor == functors::All::index_of<functors::Copy>() && from != nullptr &&
         from->shape == out.shape && from->dtype() == out.dtype() && from->dense() && out.dense() &&
         (on_disk(out) == nullptr || on_disk(*from) == nullptr);
}

}  // namespace

void map_from_disk(const char* op, int functor, DType compute, const Array& out,
                   std::span<const Input> inputs) {
  static_assert(1 + MapCall::kMostInputs <= OnDisk::kScratchArrays);
  if (only_copies(functor, out, inputs)) return copy_bytes(out, *inputs.front().array);

  OnDisk* host = on_disk(out);
  for (const Input& input : inputs) {
    if (host == nullptr && input.array != nullptr) host = on_disk(*input.array);
  }
  const std::int64_t most = host->scratch_length();
  for (std::int64_t first = 0; first < out.size(); first += most) {
    const std::int64_t size = std::min(most, out.size() - first);
    const auto in_scratch = [&](std::size_t index, const Array& part) {
      return on_disk(part) != nullptr ? host->scratch(index, part.dtype()).sliced(0, 0, size)
                                      : part;
    };
    std::array<Array, MapCall::kMostInputs> arrays;
    std::vector<Input> parts(inputs.begin(), inputs.end());
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      if (inputs[i].array == nullptr) continue;
      const Array part = inputs[i].array->expanded(out.shape).sliced(0, first, size);
      parts[i] = arrays[i] = in_scratch(i + 1, part);
      if (on_disk(part) != nullptr) copy_bytes(arrays[i], part);
    }
    const Array target = out.sliced(0, first, size);
    const Array result = in_scratch(0, target);
    map(op, functor, compute, result, parts);
    if (on_disk(target) != nullptr) copy_bytes(target, result);
  }
}

}  // namespace shardgrad::detail
