#pragma once

#include <cstdint>

/// What a test can ask of the mocks. It looks these up in the module, where real CUDA lacks them.
extern "C" {

/// How often the host has waited for a device, or made a call that may.
std::int64_t mocks_host_waits();

/// From now on collectives never end, and NCCL reports an asynchronous error.
void mocks_break_network();
}
