#pragma once

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>
#include <filesystem>

#include "job/refuse.h"

namespace samples {

/// Keeps other runs out of a folder. Hosts share the lock of a file, and not that of a folder.
class RunLock {
 public:
  explicit RunLock(const std::filesystem::path& folder) : path_(folder / "run.shardgrad-lock") {
    while (true) {
      file_ = open(path_.c_str(), O_WRONLY | O_CREAT | O_CLOEXEC, 0666);
      if (file_ < 0) {
        refuse("cannot use {} as the folder for --out: {}", folder.string(), std::strerror(errno));
      }
      // Any other error comes from a file system that has no locks.
      const bool taken = flock(file_, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK;
      if (!taken && is_in_place()) return;
      close(file_);
      if (taken) {
        refuse("another run is writing to {}; stop it, or choose another --out", folder.string());
      }
    }
  }
  ~RunLock() {
    unlink(path_.c_str());
    close(file_);
  }
  RunLock(const RunLock&) = delete;
  RunLock& operator=(const RunLock&) = delete;

 private:
  /// The run before this one may have removed the file just now.
  bool is_in_place() const {
    struct stat opened {};
    struct stat named {};
    return fstat(file_, &opened) == 0 && stat(path_.c_str(), &named) == 0 &&
           opened.st_ino == named.st_ino;
  }

  std::filesystem::path path_;
  int file_ = -1;
};

}  // namespace samples
