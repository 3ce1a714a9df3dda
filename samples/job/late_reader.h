#pragma once

#include <shardgrad/shardgrad.h>

#include <functional>
#include <optional>
#include <utility>
#include <vector>

namespace samples {

/// Reads some numbers of each step, such as its loss. On a GPU it does so a step late, when the GPU
/// has the next step to go on with.
class LateReader {
 public:
  using Take = std::function<void(const std::vector<double>&)>;

  /// Has `take` called with the one element of each tensor: at once on the CPU, and on a GPU in the
  /// next `read` or `catch_up`.
  void read(const std::vector<shardgrad::Tensor>& numbers, Take take) {
    Reading next{{}, std::move(take)};
    for (const shardgrad::Tensor& number : numbers) next.numbers.emplace_back(number);
    catch_up();
    last_ = std::move(next);
    if (numbers[0].device() == shardgrad::Device::cpu()) catch_up();
  }

  /// Waits for the numbers that are still to come, if there are any.
  void catch_up() {
    const std::optional<Reading> due = std::exchange(last_, {});
    if (!due) return;
    std::vector<double> values;
    values.reserve(due->numbers.size());
    for (const shardgrad::PendingItem& number : due->numbers) values.push_back(number.get());
    due->take(values);
  }

 private:
  struct Reading {
    std::vector<shardgrad::PendingItem> numbers;
    Take take;
  };

  std::optional<Reading> last_;
};

}  // namespace samples
