#include "shardgrad/autograd/pending_item.h"

#include <cstring>

#include "shardgrad/autograd/engine/tensor_impl.h"
#include "shardgrad/kernels/calls/map.h"
#include "shardgrad/runtime/memory/pins.h"
#include "shardgrad/runtime/reporting/fail.h"

namespace shardgrad {

using namespace detail;

PendingItem::PendingItem(const Tensor& tensor) {
  const Array& array = array_of("PendingItem", tensor);
  if (array.size() != 1) {
    fail("PendingItem: the tensor has shape {}, not one element", array.shape);
  }
  const Array value = densified(array, DType::Float64);
  const Pins pins("download", {reading(value)}, Work::Download);
  download_ = driver(value.device()).start_download(pins.stream(), pins[0], value.bytes());
}

double PendingItem::get() const {
  if (!download_) fail("PendingItem: it has been moved from");
  download_->wait();
  double value = 0;
  std::memcpy(&value, download_->bytes.data(), sizeof value);
  return value;
}

}  // namespace shardgrad
