#pragma once

#include "shardgrad/kernels/cuda/launch.cuh"

namespace shardgrad::detail::cuda {

/// What is sorted. No two entries of a row are equal, so any sort of them is stable.
struct Entry {
  std::int64_t key;
  std::int64_t position;

  __device__ bool operator<(const Entry& other) const {
    return key < other.key || (key == other.key && position < other.position);
  }
};

/// Sorts each row in place.
void sort_rows(Stream stream, Rows rows, Entry* entries);

}  // namespace shardgrad::detail::cuda
