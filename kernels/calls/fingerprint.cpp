#include "shardgrad/kernels/calls/fingerprint.h"

#include <algorithm>
#include <cstring>
#include <deque>
#include <map>

#include "shardgrad/kernels/calls/map.h"
#include "shardgrad/kernels/interface/backend.h"
#include "shardgrad/runtime/memory/pins.h"
#include "shardgrad/runtime/ranks/digest.h"
#include "shardgrad/runtime/ranks/progress.h"

namespace shardgrad::detail {
namespace {

constexpr const char* kOp = "fingerprint";

/// The order of the dimensions in which the array is dense, if there is one, and else their own.
Dims order_in_memory(const Array& array) {
  Dims own;
  for (std::size_t d = 0; d < array.rank(); ++d) own.push_back(static_cast<std::int64_t>(d));
  if (array.dense()) return own;
  std::vector<std::int64_t> sorted(own.begin(), own.end());
  std::sort(sorted.begin(), sorted.end(), [&](std::int64_t a, std::int64_t b) {
    return std::pair(array.strides[b], a) < std::pair(array.strides[a], b);
  });
  const Dims order = sorted;
  return array.permuted(order).dense() ? order : own;
}

/// Starts to hash arrays of one device, none of them empty, and to send the results to the host.
std::shared_ptr<Download> start_hashes(Device device, std::span<const Array> arrays) {
  const Array hashes = Array::empty(kOp, std::ssize(arrays), DType::Int64, device);
  const Pins results(kOp, {writing(hashes)});
  std::vector<HashPart> parts;
  std::deque<Array> dense;
  std::deque<Pins> held;
  for (std::size_t i = 0; i < arrays.size(); ++i) {
    const Pins& pins =
        held.emplace_back(kOp, std::array{reading(dense.emplace_back(densified(arrays[i])))});
    parts.push_back({static_cast<std::int64_t>(arrays[i].bytes()), pins[0],
                     results[0] + i * sizeof(std::uint64_t)});
    // Holding any other until the end would take memory.
    if (i + 1 < arrays.size() && arrays[i].dense() && arrays[i].storage->backing() == nullptr) {
      continue;
    }
    const Computing computing("kernel", kOp);
    backend(device).hash(results.stream(), std::exchange(parts, {}));
    held.clear();
    dense.clear();
  }
  return driver(device).start_download(results.stream(), results[0], hashes.bytes());
}

/// The devices that `device_of` gives for the items, each once.
template <class Items, class DeviceOf>
std::vector<Device> devices_of(const Items& items, DeviceOf device_of) {
  std::vector<Device> devices;
  for (const auto& item : items) {
    const Device device = device_of(item);
    if (std::find(devices.begin(), devices.end(), device) == devices.end()) {
      devices.push_back(device);
    }
  }
  return devices;
}

std::uint64_t arrived_value(const Fingerprint& fingerprint) {
  if (fingerprint.hashes) fingerprint.hashes->wait();
  return fingerprint.value();
}

}  // namespace

std::uint64_t Fingerprint::value() const {
  std::uint64_t hash = 0;
  if (hashes) std::memcpy(&hash, &hashes->bytes[place * sizeof hash], sizeof hash);
  return Digest().add(form).add(hash).value();
}

std::vector<Fingerprint> start_fingerprints(std::span<const Array> arrays) {
  std::vector<Fingerprint> results(arrays.size());
  for (const Device device : devices_of(arrays, std::mem_fn(&Array::device))) {
    std::vector<Array> distinct;
    std::map<std::tuple<const Storage*, std::int64_t, std::int64_t>, std::size_t> places;
    std::vector<Fingerprint*> waiting;
    for (std::size_t i = 0; i < arrays.size(); ++i) {
      if (arrays[i].device() != device) continue;
      const Array once = arrays[i].unexpanded();
      const Dims order = order_in_memory(once);
      const auto dtype = static_cast<std::uint64_t>(once.dtype());
      results[i] = {device, Digest().add(dtype).add(arrays[i].shape).add(order).value(), {}, 0};
      if (once.size() == 0) continue;
      const Array array = once.permuted(order);
      std::size_t& place = results[i].place = distinct.size();
      if (array.dense()) {
        place = places.try_emplace({array.storage.get(), array.offset, array.size()}, place)
                    .first->second;
      }
      if (place == distinct.size()) distinct.push_back(array);
      waiting.push_back(&results[i]);
    }
    if (distinct.empty()) continue;
    const std::shared_ptr<Download> hashes = start_hashes(device, distinct);
    for (Fingerprint* result : waiting) result->hashes = hashes;
  }
  return results;
}

std::vector<std::uint64_t> fingerprints(std::span<const Array> arrays) {
  const std::vector<Fingerprint> started = start_fingerprints(arrays);
  std::vector<std::uint64_t> values(started.size());
  std::transform(started.begin(), started.end(), values.begin(), arrived_value);
  return values;
}

void require_equal(std::vector<std::pair<Fingerprint, Fingerprint>> pairs,
                   std::function<void(std::size_t)> differ) {
  const auto unlike = [](const auto& pair) {
    return pair.first.form != pair.second.form || pair.first.device != pair.second.device;
  };
  // No kernel may get an operand of another shape, so this cannot be left for later.
  if (std::any_of(pairs.begin(), pairs.end(), unlike)) {
    for (std::size_t i = 0; i < pairs.size(); ++i) {
      if (unlike(pairs[i]) || arrived_value(pairs[i].first) != arrived_value(pairs[i].second)) {
        return differ(i);
      }
    }
  }
  const auto all = std::make_shared<std::pair<decltype(pairs), decltype(differ)>>(
      std::move(pairs), std::move(differ));
  for (const Device device : devices_of(all->first, [](auto& pair) { return pair.first.device; })) {
    driver(device).check_later({device}, [all, device] {
      for (std::size_t i = 0; i < all->first.size(); ++i) {
        const auto& [a, b] = all->first[i];
        if (a.device == device && a.value() != b.value()) return all->second(i);
      }
    });
  }
}

}  // namespace shardgrad::detail
