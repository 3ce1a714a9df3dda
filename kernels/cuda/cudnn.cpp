// Convolutions by cuDNN.

#include <map>

#include "shardgrad/kernels/cuda/cudnn_plan.h"
#include "shardgrad/kernels/cuda/images.h"
#include "shardgrad/runtime/cuda/gpu.h"
#include "shardgrad/runtime/cuda/watchdog.h"
#include "shardgrad/runtime/reporting/fail.h"

namespace shardgrad::detail::cuda {
namespace cudnn {
namespace {

std::string failure(const char* doing, cudnnStatus_t status) {
  return text("convolution: cuDNN failed to {}: {}", doing, cudnnGetErrorString(status));
}

/// cuDNN on one device. It takes one caller at a time, and is never destroyed.
class Context : Immovable {
 public:
  static Context& of(Device device) {
    static auto* const mutex = new std::mutex;
    static auto* const contexts = new std::map<int, Context>;
    const std::lock_guard lock(*mutex);
    return contexts->try_emplace(device.index, device).first->second;
  }

  explicit Context(Device device) : device_(device), stream_(Gpu::of(device).compute()) {
    const DeviceGuard guard(device);
    started_ = attempt("start", [&] { return cudnnCreate(&handle_); });
    if (started_ == CUDNN_STATUS_SUCCESS) started_ = cudnnSetStream(handle_, stream_);
  }

  cudnnStatus_t started() const { return started_; }

  std::shared_ptr<const Plan> plan(const Problem& problem) {
    const std::lock_guard lock(mutex_);
    if (const auto found = plans_.find(problem); found != plans_.end()) return found->second;
    const DeviceGuard guard(device_);
    std::shared_ptr<const Plan> made;
    attempt("choose a kernel", [&] {
      made = std::make_shared<const Plan>(plan_for(handle_, problem));
      return made->kernel.status();
    });
    if (plans_.size() == kMostPlans) plans_.clear();
    return plans_[problem] = made;
  }

  void run(const Plan& plan, const ConvolutionCall& call, void* workspace) {
    const std::array<std::int64_t, 3> ids{0, 1, 2};
    const std::array<void*, 3> data{call.factors[0].data, call.factors[1].data,
                                    call.factors[2].data};
    const Descriptor operands =
        Descriptor(CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR)
            .set(CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS, CUDNN_TYPE_INT64, ids)
            .set(CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS, CUDNN_TYPE_VOID_PTR, data)
            .set(CUDNN_ATTR_VARIANT_PACK_WORKSPACE, CUDNN_TYPE_VOID_PTR, workspace)
            .finish();
    // Beside the product, it may copy each factor and add up parts.
    Gpu::of(device_).pace(6);
    const std::lock_guard lock(mutex_);
    const DeviceGuard guard(device_);
    const cudnnStatus_t status = attempt("convolve", [&] {
      return operands.ok() ? cudnnBackendExecute(handle_, plan.kernel.raw(), operands.raw())
                           : operands.status();
    });
    if (status != CUDNN_STATUS_SUCCESS) throw Error(failure("convolve", status));
  }

 private:
  /// A program whose shapes keep changing would otherwise fill the host's memory.
  static constexpr std::size_t kMostPlans = 4096;

  /// Makes a call that may take memory of its own, and throws only if there is none.
  cudnnStatus_t attempt(const char* doing, FunctionRef<cudnnStatus_t()> call) const {
    cudnnStatus_t status = watch(doing, call);
    if (lacks_memory(status)) {
      cudaGetLastError();
      release_cache(device_);
      status = watch(doing, call);
    }
    if (lacks_memory(status)) throw OutOfMemory(failure(doing, status));
    return status;
  }

  Device device_;
  cudaStream_t stream_;
  cudnnHandle_t handle_ = nullptr;
  cudnnStatus_t started_;
  std::mutex mutex_;
  std::map<Problem, std::shared_ptr<const Plan>> plans_;
};

}  // namespace
}  // namespace cudnn

bool CudaImages::convolves(Device device) {
  const cudnnStatus_t status = cudnn::Context::of(device).started();
  if (status == CUDNN_STATUS_SUCCESS) return true;
  library().warn("cuDNN", cudnn::failure("start", status) + "; slower kernels take its place");
  return false;
}

bool CudaImages::convolve(Stream stream, const ConvolutionCall& call) {
  if (!cudnn::expressible(call)) return false;
  cudnn::Context& context = cudnn::Context::of(stream.device);
  const auto plan = context.plan({call, library().allow_tf32()});
  if (!plan->kernel.ok()) return false;
  const Scratch<std::byte> workspace(stream, plan->workspace_bytes);
  context.run(*plan, call, workspace.data());
  return true;
}

}  // namespace shardgrad::detail::cuda
