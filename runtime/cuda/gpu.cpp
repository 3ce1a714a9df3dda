#include "shardgrad/runtime/cuda/gpu.h"

#include <algorithm>
#include <cstring>
#include <map>

#include "shardgrad/runtime/ranks/communicator.h"
#include "shardgrad/runtime/reporting/fail.h"

namespace shardgrad::detail::cuda {

void check(cudaError_t status, const char* doing) {
  if (status == cudaSuccess) return;
  fail("cuda: failed to {}: {}", doing, cudaGetErrorString(status));
}

DeviceGuard::DeviceGuard(Device device) : wanted_(device.index) {
  check(cudaGetDevice(&previous_), "find the current device");
  if (previous_ != wanted_) check(cudaSetDevice(wanted_), "select a device");
}

DeviceGuard::~DeviceGuard() {
  if (previous_ != wanted_) cudaSetDevice(previous_);
}

Gpu& Gpu::of(Device device) {
  static auto* const gpus = new std::map<int, Gpu>;
  static auto* const mutex = new std::mutex;
  const std::lock_guard lock(*mutex);
  return gpus->try_emplace(device.index, device).first->second;
}

Gpu::Gpu(Device device) : device_(device) {
  const DeviceGuard guard(device);
  int least = 0;
  int greatest = 0;
  check(cudaDeviceGetStreamPriorityRange(&least, &greatest), "start a device");
  check(cudaStreamCreateWithPriority(&compute_, cudaStreamNonBlocking, least), "create a stream");
  // Other ranks wait for a collective, so it goes ahead of this rank's kernels.
  check(cudaStreamCreateWithPriority(&transfers_, cudaStreamNonBlocking, greatest),
        "create a stream");
  void* memory = nullptr;
  check(cudaHostAlloc(&memory, sizeof(IndexFault), cudaHostAllocMapped), "lock host memory");
  fault_ = new (memory) IndexFault;
}

// A collective that failed may never end, and a blocked thread would starve MPI. So the thread
// that drives a job polls, with the job's timeout.
template <class Handle>
void Gpu::wait(Handle handle, cudaError_t (*query)(Handle), cudaError_t (*block)(Handle)) {
  Communicator* driven = nullptr;
  {
    const std::lock_guard lock(mutex_);
    for (const auto& [ranks, thread] : joined_) {
      if (thread == std::this_thread::get_id()) driven = ranks;
    }
  }
  cudaError_t status = cudaSuccess;
  if (driven == nullptr) {
    status = block(handle);
  } else {
    const auto describe = [&] { return text("its GPU, cuda:{}", device_.index); };
    const FunctionRef<std::string()> description(describe);
    const Scoped waiting(driven->waiting_for, &description);
    driven->wait([&] { return (status = query(handle)) != cudaErrorNotReady; });
  }
  check(status, "run the work that was enqueued");
}

// A copy from ordinary memory may wait for the stream. These wait only when the GPU is a whole
// ring of stages behind.
void Gpu::upload(std::byte* to, const void* from, std::size_t bytes) {
  const DeviceGuard guard(device_);
  const std::lock_guard lock(upload_mutex_);
  for (std::size_t done = 0; done < bytes;) {
    if (staged_bytes_ == kStageBytes) {
      check(cudaEventRecord(stages_[stage_].copied, compute_), "record an event");
      const std::size_t next = (stage_ + 1) % stages_.size();
      if (stages_[next].copied != nullptr) {
        wait(stages_[next].copied, cudaEventQuery, cudaEventSynchronize);
      }
      stage_ = next;
      staged_bytes_ = 0;
    }
    Stage& stage = stages_[stage_];
    if (stage.data == nullptr) {
      check(cudaEventCreateWithFlags(&stage.copied, cudaEventDisableTiming), "create an event");
      check(cudaHostAlloc(&stage.data, kStageBytes, cudaHostAllocDefault), "lock host memory");
    }
    const std::size_t part = std::min(bytes - done, kStageBytes - staged_bytes_);
    std::byte* staged = stage.data + staged_bytes_;
    std::memcpy(staged, static_cast<const std::byte*>(from) + done, part);
    check(cudaMemcpyAsync(to + done, staged, part, cudaMemcpyHostToDevice, compute_), "upload");
    done += part;
    staged_bytes_ += (part + 255) / 256 * 256;
  }
}

void Gpu::drain(cudaStream_t stream) { wait(stream, cudaStreamQuery, cudaStreamSynchronize); }

void Gpu::synchronize() {
  drain(compute_);
  const std::lock_guard lock(mutex_);
  if (fault_->op == nullptr) return;
  const IndexFault fault = std::exchange(*fault_, {});
  fail(
      "{}: index {} is out of range for a size of {}; cuda:{} skipped it in an earlier "
      "call, since a GPU reports only when the host next waits for it",
      fault.op, fault.index, fault.length, device_.index);
}

void Gpu::join(Communicator& ranks) {
  const std::lock_guard lock(mutex_);
  joined_.emplace_back(&ranks, std::this_thread::get_id());
}

void Gpu::leave(Communicator& ranks) {
  const std::lock_guard lock(mutex_);
  joined_.erase(std::find_if(joined_.begin(), joined_.end(),
                             [&](const auto& entry) { return entry.first == &ranks; }));
}

}  // namespace shardgrad::detail::cuda
