// Stands in for the CUDA module of another build.

#include <cstdlib>

extern "C" const char* shardgrad_cuda_build() { return "0.2.0+other"; }

extern "C" void* shardgrad_cuda_driver() { std::abort(); }
