#include "shardgrad/runtime/dtype.h"

#include <atomic>

#include "shardgrad/runtime/reporting/fail.h"

namespace shardgrad {
namespace {

std::atomic<DType> chosen_dtype{DType::Float32};

}  // namespace

std::string to_string(DType dtype) { return detail::traits_of(dtype).name; }

DType default_dtype() { return chosen_dtype; }

void set_default_dtype(DType dtype) {
  if (!is_floating(dtype)) detail::fail("set_default_dtype: {} is not a floating type", dtype);
  chosen_dtype = dtype;
}

}  // namespace shardgrad
