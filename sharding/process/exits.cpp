#include "shardgrad/sharding/process/exits.h"

#include <cstdlib>
#include <exception>
#include <mutex>

#include "shardgrad/runtime/ranks/progress.h"
#include "shardgrad/sharding/protocol/coordinator.h"

namespace shardgrad::detail {
namespace {

struct Living {
  std::mutex mutex;
  std::vector<Coordinator*> coordinators;
  std::terminate_handler hosts_handler = nullptr;
};

Living& living() {
  // Never destroyed, since it is needed while the process exits.
  static auto* const all = new Living;
  return *all;
}

/// Those that this thread drives, and may therefore use MPI for, the latest first.
std::vector<Coordinator*> own_coordinators() {
  const std::lock_guard lock(living().mutex);
  std::vector<Coordinator*> own(living().coordinators.rbegin(), living().coordinators.rend());
  std::erase_if(own, [](const Coordinator* one) { return !one->on_own_thread(); });
  return own;
}

std::string cause_of_termination() {
  try {
    if (std::current_exception()) throw;
  } catch (const std::exception& cause) {
    return std::string("uncaught exception: ") + cause.what();
  } catch (...) {
    return "uncaught exception of an unknown type";
  }
  return "called std::terminate";
}

void at_terminate() {
  Progress::recall();
  for (const Coordinator* coordinator : own_coordinators()) {
    if (coordinator->ranks().size() > 1) coordinator->ranks().end_job(cause_of_termination());
  }
  if (living().hosts_handler != nullptr) living().hosts_handler();
  std::abort();
}

void at_exit() {
  Progress::recall();
  for (Coordinator* coordinator : own_coordinators()) {
    const std::optional<std::string> problem = coordinator->shut_down("a call of exit");
    if (problem && coordinator->ranks().size() > 1) {
      coordinator->ranks().end_job("exits early: " + *problem);
    }
  }
}

}  // namespace

void watch_exits(Coordinator& coordinator) {
  // MPI has started by now, so this runs before whatever finalises it at exit.
  [[maybe_unused]] static const int registered = std::atexit(at_exit);
  const std::lock_guard lock(living().mutex);
  if (living().coordinators.empty()) living().hosts_handler = std::set_terminate(at_terminate);
  living().coordinators.push_back(&coordinator);
}

void unwatch_exits(Coordinator& coordinator) noexcept {
  const std::lock_guard lock(living().mutex);
  std::erase(living().coordinators, &coordinator);
  if (living().coordinators.empty() && std::get_terminate() == at_terminate) {
    std::set_terminate(living().hosts_handler);
  }
}

}  // namespace shardgrad::detail
