#include "prices.h"

#include <algorithm>
#include <cstdio>
#include <set>
#include <string_view>

#include "machine.h"

namespace mocks {
namespace {

constexpr double kLaunchSeconds = 2e-6;
constexpr double kBytesASecond = 2.7e12;

std::vector<MockLaunch>* launch_log = nullptr;

/// Prints what is launched for the first time, if SHARDGRAD_MOCKS_NAMES is 1.
void announce(const char* name) {
  static const bool wanted = setting("SHARDGRAD_MOCKS_NAMES", 0) == 1;
  static auto* const known = new std::set<std::string_view>;
  if (!wanted || !known->insert(name).second) return;
  std::fprintf(stderr, "the mocks launch %s\n", name);
}

}  // namespace

void charge(const Work& work) {
  ++counts().launches;
  announce(work.name);
  if (launch_log == nullptr) return;
  const double seconds =
      kLaunchSeconds + std::max(static_cast<double>(work.bytes) / kBytesASecond,
                                static_cast<double>(work.operations) / work.rate);
  launch_log->push_back({work.name, work.bytes, work.operations, seconds});
}

}  // namespace mocks

void mocks_log_to(std::vector<MockLaunch>* log) {
  const auto lock = mocks::lock_machine();
  mocks::launch_log = log;
}
