#pragma once

#include <array>
#include <csignal>

namespace samples {

/// While this lives, SIGTERM, SIGUSR1 and the first Ctrl-C only ask the program to stop.
class StopSignals {
 public:
  StopSignals() {
    for (std::size_t i = 0; i < kSignals.size(); ++i) {
      struct sigaction action {};
      action.sa_handler = [](int /*signal*/) { requested_ = 1; };
      action.sa_flags = static_cast<int>(SA_RESTART | (kSignals[i] == SIGINT ? SA_RESETHAND : 0));
      sigaction(kSignals[i], &action, &before_[i]);
    }
  }
  ~StopSignals() {
    for (std::size_t i = 0; i < kSignals.size(); ++i) sigaction(kSignals[i], &before_[i], nullptr);
  }
  StopSignals(const StopSignals&) = delete;
  StopSignals& operator=(const StopSignals&) = delete;

  /// Whether one has come.
  static bool requested() { return requested_ != 0; }

 private:
  static constexpr std::array kSignals{SIGTERM, SIGUSR1, SIGINT};
  static inline volatile std::sig_atomic_t requested_ = 0;
  std::array<struct sigaction, kSignals.size()> before_{};
};

}  // namespace samples
