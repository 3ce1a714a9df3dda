#include "shardgrad/kernels/calls/fingerprint.h"

#include <unordered_map>

#include "shardgrad/kernels/calls/map.h"
#include "shardgrad/kernels/interface/backend.h"
#include "shardgrad/runtime/memory/pins.h"
#include "shardgrad/runtime/ranks/digest.h"
#include "shardgrad/runtime/ranks/progress.h"

namespace shardgrad::detail {
namespace {

constexpr const char* kOp = "fingerprint";

Array hash_of(const Array& dense) {
  if (dense.size() == 0) return filled({}, 0, DType::Int64, Device::cpu());
  Array hash = Array::empty(kOp, {}, DType::Int64, dense.device());
  const Pins pins(kOp, {reading(dense), writing(hash)});
  const Computing computing("kernel", kOp);
  backend(dense.device())
      .hash(pins.stream(), dense.size(), {pins[0], dense.dtype()}, {pins[1], DType::Int64});
  return hash;
}

}  // namespace

std::vector<std::uint64_t> fingerprints(std::span<const Array> arrays) {
  // Every kernel is enqueued before the first result is read, so a GPU runs dry only once.
  std::vector<Array> hashes;
  std::unordered_map<const Storage*, Array> of_whole;
  for (const Array& array : arrays) {
    Array own;
    Array& hash = array.whole() ? of_whole[array.storage.get()] : own;
    if (!hash.defined()) hash = hash_of(densified(array.unexpanded()));
    hashes.push_back(hash);
  }

  std::vector<std::uint64_t> results;
  for (const Array& array : arrays) {
    std::uint64_t hash = 0;
    download(&hash, hashes[results.size()]);
    const auto dtype = static_cast<std::uint64_t>(array.dtype());
    results.push_back(Digest().add(hash).add(dtype).add(array.shape).value());
  }
  return results;
}

}  // namespace shardgrad::detail
