#pragma once

#include <sys/resource.h>

#include <csignal>

namespace testing {

/// Lowers a limit of the process. With RLIMIT_FSIZE, writes past it fail as on a full disk.
class Limit {
 public:
  Limit(int resource, rlim_t value) : resource_(resource), handler_(std::signal(SIGXFSZ, SIG_IGN)) {
    getrlimit(resource, &before_);
    const rlimit limit{value, before_.rlim_max};
    setrlimit(resource, &limit);
  }
  ~Limit() {
    setrlimit(resource_, &before_);
    std::signal(SIGXFSZ, handler_);
  }

 private:
  int resource_;
  void (*handler_)(int);
  rlimit before_{};
};

}  // namespace testing
