#pragma once

#include <shardgrad/shardgrad.h>

#include <cstdint>
#include <vector>

namespace samples {

/// The numbers below `size` in an endless order, shuffled anew for each epoch.
class Shuffled {
 public:
  Shuffled(std::int64_t size, std::uint64_t seed) : size_(size), seed_(seed) {}

  /// It uses the even draws of the seed, and leaves the odd ones to the caller.
  std::int64_t at(std::int64_t position) {
    if (epoch_ != position / size_) {
      epoch_ = position / size_;
      shardgrad::Generator generator{seed_, static_cast<std::uint64_t>(2 * epoch_)};
      order_ =
          shardgrad::randperm(size_, {.device = shardgrad::Device::cpu(), .generator = &generator})
              .to_vector<std::int64_t>();
    }
    return order_[position % size_];
  }

 private:
  std::int64_t size_;
  std::uint64_t seed_;
  std::int64_t epoch_ = -1;
  std::vector<std::int64_t> order_;
};

}  // namespace samples
