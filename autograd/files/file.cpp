#include "shardgrad/autograd/files/file.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <filesystem>
#include <system_error>

#include "shardgrad/runtime/ranks/digest.h"
#include "shardgrad/runtime/reporting/fail.h"

namespace shardgrad::detail {
namespace {

std::string reason(int error) { return std::generic_category().message(error); }

/// Repeats a system call that a signal interrupted.
template <class Call>
auto retried(Call call) {
  auto result = call();
  while (result < 0 && errno == EINTR) result = call();
  return result;
}

bool is_named(const Descriptor& file, const std::string& path) {
  struct stat opened {};
  struct stat named {};
  return ::fstat(file.get(), &opened) == 0 && ::stat(path.c_str(), &named) == 0 &&
         opened.st_dev == named.st_dev && opened.st_ino == named.st_ino;
}

std::uint64_t stamp_of(const struct stat& status) {
  return Digest()
      .add(status.st_ino)
      .add(status.st_size)
      .add(status.st_mtim.tv_sec)
      .add(status.st_mtim.tv_nsec)
      .value();
}

}  // namespace

void Descriptor::reset(int value) {
  if (value_ >= 0) ::close(value_);
  value_ = value;
}

// Without O_NONBLOCK, opening a pipe would wait for a writer.
InputFile::InputFile(std::string path)
    : path_(std::move(path)),
      descriptor_(::open(path_.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK)) {
  struct stat status {};
  if (descriptor_.get() < 0 || ::fstat(descriptor_.get(), &status) != 0) {
    fail("cannot open '{}': {}", path_, reason(errno));
  }
  if (!S_ISREG(status.st_mode)) fail("'{}' is not a regular file", path_);
  size_ = static_cast<std::uint64_t>(status.st_size);
  stamp_ = stamp_of(status);
}

void InputFile::fail_changed() const {
  fail("'{}' changed while it was being read; try again when its writer is done", path_);
}

void InputFile::check_in_place() const {
  if (InputFile(path_).stamp_ != stamp_) fail_changed();
}

void InputFile::read(std::uint64_t offset, std::span<std::byte> to) const {
  if (descriptor_.get() < 0) {
    const InputFile again(path_);
    if (again.stamp_ != stamp_) fail_changed();
    return again.read(offset, to);
  }
  while (!to.empty()) {
    const ssize_t got = retried([&] {
      return ::pread(descriptor_.get(), to.data(), to.size(), static_cast<off_t>(offset));
    });
    if (got < 0) fail("cannot read '{}': {}", path_, reason(errno));
    if (got == 0) fail_changed();
    offset += static_cast<std::uint64_t>(got);
    to = to.subspan(static_cast<std::size_t>(got));
  }
  struct stat status {};
  if (::fstat(descriptor_.get(), &status) != 0 || stamp_of(status) != stamp_) fail_changed();
}

std::string InputFile::read(std::uint64_t offset, std::size_t bytes) const {
  std::string out(bytes, '\0');
  read(offset, std::as_writable_bytes(std::span(out)));
  return out;
}

LockedFile::LockedFile(std::string target, const char* suffix)
    : target_(std::move(target)), path_(target_ + suffix) {
  struct stat status {};
  if (::stat(target_.c_str(), &status) == 0 && !S_ISREG(status.st_mode)) {
    fail("cannot write '{}': it exists, and is not a regular file", target_);
  }
  // The writer that held the lock before has renamed or removed the file that it locked.
  do {
    descriptor_.reset(::open(path_.c_str(), O_WRONLY | O_CREAT | O_CLOEXEC, 0666));
    if (descriptor_.get() < 0) give_up(errno);
    retried([&] { return ::flock(descriptor_.get(), LOCK_EX); });  // Some file systems cannot.
  } while (!is_named(descriptor_, path_));
}

LockedFile::~LockedFile() {
  if (descriptor_.get() >= 0) ::unlink(path_.c_str());
}

void LockedFile::give_up(int error) const { fail("cannot write '{}': {}", target_, reason(error)); }

AtomicFile::AtomicFile(std::string path) : LockedFile(std::move(path), ".partial") {
  if (::ftruncate(descriptor_.get(), 0) != 0) give_up(errno);
}

void AtomicFile::write(std::uint64_t offset, std::span<const std::byte> bytes) {
  while (!bytes.empty()) {
    const ssize_t put = retried([&] {
      return ::pwrite(descriptor_.get(), bytes.data(), bytes.size(), static_cast<off_t>(offset));
    });
    if (put < 0) give_up(errno);
    offset += static_cast<std::uint64_t>(put);
    bytes = bytes.subspan(static_cast<std::size_t>(put));
  }
}

void AtomicFile::commit() {
  if (retried([&] { return ::fsync(descriptor_.get()); }) != 0) give_up(errno);
  if (::rename(path_.c_str(), target_.c_str()) != 0) give_up(errno);
  descriptor_.reset(-1);
  // The new name must reach the disk before a caller removes what it replaces.
  const std::filesystem::path parent = std::filesystem::path(target_).parent_path();
  const Descriptor folder(::open(parent.empty() ? "." : parent.c_str(), O_RDONLY | O_CLOEXEC));
  if (folder.get() >= 0) ::fsync(folder.get());
}

}  // namespace shardgrad::detail
