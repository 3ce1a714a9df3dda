#pragma once

#include <cstdint>
#include <optional>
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

  /// Has the system start to fetch a range into its cache. It may block while the disk is busy.
  void read_ahead(std::uint64_t offset, std::uint64_t bytes) const;

 private:
  int value_;
};

/// A regular file, open for reading. Every failure throws, naming it, and so does a read after the
/// file has been written to.
///
/// It is read and not mapped: a mapped file that shrinks kills the process.
class InputFile : Immovable {
 public:
  explicit InputFile(std::string path);

  const std::string& path() const { return path_; }
  std::uint64_t size() const { return size_; }
  /// A digest of its inode, its size and the time of its last write.
  std::uint64_t stamp() const { return stamp_; }
  /// Fills all of `to` from `offset` on.
  void read(std::uint64_t offset, std::span<std::byte> to) const;
  std::string read(std::uint64_t offset, std::size_t bytes) const;
  std::string read_all() const { return read(0, size_); }
  /// See `Descriptor::read_ahead`.
  void read_ahead(std::uint64_t offset, std::uint64_t bytes) const {
    descriptor_.read_ahead(offset, bytes);
  }

  /// Gives up the descriptor. Each later read opens the path again, and throws if that is another
  /// file.
  void close() { descriptor_.reset(-1); }
  bool is_open() const { return descriptor_.get() >= 0; }
  /// Throws unless the path still names this file, as it was.
  void check_in_place() const;

 private:
  [[noreturn]] void fail_changed() const;

  std::string path_;
  Descriptor descriptor_;
  std::uint64_t size_ = 0;
  std::uint64_t stamp_ = 0;
};

/// A file that one writer has to itself, and that goes when the writer is done with it.
///
/// Its name is fixed, so the next writer takes over what a killed one has left.
class LockedFile : Immovable {
 public:
  /// Waits for its turn. The file is `target` with a suffix, and errors name `target`.
  LockedFile(std::string target, const char* suffix, unsigned mode = 0666);
  /// Removes the file, unless it was renamed.
  ~LockedFile();

 protected:
  void lock(unsigned mode);

  std::string target_;
  std::string path_;
  Descriptor descriptor_;
};

/// What lets other processes, its guests, write to an `AtomicFile`.
struct Invitation {
  std::uint64_t size;  ///< That the file will have.
  int guests;
  std::uint64_t password;
};

/// A file that takes the place of `path` in one step, once all of it is on disk. Until then it is
/// PATH.partial.
///
/// It is open to no one to whom the file that it replaces was closed. If there is none, `kin`
/// stands for it.
class AtomicFile : LockedFile {
 public:
  explicit AtomicFile(const std::string& path, const std::string& kin = {});

  void write(std::uint64_t offset, std::span<const std::byte> bytes);
  void write(std::uint64_t offset, std::string_view text) {
    write(offset, std::as_bytes(std::span(text)));
  }
  Invitation invite(std::uint64_t size, int guests);
  /// Whether every guest has finished, in this very file. One that sees it through a layer that
  /// copies on write, as in a container, has not.
  bool has_receipts() const;
  void commit();

 private:
  std::string model_;  // the file whose permissions it takes, if any
  std::optional<Invitation> invitation_;
};

/// Gives a file the permissions and the group of `model`, if that exists.
void copy_access(const std::string& model, const std::string& path);

/// An `AtomicFile` of another process, to which this one writes some ranges.
class GuestFile : Immovable {
 public:
  GuestFile(std::string path, const Invitation& invitation, int guest);

  /// Whether this process sees that very file, and may write to it.
  bool admitted() const { return descriptor_.get() >= 0; }
  void write(std::uint64_t offset, std::span<const std::byte> bytes);
  /// Puts all that it wrote on disk with a receipt, and closes the file.
  void finish();
  /// Once all guests have finished: opens the file again, and drops what this host has cached.
  void reopen();
  /// After that, whether these bytes are there.
  bool holds(std::uint64_t offset, std::span<const std::byte> bytes) const;

 private:
  std::string target_;
  Invitation invitation_;
  int guest_;
  Descriptor descriptor_;
};

}  // namespace shardgrad::detail
