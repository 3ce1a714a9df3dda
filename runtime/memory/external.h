#pragma once

#include "shardgrad/runtime/memory/storage.h"

namespace shardgrad::detail {

/// Bytes that code outside the library can reach too.
struct ExternalBytes {
  std::byte* data = nullptr;
  bool writable = true;
  /// Lives as long as anything uses them.
  std::shared_ptr<void> owner;
};

/// Makes a storage a window on such bytes.
class ExternalBacking final : public Backing {
 public:
  explicit ExternalBacking(ExternalBytes bytes) : bytes_(std::move(bytes)) {}

  /// Moves a plain storage's bytes, which stay where they are, to an owner that can outlive it.
  static ExternalBytes share(const StoragePtr& storage);

  void hold(Access access) override;
  std::byte* acquire(Stream /*stream*/) override { return bytes_.data; }

 private:
  ExternalBytes bytes_;
};

inline bool is_external(const Storage& storage) {
  return dynamic_cast<const ExternalBacking*>(storage.backing()) != nullptr;
}

}  // namespace shardgrad::detail
