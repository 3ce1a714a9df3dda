#include "shardgrad/kernels/cuda/cudnn_plan.h"

#include <algorithm>
#include <numeric>

namespace shardgrad::detail::cuda::cudnn {
namespace {

using enum ConvolutionShape::Factor;

struct Operation {
  cudnnBackendDescriptorType_t type;
  std::array<cudnnBackendAttributeName_t, 3> factors;
  cudnnBackendAttributeName_t convolution, alpha, beta;
};

/// By the factor that is wanted. Each factor keeps its role: in another's, cuDNN can be thousands
/// of times slower.
constexpr std::array kOperations{
    Operation{
        CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_DATA_DESCRIPTOR,
        {CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_DX, CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_W,
         CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_DY},
        CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_CONV_DESC,
        CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_ALPHA,
        CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_BETA},
    Operation{CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_FILTER_DESCRIPTOR,
              {CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_X,
               CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_DW,
               CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_DY},
              CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_CONV_DESC,
              CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_ALPHA,
              CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_BETA},
    Operation{
        CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR,
        {CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_X, CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_W,
         CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_Y},
        CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_CONV_DESC,
        CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_ALPHA,
        CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_BETA}};

cudnnDataType_t data_type(DType dtype) {
  if (dtype == DType::BFloat16) return CUDNN_DATA_BFLOAT16;
  return dtype == DType::Float32 ? CUDNN_DATA_FLOAT : CUDNN_DATA_DOUBLE;
}

Descriptor tensor_of(const Problem& problem, std::int64_t factor) {
  const Problem::Numbers& shape = problem.shapes[factor];
  Problem::Numbers strides(shape.size());
  std::exclusive_scan(shape.rbegin(), shape.rend(), strides.rbegin(), std::int64_t{1},
                      std::multiplies());
  return Descriptor(CUDNN_BACKEND_TENSOR_DESCRIPTOR)
      .set(CUDNN_ATTR_TENSOR_UNIQUE_ID, CUDNN_TYPE_INT64, factor)
      .set(CUDNN_ATTR_TENSOR_DATA_TYPE, CUDNN_TYPE_DATA_TYPE, data_type(problem.dtype))
      .set(CUDNN_ATTR_TENSOR_DIMENSIONS, CUDNN_TYPE_INT64, shape)
      .set(CUDNN_ATTR_TENSOR_STRIDES, CUDNN_TYPE_INT64, strides)
      .set(CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT, CUDNN_TYPE_INT64, problem.alignments[factor])
      .finish();
}

/// cuDNN finds the number of groups from the shapes.
Descriptor sliding_of(const Problem& problem) {
  const DType computed = problem.dtype == DType::Float64 ? DType::Float64 : DType::Float32;
  return Descriptor(CUDNN_BACKEND_CONVOLUTION_DESCRIPTOR)
      .set(CUDNN_ATTR_CONVOLUTION_COMP_TYPE, CUDNN_TYPE_DATA_TYPE, data_type(computed))
      .set(CUDNN_ATTR_CONVOLUTION_CONV_MODE, CUDNN_TYPE_CONVOLUTION_MODE, CUDNN_CROSS_CORRELATION)
      .set(CUDNN_ATTR_CONVOLUTION_SPATIAL_DIMS, CUDNN_TYPE_INT64, std::ssize(problem.strides))
      .set(CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS, CUDNN_TYPE_INT64, problem.paddings)
      .set(CUDNN_ATTR_CONVOLUTION_POST_PADDINGS, CUDNN_TYPE_INT64, problem.paddings)
      .set(CUDNN_ATTR_CONVOLUTION_DILATIONS, CUDNN_TYPE_INT64, problem.dilations)
      .set(CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES, CUDNN_TYPE_INT64, problem.strides)
      .finish();
}

bool rules_out(cudnnBackendNumericalNote_t note, const Problem& problem) {
  switch (note) {
    case CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC:
    case CUDNN_NUMERICAL_NOTE_REDUCED_PRECISION_REDUCTION:
    // These lose digits, or spread one NaN over a whole image.
    case CUDNN_NUMERICAL_NOTE_FFT:
    case CUDNN_NUMERICAL_NOTE_WINOGRAD:
      return true;
    case CUDNN_NUMERICAL_NOTE_DOWN_CONVERT_INPUTS:
      return problem.dtype != DType::BFloat16;
    case CUDNN_NUMERICAL_NOTE_TENSOR_CORE:
      return problem.dtype == DType::Float32 && !problem.tf32;
    default:
      return false;
  }
}

bool is_faithful(Descriptor& suggestion, const Problem& problem) {
  std::vector<Descriptor> engine =
      suggestion.parts(CUDNN_ATTR_ENGINECFG_ENGINE, CUDNN_BACKEND_ENGINE_DESCRIPTOR, 1);
  if (engine.empty()) return false;
  std::array<cudnnBackendNumericalNote_t, CUDNN_NUMERICAL_NOTE_TYPE_COUNT> notes{};
  const std::int64_t count = engine[0].get(CUDNN_ATTR_ENGINE_NUMERICAL_NOTE,
                                           CUDNN_TYPE_NUMERICAL_NOTE, notes.size(), notes.data());
  return engine[0].ok() && std::none_of(notes.begin(), notes.begin() + count,
                                        [&](auto note) { return rules_out(note, problem); });
}

/// Tensor cores want the channels last, so there is room to copy each factor, with padding.
std::int64_t most_workspace(const Problem& problem) {
  std::int64_t elements = 0;
  for (const Problem::Numbers& shape : problem.shapes) {
    elements += std::reduce(shape.begin(), shape.end(), std::int64_t{1}, std::multiplies());
  }
  return (std::int64_t{128} << 20) +
         2 * elements * static_cast<std::int64_t>(element_size(problem.dtype));
}

}  // namespace

Problem::Problem(const ConvolutionCall& call, bool allows_tf32)
    : shapes{{{call.window.images, call.window.channels},
              {call.filters, call.window.channels / call.groups},
              {call.window.images, call.filters}}},
      wanted(call.wanted),
      dtype(call.factors[0].dtype),
      adds(call.adds),
      tf32(allows_tf32) {
  // cuDNN takes two sides or three.
  const Window::Side& depth = call.window.sides[0];
  const bool flat = depth.size == 1 && depth.kernel == 1 && depth.padding == 0;
  for (const Window::Side& side : std::span(call.window.sides).subspan(flat ? 1 : 0)) {
    shapes[Pixels].push_back(side.size);
    shapes[Filters].push_back(side.kernel);
    shapes[Positions].push_back(side.out);
    strides.push_back(side.stride);
    paddings.push_back(side.padding);
    dilations.push_back(side.dilation);
  }
  for (std::size_t i = 0; i < 3; ++i) {
    const std::intptr_t address = reinterpret_cast<std::intptr_t>(call.factors[i].data) | 16;
    alignments[i] = address & -address;
  }
}

bool expressible(const ConvolutionShape& shape) {
  const auto& [window, filters, groups] = shape;
  // A transposed convolution's output padding can add more pixels than a stride skips.
  const auto regular = [](const Window::Side& side) {
    const std::int64_t padded = side.size + 2 * side.padding;
    return std::max({padded, side.stride, side.dilation}) <= INT32_MAX && padded >= side.reach() &&
           (padded - side.reach()) / side.stride + 1 == side.out;
  };
  // Many of its kernels index in 32 bits.
  return std::ranges::all_of(window.sides, regular) &&
         std::max({window.images * window.channels * window.pixels(),
                   filters * (window.channels / groups) * window.taps(),
                   window.images * filters * window.positions()}) <= INT32_MAX;
}

Descriptor operation_of(const Problem& problem) {
  const Operation& names = kOperations[problem.wanted];
  Descriptor operation(names.type);
  for (std::int64_t i = 0; i < 3; ++i) operation.set(names.factors[i], tensor_of(problem, i));
  operation.set(names.convolution, sliding_of(problem));
  const auto weigh = [&]<class S>(cudnnBackendAttributeType_t type, S one) {
    operation.set(names.alpha, type, one).set(names.beta, type, problem.adds ? one : S(0));
  };
  problem.dtype == DType::Float64 ? weigh(CUDNN_TYPE_DOUBLE, 1.0) : weigh(CUDNN_TYPE_FLOAT, 1.0F);
  return operation.finish();
}

Plan plan_for(cudnnHandle_t handle, const Problem& problem) {
  const Descriptor graph = Descriptor(CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR)
                               .set(CUDNN_ATTR_OPERATIONGRAPH_OPS, operation_of(problem))
                               .set(CUDNN_ATTR_OPERATIONGRAPH_HANDLE, CUDNN_TYPE_HANDLE, handle)
                               .finish();
  Descriptor advice = Descriptor(CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR)
                          .set(CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH, graph)
                          .set(CUDNN_ATTR_ENGINEHEUR_MODE, CUDNN_TYPE_HEUR_MODE, CUDNN_HEUR_MODE_A)
                          .finish();
  constexpr std::int64_t kMostSuggestions = 64;
  for (Descriptor& suggestion : advice.parts(
           CUDNN_ATTR_ENGINEHEUR_RESULTS, CUDNN_BACKEND_ENGINECFG_DESCRIPTOR, kMostSuggestions)) {
    if (!is_faithful(suggestion, problem)) continue;
    Plan plan{Descriptor(CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR)
                  .set(CUDNN_ATTR_EXECUTION_PLAN_HANDLE, CUDNN_TYPE_HANDLE, handle)
                  .set(CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG, suggestion)
                  .finish()};
    plan.kernel.get(CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE, CUDNN_TYPE_INT64, 1,
                    &plan.workspace_bytes);
    // The choice must not depend on how much memory happens to be free.
    if (lacks_memory(plan.kernel.status())) return plan;
    if (plan.kernel.ok() && plan.workspace_bytes <= most_workspace(problem)) return plan;
  }
  return {advice.refuse()};
}

bool lacks_memory(cudnnStatus_t status) {
  return status == CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED ||
         status == CUDNN_STATUS_INTERNAL_ERROR_HOST_ALLOCATION_FAILED;
}

}  // namespace shardgrad::detail::cuda::cudnn
