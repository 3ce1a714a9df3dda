#include "shardgrad/autograd/files/file.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <sys/xattr.h>
#include <algorithm>
#include <cerrno>
#include <cstring>
#include <filesystem>
#include <random>
#include <system_error>
#include <vector>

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

constexpr const char* kPartial = ".partial";

[[noreturn]] void fail_writing(const std::string& target, int error) {
  fail("cannot write '{}': {}", target, reason(error));
}

void write_to(const Descriptor& file, const std::string& target, std::uint64_t offset,
              std::span<const std::byte> bytes) {
  while (!bytes.empty()) {
    const ssize_t put = retried([&] {
      return ::pwrite(file.get(), bytes.data(), bytes.size(), static_cast<off_t>(offset));
    });
    if (put < 0) fail_writing(target, errno);
    offset += static_cast<std::uint64_t>(put);
    bytes = bytes.subspan(static_cast<std::size_t>(put));
  }
}

void flush_to_disk(const Descriptor& file, const std::string& target) {
  if (retried([&] { return ::fsync(file.get()); }) != 0) fail_writing(target, errno);
}

// Behind the data lie copies of the password: one from each guest as its receipt, and last the
// host's. An NFS client may write back the whole of a page that it has read, or that lies past the
// end of the file, over what another wrote there. So each copy has pages to itself.
std::uint64_t offset_of_copy(const Invitation& invitation, int copy) {
  return invitation.size + (std::uint64_t{1} << 16) * (copy + 1);
}

void write_copy(const Descriptor& file, const std::string& target, const Invitation& invitation,
                int copy) {
  write_to(file, target, offset_of_copy(invitation, copy),
           std::as_bytes(std::span(&invitation.password, 1)));
  flush_to_disk(file, target);
}

bool has_copy(const Descriptor& file, const Invitation& invitation, int copy) {
  std::uint64_t found = 0;
  const auto at = static_cast<off_t>(offset_of_copy(invitation, copy));
  return retried([&] { return ::pread(file.get(), &found, sizeof found, at); }) > 0 &&
         found == invitation.password;
}

bool exists(const std::string& path) { return ::access(path.c_str(), F_OK) == 0; }

/// A file that will take another's permissions is its owner's alone until then.
unsigned first_mode(bool has_model) { return has_model ? 0600 : 0666; }

}  // namespace

// Some file systems have no permissions, and refuse all of this.
void copy_access(const std::string& model, const std::string& path) {
  struct stat status {};
  if (::stat(model.c_str(), &status) != 0) return;
  // With an access control list, the group's bits are only a limit on that list's entries.
  constexpr const char* kList = "system.posix_acl_access";
  std::vector<char> list(1 << 16);
  const ssize_t size = ::getxattr(model.c_str(), kList, list.data(), list.size());
  ::removexattr(path.c_str(), kList);
  const bool same_group = ::chown(path.c_str(), static_cast<uid_t>(-1), status.st_gid) == 0 &&
                          (size <= 0 || ::setxattr(path.c_str(), kList, list.data(), size, 0) == 0);
  ::chmod(path.c_str(), status.st_mode & (same_group ? 0777 : 0707));
}

void Descriptor::reset(int value) {
  if (value_ >= 0) ::close(value_);
  value_ = value;
}

// Linux cuts each piece of advice down to its own limit for reading ahead, by default this.
void Descriptor::read_ahead(std::uint64_t offset, std::uint64_t bytes) const {
  constexpr std::uint64_t kAtOnce = 128 << 10;
  for (std::uint64_t done = 0; done < bytes; done += kAtOnce) {
    ::posix_fadvise(value_, static_cast<off_t>(offset + done),
                    static_cast<off_t>(std::min(kAtOnce, bytes - done)), POSIX_FADV_WILLNEED);
  }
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

LockedFile::LockedFile(std::string target, const char* suffix, unsigned mode)
    : target_(std::move(target)), path_(target_ + suffix) {
  struct stat status {};
  if (::stat(target_.c_str(), &status) == 0 && !S_ISREG(status.st_mode)) {
    fail("cannot write '{}': it exists, and is not a regular file", target_);
  }
  lock(mode);
}

// The writer that held the lock before has renamed or removed the file that it locked.
void LockedFile::lock(unsigned mode) {
  do {
    descriptor_.reset(::open(path_.c_str(), O_WRONLY | O_CREAT | O_CLOEXEC, mode));
    if (descriptor_.get() < 0) fail_writing(target_, errno);
    // It fails on a file system that has no locks.
    retried([&] { return ::flock(descriptor_.get(), LOCK_EX); });
  } while (!is_named(descriptor_, path_));
}

LockedFile::~LockedFile() {
  if (descriptor_.get() >= 0) ::unlink(path_.c_str());
}

// What a killed writer left is removed and not emptied, since its guests may still be writing.
AtomicFile::AtomicFile(const std::string& path, const std::string& kin)
    : LockedFile(path, kPartial, first_mode(exists(path) || exists(kin))),
      model_(exists(path) ? path : kin) {
  if (exists(model_)) ::fchmod(descriptor_.get(), first_mode(true));
  while (::lseek(descriptor_.get(), 0, SEEK_END) > 0) {
    if (::unlink(path_.c_str()) != 0) fail_writing(target_, errno);
    lock(first_mode(exists(model_)));
  }
}

void AtomicFile::write(std::uint64_t offset, std::span<const std::byte> bytes) {
  write_to(descriptor_, target_, offset, bytes);
}

Invitation AtomicFile::invite(std::uint64_t size, int guests) {
  std::random_device entropy;
  invitation_ = {size, guests, std::uniform_int_distribution<std::uint64_t>(1)(entropy)};
  write_copy(descriptor_, target_, *invitation_, guests);
  return *invitation_;
}

// NFS shows other clients' writes to whoever opens the file after they have closed it.
bool AtomicFile::has_receipts() const {
  if (!invitation_) return false;
  const Descriptor afresh(::open(path_.c_str(), O_RDONLY | O_CLOEXEC));
  for (int guest = 0; guest < invitation_->guests; ++guest) {
    if (!has_copy(afresh, *invitation_, guest)) return false;
  }
  return is_named(descriptor_, path_);
}

void AtomicFile::commit() {
  if (invitation_ && ::ftruncate(descriptor_.get(), static_cast<off_t>(invitation_->size)) != 0) {
    fail_writing(target_, errno);
  }
  copy_access(model_, path_);
  flush_to_disk(descriptor_, target_);
  if (::rename(path_.c_str(), target_.c_str()) != 0) fail_writing(target_, errno);
  descriptor_.reset(-1);
  // The new name must reach the disk before a caller removes what it replaces.
  const std::filesystem::path parent = std::filesystem::path(target_).parent_path();
  const Descriptor folder(::open(parent.empty() ? "." : parent.c_str(), O_RDONLY | O_CLOEXEC));
  if (folder.get() >= 0) ::fsync(folder.get());
}

GuestFile::GuestFile(std::string path, const Invitation& invitation, int guest)
    : target_(std::move(path)), invitation_(invitation), guest_(guest) {
  const std::string partial = target_ + kPartial;
  const Descriptor seen(::open(partial.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  if (!has_copy(seen, invitation, invitation.guests)) return;
  descriptor_.reset(::open(partial.c_str(), O_WRONLY | O_CLOEXEC));
  if (!is_named(seen, partial)) descriptor_.reset(-1);
}

void GuestFile::write(std::uint64_t offset, std::span<const std::byte> bytes) {
  write_to(descriptor_, target_, offset, bytes);
}

void GuestFile::finish() {
  write_copy(descriptor_, target_, invitation_, guest_);
  descriptor_.reset(-1);
}

void GuestFile::reopen() {
  descriptor_.reset(::open((target_ + kPartial).c_str(), O_RDONLY | O_CLOEXEC));
  ::posix_fadvise(descriptor_.get(), 0, 0, POSIX_FADV_DONTNEED);
}

bool GuestFile::holds(std::uint64_t offset, std::span<const std::byte> bytes) const {
  std::vector<std::byte> found(bytes.size());
  const ssize_t got = retried([&] {
    return ::pread(descriptor_.get(), found.data(), found.size(), static_cast<off_t>(offset));
  });
  return got == std::ssize(bytes) && std::memcmp(found.data(), bytes.data(), bytes.size()) == 0;
}

}  // namespace shardgrad::detail
