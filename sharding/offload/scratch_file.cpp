#include "shardgrad/sharding/offload/scratch_file.h"

#include <fcntl.h>
#include <sys/resource.h>
#include <unistd.h>

#include <cerrno>
#include <cstdlib>
#include <system_error>
#include <utility>

#include "shardgrad/runtime/language/this_thread.h"
#include "shardgrad/runtime/reporting/fail.h"

namespace shardgrad::detail {
namespace {

/// A write to part of a page would first have to read it.
std::uint64_t in_pages(std::uint64_t bytes) {
  constexpr std::uint64_t kPage = 4096;
  return (bytes + kPage - 1) / kPage * kPage;
}

/// Returns an error's number, or 0. Past the process's limit the system would kill it instead.
int grow(const Descriptor& file, std::uint64_t size, std::uint64_t more) {
  if (rlimit limit{}; ::getrlimit(RLIMIT_FSIZE, &limit) == 0 && size + more > limit.rlim_cur) {
    return EFBIG;
  }
  int error = EINTR;
  while (error == EINTR) {
    error = ::posix_fallocate(file.get(), static_cast<off_t>(size), static_cast<off_t>(more));
  }
  // What a failed call has taken may be all that was left for a checkpoint.
  if (error != 0 && ::ftruncate(file.get(), static_cast<off_t>(size)) != 0) return errno;
  return error;
}

/// Calls `pread` or `pwrite` until all bytes have moved. Returns an error's number, or 0.
template <class Call, class Byte>
int move_all(Call call, const Descriptor& file, std::uint64_t offset, std::span<Byte> bytes) {
  for (std::size_t done = 0; done < bytes.size();) {
    const ssize_t moved =
        call(file.get(), &bytes[done], bytes.size() - done, static_cast<off_t>(offset + done));
    if (moved == 0) return EIO;
    if (moved < 0 && errno != EINTR) return errno;
    if (moved > 0) done += moved;
  }
  return 0;
}

}  // namespace

ScratchFile::ScratchFile(std::string folder) : folder_(std::move(folder)) {
  if (folder_.empty()) fail("offload: the folder's name is empty");
  std::string path = folder_ + "/.shardgrad-offload-XXXXXX";
  descriptor_.reset(::mkostemp(path.data(), O_CLOEXEC));
  if (descriptor_.get() < 0 || ::unlink(path.c_str()) != 0) {
    const int error = errno;
    fail("offload: cannot make a file in the folder '{}': {}", folder_,
         std::generic_category().message(error));
  }
}

std::uint64_t ScratchFile::allocate(std::uint64_t bytes) {
  bytes = in_pages(bytes);
  const std::lock_guard lock(mutex_);
  const bool full = this_thread.fails_to_allocate();
  if (std::vector<std::uint64_t>& spare = spare_[bytes]; !spare.empty() && !full) {
    const std::uint64_t offset = spare.back();
    spare.pop_back();
    return offset;
  }
  if (const int error = full ? ENOSPC : grow(descriptor_, size_, bytes); error != 0) {
    throw OutOfMemory(
        text("offload: the folder '{}' has no room for {} bytes after this rank's {}: {}; make "
             "room, or choose another",
             folder_, bytes, size_, std::generic_category().message(error)));
  }
  return std::exchange(size_, size_ + bytes);
}

void ScratchFile::free(std::uint64_t offset, std::uint64_t bytes) {
  const std::lock_guard lock(mutex_);
  spare_[in_pages(bytes)].push_back(offset);
}

void ScratchFile::read(std::uint64_t offset, std::span<std::byte> to) const {
  if (const int error = move_all(::pread, descriptor_, offset, to); error != 0) {
    fail("offload: cannot read from the folder '{}': {}", folder_,
         std::generic_category().message(error));
  }
}

void ScratchFile::write(std::uint64_t offset, std::span<const std::byte> from) const {
  if (const int error = move_all(::pwrite, descriptor_, offset, from); error != 0) {
    fail("offload: cannot write to the folder '{}': {}", folder_,
         std::generic_category().message(error));
  }
}

}  // namespace shardgrad::detail
