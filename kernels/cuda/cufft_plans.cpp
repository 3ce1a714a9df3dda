#include "shardgrad/kernels/cuda/cufft_plans.h"

#include <cufft.h>

#include <list>
#include <mutex>
#include <tuple>

#include "shardgrad/kernels/cuda/backend.h"
#include "shardgrad/runtime/cuda/gpu.h"
#include "shardgrad/runtime/cuda/watchdog.h"
#include "shardgrad/runtime/reporting/fail.h"

namespace shardgrad::detail::cuda {
namespace {

using Kind = FourierCall::Kind;

/// A plan holds tables in the GPU's memory, so only the latest are kept.
constexpr std::size_t kMostPlans = 64;

struct FourierPlan {
  /// The GPU, the type, the length and the number of rows.
  using Key = std::tuple<int, cufftType, long long, long long>;

  Key key;
  cufftHandle handle = 0;
  std::size_t workspace = 0;
};

void require_of_cufft(const char* op, const char* doing, cufftResult status) {
  if (status == CUFFT_SUCCESS) return;
  const std::string message =
      text("{}: cuFFT failed to {}, with status {}", op, doing, static_cast<int>(status));
  if (status == CUFFT_ALLOC_FAILED) throw OutOfMemory(message);
  throw Error(message);
}

cufftResult make_plan(FourierPlan& plan) {
  auto [device, type, length, rows] = plan.key;
  cufftResult status = cufftCreate(&plan.handle);
  if (status != CUFFT_SUCCESS) return status;
  status = cufftSetAutoAllocation(plan.handle, 0);
  if (status == CUFFT_SUCCESS) {
    status = cufftMakePlanMany64(plan.handle, 1, &length, nullptr, 1, 0, nullptr, 1, 0, type, rows,
                                 &plan.workspace);
  }
  if (status != CUFFT_SUCCESS) cufftDestroy(plan.handle);
  return status;
}

/// The device must be current, and the caller alone in cuFFT.
const FourierPlan& plan_for(const char* op, Device device, const FourierPlan::Key& key) {
  static auto* const plans = new std::list<FourierPlan>;
  const auto found = std::find_if(plans->begin(), plans->end(),
                                  [&](const FourierPlan& plan) { return plan.key == key; });
  if (found != plans->end()) {
    plans->splice(plans->begin(), *plans, found);
    return plans->front();
  }
  if (plans->size() == kMostPlans) {
    const Device owner = Device::cuda(std::get<0>(plans->back().key));
    Gpu::of(owner).drain(Gpu::of(owner).compute());
    const DeviceGuard guard(owner);
    cufftDestroy(plans->back().handle);
    plans->pop_back();
  }
  FourierPlan plan{key};
  const auto make = [&] { return make_plan(plan); };
  cufftResult status = watch("make a plan", make);
  // It also reports a lack of memory as an internal error.
  if (status == CUFFT_ALLOC_FAILED || status == CUFFT_INTERNAL_ERROR) {
    cudaGetLastError();
    release_cache(device);
    status = watch("make a plan", make);
  }
  require_of_cufft(op, "make a plan", status);
  return plans->emplace_front(plan);
}

cufftType type_for(Kind kind, bool wide) {
  if (kind == Kind::FromReal) return wide ? CUFFT_D2Z : CUFFT_R2C;
  if (kind == Kind::ToReal) return wide ? CUFFT_Z2D : CUFFT_C2R;
  return wide ? CUFFT_Z2Z : CUFFT_C2C;
}

cufftResult execute(const FourierPlan& plan, int direction, Span in, Span out) {
  using Narrow = cufftComplex;
  using Wide = cufftDoubleComplex;
  switch (std::get<cufftType>(plan.key)) {
    case CUFFT_R2C:
      return cufftExecR2C(plan.handle, in.as<float>(), out.as<Narrow>());
    case CUFFT_D2Z:
      return cufftExecD2Z(plan.handle, in.as<double>(), out.as<Wide>());
    case CUFFT_C2R:
      return cufftExecC2R(plan.handle, in.as<Narrow>(), out.as<float>());
    case CUFFT_Z2D:
      return cufftExecZ2D(plan.handle, in.as<Wide>(), out.as<double>());
    case CUFFT_C2C:
      return cufftExecC2C(plan.handle, in.as<Narrow>(), out.as<Narrow>(), direction);
    case CUFFT_Z2Z:
      return cufftExecZ2Z(plan.handle, in.as<Wide>(), out.as<Wide>(), direction);
  }
  return CUFFT_INVALID_TYPE;
}

}  // namespace

void transform_rows(Stream stream, const FourierCall& call, Span in, Span out) {
  // A length with a large prime factor takes several kernels.
  Gpu& gpu = Gpu::of(stream.device);
  gpu.pace(8);
  static auto* const mutex = new std::mutex;
  const std::lock_guard lock(*mutex);
  const DeviceGuard guard(stream.device);
  const FourierPlan& plan =
      plan_for(call.op, stream.device,
               {stream.device.index, type_for(call.kind, in.dtype == DType::Float64),
                call.axis.length, call.axis.outer * call.axis.inner});
  const Scratch<std::byte> workspace(stream, std::max<std::int64_t>(plan.workspace, 1));
  require_of_cufft(call.op, "take a stream", cufftSetStream(plan.handle, gpu.compute()));
  require_of_cufft(call.op, "take its workspace", cufftSetWorkArea(plan.handle, workspace.data()));
  const int direction = call.kind == Kind::Forward ? CUFFT_FORWARD : CUFFT_INVERSE;
  require_of_cufft(call.op, "transform",
                   watch("transform", [&] { return execute(plan, direction, in, out); }));
}

}  // namespace shardgrad::detail::cuda
