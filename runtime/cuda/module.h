#pragma once

#include "shardgrad/runtime/devices/driver.h"

/// Whatever needs CUDA's libraries is in a module that is loaded when a GPU is first used. So a
/// program starts on a host without them, and a CPU run never maps them.
///
/// The module takes no symbol from the program, which need not export any. It has an entry point
/// for each layer, and is handed what it needs of the library.
namespace shardgrad::detail::cuda {

/// The address of an entry point. Throws, saying why, if the module cannot be loaded.
void* find_in_module(const char* name);

/// The version, and a digest of the headers that the module shares with the library.
extern "C" [[gnu::visibility("default")]] const char* shardgrad_cuda_build();

extern "C" [[gnu::visibility("default")]] Driver* shardgrad_cuda_driver(
    void (*empty_cache)(Device));

}  // namespace shardgrad::detail::cuda
