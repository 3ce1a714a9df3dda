#include "shardgrad/runtime/warnings.h"

#include <cstdio>
#include <mutex>
#include <set>
#include <sstream>

#include "shardgrad/runtime/ranks/membership.h"
#include "shardgrad/runtime/reporting/fail.h"
#include "shardgrad/runtime/reporting/warn.h"

namespace shardgrad {

using namespace detail;

namespace {

struct Warnings {
  std::mutex mutex;
  WarningHandler handler;
  std::set<std::string, std::less<>> causes;
  /// A cause and a message for each, all ended by a zero.
  std::string held;
};

Warnings& warnings() {
  // Never destroyed: a World in a static object may outlive any other static.
  static auto* const all = new Warnings;
  return *all;
}

void print(const std::string& message) {
  std::fputs(text("shardgrad: warning: {}\n", message).c_str(), stderr);
}

}  // namespace

WarningHandler set_warning_handler(WarningHandler handler) {
  const std::lock_guard lock(warnings().mutex);
  warnings().causes.clear();  // the new handler has heard of none
  return std::exchange(warnings().handler, std::move(handler));
}

void detail::warn(std::string_view cause, const std::string& message) {
  Warnings& all = warnings();
  std::unique_lock lock(all.mutex);
  if (all.causes.contains(cause)) return;
  if (const WarningHandler handler = all.handler) {
    lock.unlock();
    handler(message);
    lock.lock();
  } else if (Membership::leads()) {
    print(message);
  } else {
    all.held += std::string(cause) + '\0' + message + '\0';
  }
  all.causes.emplace(cause);
}

bool detail::holds_warnings() {
  const std::lock_guard lock(warnings().mutex);
  return !warnings().held.empty();
}

std::string detail::take_held_warnings() {
  const std::lock_guard lock(warnings().mutex);
  return std::exchange(warnings().held, {});
}

void detail::print_warnings(std::span<const std::string> taken) {
  const std::lock_guard lock(warnings().mutex);
  for (const std::string& held : taken) {
    std::istringstream fields(held);
    std::string cause;
    std::string message;
    while (std::getline(fields, cause, '\0') && std::getline(fields, message, '\0')) {
      if (warnings().causes.insert(cause).second) print(message);
    }
  }
}

}  // namespace shardgrad
