#pragma once

#include <shardgrad/shardgrad.h>

#include <functional>

#include "tests/support/catch.h"

namespace sg = shardgrad;

/// Every test case starts with float64 as the default type and the generators at seed 0.
namespace testing {

/// The World that all cases tagged [ranks] share.
///
/// Such a case must make the same meetings on every rank, so it uses CHECK, which goes on after a
/// failure, and not REQUIRE. Reading a sharded tensor is no meeting.
sg::World& world();

/// The largest of |a − b| / max(1, |b|). It is infinite if the shapes differ, if only one is
/// defined, or if only one has a NaN or an infinity somewhere.
double distance(const sg::Tensor& a, const sg::Tensor& b);
/// The same over all tensors; infinite if the names differ.
double distance(const sg::Parameters& a, const sg::Parameters& b);

/// The message of the `sg::Error` that `work` throws, or "(nothing was thrown)".
std::string error_of(const std::function<void()>& work);

/// How far the allocator's peak rises above what is in use when `work` starts.
std::size_t rise_of(const std::function<void()>& work);

/// Normal values that depend on the seed alone, and so are the same on every rank.
sg::Tensor seeded(const sg::Dims& shape, std::uint64_t seed);

}  // namespace testing

/// Checks that a statement throws an `sg::Error` whose message contains `part`.
#define CHECK_ERROR(statement, part)                                           \
  do {                                                                         \
    const std::string message = testing::error_of([&] { (void)(statement); }); \
    INFO("expected: " << (part) << "\nmessage: " << message);                  \
    CHECK(message.find(part) != std::string::npos);                            \
  } while (false)
