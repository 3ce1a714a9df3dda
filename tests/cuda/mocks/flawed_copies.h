#pragma once

#include <cstdint>

enum class MockCopyFlaw : std::uint8_t { None, NoWait, NoBarrierAfterWait, NoBarrierBeforeCopy };

/// Runs a kernel that passes numbers through `cp.async`, and counts the threads that get them
/// wrong.
extern "C" int mocks_wrong_sums_with(MockCopyFlaw flaw);
