// NVIDIA's own cuDNN checks our descriptions of convolutions. That much of it needs no GPU.

#include "shardgrad/kernels/cuda/cudnn_plan.h"
#include "tests/support/testing.h"

using namespace shardgrad;
using namespace shardgrad::detail;

TEST_CASE("cuDNN takes the three operations as we describe them") {
  using enum ConvolutionShape::Factor;
  const Span span{nullptr, GENERATE(DType::BFloat16, DType::Float32, DType::Float64)};
  const Window::Side depth = GENERATE(Window::Side{}, Window::Side{5, 2, 2, 1, 1, 3});
  const Window::Side height = GENERATE(Window::Side{}, Window::Side{7, 3, 2, 1, 1, 4});
  ConvolutionCall call{{{2, 4, {depth, height, {20, 4, 3, 2, 2, 6}}}, 6, GENERATE(1, 2)},
                       GENERATE(Pixels, Filters, Positions),
                       {span, span, span},
                       GENERATE(false, true)};
  const auto accepted = [&] { return cuda::cudnn::operation_of({call, false}).ok(); };
  CHECK(cuda::cudnn::expressible(call));
  CHECK(accepted());
  --call.window.sides[2].out;
  CHECK_FALSE(cuda::cudnn::expressible(call));
  CHECK_FALSE(accepted());
}
