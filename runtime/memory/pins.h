#pragma once

#include <array>
#include <initializer_list>
#include <optional>
#include <span>
#include <string_view>

#include "shardgrad/runtime/memory/array.h"

namespace shardgrad::detail {

/// One operand of a kernel. An undefined array stands for an optional operand that is absent.
struct Use {
  const Array* array = nullptr;
  Access access = Access::Read;
};

inline Use reading(const Array& array) { return {&array, Access::Read}; }
inline Use writing(const Array& array) { return {&array, Access::Write}; }

/// What is done with pinned bytes, as far as a watcher needs to know.
enum class Work : std::uint8_t {
  Other,
  Elementwise,  ///< Each element of the result comes from the operands' at the same position.
  Download,     ///< The program gets to see them.
};

/// The bytes of an op's operands, for as long as this lives. There is no other way to them.
///
/// Pinning a sharded operand gathers it if need be, and pinning for a write bumps the version.
/// Whoever else needs to know of a pin is a `PinWatcher`.
class Pins : Immovable {
 public:
  static constexpr std::size_t kCapacity = 12;

  /// Throws, naming `op`, if there are more operands than that.
  static void check_count(const char* op, std::size_t operands);

  /// Throws, naming `op`, if the operands are too many, or are on different devices.
  Pins(const char* op, std::span<const Use> uses, Work work = Work::Other);
  Pins(const char* op, std::initializer_list<Use> uses, Work work = Work::Other)
      : Pins(op, std::span(uses.begin(), uses.size()), work) {}
  ~Pins() { release(); }

  /// The first element of operand `i`, or null if it is absent or empty.
  std::byte* operator[](std::size_t i) const { return data_[i]; }
  /// Where kernels on these bytes must be enqueued.
  Stream stream() const { return stream_; }

 private:
  static void show_watchers(const char* op, std::span<const Use> uses, Work work);
  void release() noexcept;

  // Only what is used is set: clearing these would be a third of a pin's time.
  std::array<std::byte*, kCapacity> data_;
  std::array<Backing*, kCapacity> held_;
  std::size_t held_count_ = 0;
  Stream stream_;
};

/// For a `Backing` whose bytes are those of another array: keeps that array, and a pin on it.
class PinnedArray {
 public:
  bool empty() const { return !pins_; }
  std::byte* data() const { return (*pins_)[0]; }
  /// Pins the array, unless it holds one already.
  std::byte* of(Array array) {
    if (empty()) pins_.emplace("pin", std::array{reading(array_ = std::move(array))});
    return data();
  }
  void reset() noexcept {
    pins_.reset();
    array_ = {};
  }

 private:
  Array array_;
  std::optional<Pins> pins_;
};

/// Is shown every op's operands on the thread that made it, until the end of its scope. Storages
/// that are marked internal are left out.
class PinWatcher : Immovable {
 public:
  PinWatcher();
  virtual ~PinWatcher() = default;

  /// Called before the operands are pinned, with those that are defined.
  virtual void pinning(std::string_view op, std::span<const Use> uses, Work work) = 0;

 private:
  friend class Pins;
  Scoped<PinWatcher*> innermost_;
};

/// Does all that can fail in a write to the array, or to this owner's part of it, and changes
/// nothing.
void secure_for_write(const char* op, const Array& array);

/// Fills a dense array from the host's memory.
void upload(const Array& to, const void* from);

/// Copies a dense array to the host's memory.
void download(void* to, const Array& from);

}  // namespace shardgrad::detail
