#include "shardgrad/autograd/files/file.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <filesystem>
#include <system_error>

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
}

void InputFile::read(std::uint64_t offset, std::span<std::byte> to) const {
  while (!to.empty()) {
    const ssize_t got = retried([&] {
      return ::pread(descriptor_.get(), to.data(), to.size(), static_cast<off_t>(offset));
    });
    if (got < 0) fail("cannot read '{}': {}", path_, reason(errno));
    if (got == 0) fail("'{}' shrank from {} bytes while it was being read", path_, size_);
    offset += static_cast<std::uint64_t>(got);
    to = to.subspan(static_cast<std::size_t>(got));
  }
}

std::string InputFile::read(std::uint64_t offset, std::size_t bytes) const {
  std::string out(bytes, '\0');
  read(offset, std::as_writable_bytes(std::span(out)));
  return out;
}

AtomicFile::AtomicFile(std::string path) : path_(std::move(path)), partial_(path_ + ".partial") {
  struct stat status {};
  if (::stat(path_.c_str(), &status) == 0 && !S_ISREG(status.st_mode)) {
    fail("cannot write '{}': it exists, and is not a regular file", path_);
  }
  // The writer that held the lock before has renamed or removed the file that it locked.
  do {
    descriptor_.reset(::open(partial_.c_str(), O_WRONLY | O_CREAT | O_CLOEXEC, 0666));
    if (descriptor_.get() < 0) give_up(errno);
    retried([&] { return ::flock(descriptor_.get(), LOCK_EX); });  // Some file systems cannot.
  } while (!is_named(descriptor_, partial_));
  if (::ftruncate(descriptor_.get(), 0) != 0) give_up(errno);
}

AtomicFile::~AtomicFile() {
  if (!committed_) ::unlink(partial_.c_str());
}

void AtomicFile::write(std::span<const std::byte> bytes) {
  while (!bytes.empty()) {
    const ssize_t put =
        retried([&] { return ::write(descriptor_.get(), bytes.data(), bytes.size()); });
    if (put < 0) give_up(errno);
    bytes = bytes.subspan(static_cast<std::size_t>(put));
  }
}

void AtomicFile::commit() {
  if (retried([&] { return ::fsync(descriptor_.get()); }) != 0) give_up(errno);
  if (::rename(partial_.c_str(), path_.c_str()) != 0) give_up(errno);
  committed_ = true;
  descriptor_.reset(-1);
  // The new name must reach the disk before a caller removes what it replaces.
  const std::filesystem::path parent = std::filesystem::path(path_).parent_path();
  const Descriptor folder(::open(parent.empty() ? "." : parent.c_str(), O_RDONLY | O_CLOEXEC));
  if (folder.get() >= 0) ::fsync(folder.get());
}

void AtomicFile::give_up(int error) const { fail("cannot write '{}': {}", path_, reason(error)); }

}  // namespace shardgrad::detail
