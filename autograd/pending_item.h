#pragma once

#include <memory>

#include "shardgrad/autograd/tensor.h"

namespace shardgrad {

namespace detail {
class Download;
}

/// The one element of a tensor, on its way to the host.
///
/// `item` waits until a GPU has nothing left to do. This waits only for the ops that came before
/// it was made. So a loop that reads each loss a step late keeps its GPU busy:
///
///     if (previous) std::cout << previous->get() << '\n';
///     previous = sg::PendingItem(loss);
class PendingItem {
 public:
  /// Starts to copy the element, and does not wait. Later writes to the tensor do not change it.
  explicit PendingItem(const Tensor& tensor);

  /// Waits for the element. Like `item`, it throws an error that a GPU has found meanwhile.
  double get() const;

 private:
  std::shared_ptr<detail::Download> download_;
};

}  // namespace shardgrad
