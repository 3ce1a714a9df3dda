#pragma once

#include <shardgrad/shardgrad.h>

#include <functional>
#include <optional>
#include <utility>

namespace samples {

/// Reads a number of each step, such as its loss. On a GPU it does so a step late, when the GPU has
/// the next step to go on with.
class LateReader {
 public:
  using Take = std::function<void(double)>;

  /// Has `take` called with the one element of `number`: at once on the CPU, and on a GPU in the
  /// next `read` or `catch_up`.
  void read(const shardgrad::Tensor& number, Take take) {
    Reading next{shardgrad::PendingItem(number), std::move(take)};
    catch_up();
    last_ = std::move(next);
    if (number.device() == shardgrad::Device::cpu()) catch_up();
  }

  /// Waits for the number that is still to come, if there is one.
  void catch_up() {
    if (const std::optional<Reading> due = std::exchange(last_, {})) due->take(due->number.get());
  }

 private:
  struct Reading {
    shardgrad::PendingItem number;
    Take take;
  };

  std::optional<Reading> last_;
};

}  // namespace samples
