#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>

#include "shardgrad/runtime/scoped.h"

namespace shardgrad::detail {

/// Closes a file descriptor.
class Descriptor : Immovable {
 public:
  explicit Descriptor(int value = -1) : value_(value) {}
  ~Descriptor() { reset(-1); }

  int get() const { return value_; }
  void reset(int value);

 private:
  int value_;
};

/// A regular file, open for reading. Every failure throws, naming it.
///
/// It is read and not mapped: a mapped file that shrinks kills the process.
class InputFile : Immovable {
 public:
  explicit InputFile(std::string path);

  const std::string& path() const { return path_; }
  std::uint64_t size() const { return size_; }
  /// Fills all of `to` from `offset` on.
  void read(std::uint64_t offset, std::span<std::byte> to) const;
  std::string read(std::uint64_t offset, std::size_t bytes) const;

 private:
  std::string path_;
  Descriptor descriptor_;
  std::uint64_t size_ = 0;
};

/// A file that takes the place of `path` in one step, once all of it is on disk.
///
/// Until then it is PATH.partial. That name is fixed so that the next writer reuses the space of
/// one that was killed, and locked so that writers take turns.
class AtomicFile : Immovable {
 public:
  explicit AtomicFile(std::string path);
  /// Removes what was written, unless it was committed.
  ~AtomicFile();

  void write(std::span<const std::byte> bytes);
  void write(std::string_view text) { write(std::as_bytes(std::span(text))); }
  void commit();

 private:
  [[noreturn]] void give_up(int error) const;

  std::string path_;
  std::string partial_;
  Descriptor descriptor_;
  bool committed_ = false;
};

}  // namespace shardgrad::detail
