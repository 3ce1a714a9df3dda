#pragma once

#include <span>

#include "shardgrad/runtime/memory/array.h"

namespace shardgrad::detail {

/// Keeps a storage's elements outside the memory of its device. Arrays over it are flat and dense.
///
/// `map`, `launch`, `upload` and `download` take such an array as they take any other, and
/// `densified` gives a plain copy of it. All but `launch` and `densified` allocate nothing.
class Offloaded : public Backing {
 public:
  Offloaded* offloaded() final { return this; }

  /// Copy bytes, from the element `first` on, to and from the host's memory.
  virtual void read(std::int64_t first, std::span<std::byte> to) = 0;
  virtual void write(std::int64_t first, std::span<const std::byte> from) = 0;

  /// Does the part of a write that can run out of room.
  virtual void secure() {}
  /// Says that the elements will soon be read.
  virtual void expect() {}
  /// Whether they take room of their own.
  virtual bool takes_room() const { return true; }
};

/// Elements in a file, which no kernel reaches.
class OnDisk : public Offloaded {
 public:
  /// How many scratch arrays there are.
  static constexpr std::size_t kScratchArrays = 4;

  OnDisk* on_disk() final { return this; }

  /// Room on the device through which elements may pass, so many at a time.
  virtual std::int64_t scratch_length() const = 0;
  virtual Array scratch(std::size_t index, DType dtype) = 0;
};

/// Null for an array that is undefined, or lies elsewhere.
inline Offloaded* offloaded(const Array& array) {
  Backing* backing = array.defined() ? array.storage->backing() : nullptr;
  return backing != nullptr ? backing->offloaded() : nullptr;
}

/// The same.
inline OnDisk* on_disk(const Array& array) {
  Backing* backing = array.defined() ? array.storage->backing() : nullptr;
  return backing != nullptr ? backing->on_disk() : nullptr;
}

}  // namespace shardgrad::detail
