#include "prices.h"

#include <algorithm>

#include "machine.h"

namespace mocks {
namespace {

constexpr double kLaunchSeconds = 2e-6;
constexpr double kBytesASecond = 2.7e12;

std::vector<MockLaunch>* launch_log = nullptr;

}  // namespace

void charge(const Work& work) {
  ++counts().launches;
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
