#include "shardgrad/runtime/memory/external.h"

#include "shardgrad/runtime/memory/pins.h"
#include "shardgrad/runtime/reporting/fail.h"

namespace shardgrad::detail {

ExternalBytes ExternalBacking::share(const StoragePtr& storage) {
  std::byte* data =
      Pins("to_dlpack", {reading(Array::over(storage, storage->size()))}, Work::Download)[0];
  if (const auto* external = dynamic_cast<const ExternalBacking*>(storage->backing())) {
    return external->bytes_;
  }
  using Contents = std::pair<Buffer, std::unique_ptr<Backing>>;
  ExternalBytes bytes{
      data, true,
      std::make_shared<Contents>(std::move(storage->buffer_), std::move(storage->backing_))};
  storage->attach(std::make_unique<ExternalBacking>(bytes));
  return bytes;
}

void ExternalBacking::hold(Access access) {
  if (access == Access::Write && !bytes_.writable) {
    fail("the tensor is over a const buffer, and cannot be written; write to a clone()");
  }
}

}  // namespace shardgrad::detail
