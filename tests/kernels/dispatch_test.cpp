#include "shardgrad/kernels/interface/dispatch.h"

#include "tests/support/testing.h"

using namespace sg::detail;
using sg::DType;

TEST_CASE("each type dispatches to a C++ type of its size, and promotes as in PyTorch") {
  const std::vector rising{DType::Bool, DType::Int64, DType::BFloat16, DType::Float32,
                           DType::Float64};
  for (std::size_t i = 0; i < rising.size(); ++i) {
    std::size_t size = 0;
    with_element(rising[i], [&](auto zero) { size = sizeof zero; });
    CHECK(size == sg::element_size(rising[i]));
    for (std::size_t j = 0; j < rising.size(); ++j) {
      CHECK(promote(rising[i], rising[j]) == rising[std::max(i, j)]);
    }
  }
}

TEST_CASE("a type that a kernel lacks, or that is none, throws") {
  const auto nothing = [](auto /*zero*/) {};
  CHECK_ERROR(with_real(DType::BFloat16, nothing), "was given bfloat16, which it lacks");
  CHECK_ERROR(with_number(DType::Bool, nothing), "was given bool, which it lacks");
  CHECK_ERROR(with_element(static_cast<DType>(9), nothing), "none of its enumerators");
  CHECK_ERROR(sg::zeros(2, {.dtype = static_cast<DType>(9)}), "none of its enumerators");
}
