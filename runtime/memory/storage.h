#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <string>

#include "shardgrad/runtime/devices/driver.h"
#include "shardgrad/runtime/dtype.h"
#include "shardgrad/runtime/memory/allocator.h"

namespace shardgrad::detail {

class Offloaded;
class OnDisk;
class Owners;
struct Origin;

/// What a pin is for. A write may also read.
enum class Access : std::uint8_t { Read, Write };

/// Produces the bytes of a storage that does not simply own them.
///
/// A pin comes in two steps. An op holds all its operands before it acquires any, so that making
/// room for one never evicts another.
class Backing : Immovable {
 public:
  virtual ~Backing() = default;

  /// Announces a pin. If this returns, `release` follows.
  virtual void hold(Access /*access*/) {}
  /// The storage's first byte, valid for work that is enqueued on `stream` before `release`.
  virtual std::byte* acquire(Stream stream) = 0;
  /// Ends a pin.
  virtual void release() noexcept {}

  /// The ranks among which the storage is split, or null if this rank has all of it.
  virtual Owners* owners() const { return nullptr; }
  /// The name by which errors know the storage, or nothing.
  virtual std::string name() const { return {}; }

  /// Itself, if it is of that kind.
  virtual Offloaded* offloaded() { return nullptr; }
  virtual OnDisk* on_disk() { return nullptr; }
};

/// A fixed number of elements. It has no pointer to give: bytes are reached through `Pins`.
class Storage : Immovable {
 public:
  /// Uninitialised elements in a buffer of its own.
  Storage(std::int64_t size, DType dtype, Device device)
      : size_(size), dtype_(dtype), device_(device), buffer_(device, bytes()) {}
  /// Elements that `backing` produces.
  Storage(std::int64_t size, DType dtype, Device device, std::unique_ptr<Backing> backing)
      : size_(size), dtype_(dtype), device_(device), backing_(std::move(backing)) {}

  std::int64_t size() const { return size_; }
  std::size_t bytes() const { return static_cast<std::size_t>(size_) * element_size(dtype_); }
  DType dtype() const { return dtype_; }
  Device device() const { return device_; }

  /// Rises with every write, so that a graph can tell when what it saved has changed.
  std::uint64_t version() const { return version_; }
  void bump_version() { ++version_; }
  /// For whoever has put back the elements that the storage had at that version.
  void restore_version(std::uint64_t version) { version_ = version; }

  /// Storages are numbered as they are made.
  std::uint64_t serial() const { return serial_; }
  /// Higher than that of any storage so far, and no higher than that of any to come.
  static std::uint64_t next_serial() { return made_; }

  /// Whether it is the library's own, such as a rank's piece of a sharded tensor. Work on it is not
  /// the program's, even if it happens in the middle of an op.
  bool internal() const { return internal_; }
  void mark_internal() { internal_ = true; }

  /// Null for a storage that owns its bytes.
  Backing* backing() const { return backing_.get(); }
  /// Whether the elements are split among ranks.
  bool sharded() const { return backing_ && backing_->owners() != nullptr; }

  /// What the ops know of how the present elements came from sharded ones. Null for most storages.
  const Origin* origin() const { return origin_version_ == version_ ? origin_.get() : nullptr; }
  void set_origin(std::shared_ptr<const Origin> origin) {
    origin_ = std::move(origin);
    origin_version_ = version_;
  }

  /// Frees the present bytes and takes them from `backing` from now on. Every view follows.
  void attach(std::unique_ptr<Backing> backing) {
    backing_ = std::move(backing);
    buffer_ = {};
  }
  /// The same, but takes the buffer of a plain storage of the same size, which is left with none.
  void take_over(Storage& donor) {
    buffer_ = std::move(donor.buffer_);
    backing_.reset();
    bump_version();
  }

 private:
  friend class ExternalBacking;
  friend class Pins;

  static inline std::atomic<std::uint64_t> made_{0};

  std::uint64_t serial_ = made_++;
  std::int64_t size_;
  DType dtype_;
  Device device_;
  std::uint64_t version_ = 0;
  bool internal_ = false;
  std::shared_ptr<const Origin> origin_;
  std::uint64_t origin_version_ = 0;
  Buffer buffer_;
  std::unique_ptr<Backing> backing_;
};

using StoragePtr = std::shared_ptr<Storage>;

}  // namespace shardgrad::detail
