#include "shardgrad/runtime/cuda/gpu.h"

#include <algorithm>
#include <cstring>
#include <map>

#include "shardgrad/runtime/cuda/watchdog.h"
#include "shardgrad/runtime/reporting/fail.h"

namespace shardgrad::detail::cuda {

void check(cudaError_t status, const char* doing) {
  if (status == cudaSuccess) return;
  fail("cuda: failed to {}: {}", doing, cudaGetErrorString(status));
}

Event::Event(Device device, cudaStream_t stream) : device_(device) {
  const DeviceGuard guard(device);
  const Watched watched("record an event");
  check(cudaEventCreateWithFlags(&event_, cudaEventDisableTiming), "create an event");
  check(cudaEventRecord(event_, stream), "record an event");
}

Event::~Event() {
  try {
    const DeviceGuard guard(device_);
    cudaEventDestroy(event_);
  } catch (const std::exception&) {
    // The device has failed, or the process is ending.
  }
}

void Event::precede(cudaStream_t stream) const {
  const DeviceGuard guard(device_);
  const Watched watched("order two streams");
  check(cudaStreamWaitEvent(stream, event_, cudaEventWaitDefault), "order two streams");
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
  const DeviceGuard guard(device_);
  Communicator* driven = Watchdog::driven();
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

std::unique_ptr<Gpu::Mark> Gpu::mark() {
  return std::unique_ptr<Mark>(new Mark{arrivals_.added(), Event(device_, compute_)});
}

void Gpu::reach(const Mark& mark) {
  wait(mark.event.get(), cudaEventQuery, cudaEventSynchronize);
  arrivals_.run(mark.arrivals);
}

void Gpu::pace(int commands) {
  count(commands);
  if (unmarked_ < kCommandsAMark) return;
  std::unique_ptr<Mark> point = mark();
  {
    const std::lock_guard lock(mutex_);
    unmarked_ = 0;
    marks_.push_back(std::move(point));
    if (marks_.size() <= kMarks) return;
    point = std::move(marks_.front());
    marks_.pop_front();
  }
  reach(*point);
}

void Gpu::enqueue(const char* doing, FunctionRef<cudaError_t()> call) {
  pace(1);
  const DeviceGuard guard(device_);
  cudaError_t status = watch(doing, call);
  // A kernel's code is loaded at its first launch, which takes memory.
  if (status == cudaErrorMemoryAllocation) {
    cudaGetLastError();
    release_cache(device_);
    status = watch(doing, call);
  }
  check(status, doing);
}

// A copy from ordinary memory may wait for the stream. These wait only when the GPU is a whole
// ring of stages behind.
void Gpu::upload(std::byte* to, const void* from, std::size_t bytes) {
  const DeviceGuard guard(device_);
  const std::lock_guard lock(upload_mutex_);
  // To lock memory may wait for the device, so the whole ring is locked at once.
  if (ring_ == nullptr) {
    const Watched watched("lock host memory");
    check(cudaHostAlloc(&ring_, copied_.size() * kStageBytes, cudaHostAllocDefault),
          "lock host memory");
  }
  for (std::size_t done = 0; done < bytes;) {
    if (staged_bytes_ == kStageBytes) {
      pace(1);
      copied_[stage_].emplace(device_, compute_);
      const std::size_t next = (stage_ + 1) % copied_.size();
      if (const std::optional<Event>& copied = copied_[next]) {
        wait(copied->get(), cudaEventQuery, cudaEventSynchronize);
      }
      stage_ = next;
      staged_bytes_ = 0;
    }
    const std::size_t part = std::min(bytes - done, kStageBytes - staged_bytes_);
    std::byte* staged = ring_ + stage_ * kStageBytes + staged_bytes_;
    std::memcpy(staged, static_cast<const std::byte*>(from) + done, part);
    enqueue("upload", [&] {
      return cudaMemcpyAsync(to + done, staged, part, cudaMemcpyHostToDevice, compute_);
    });
    done += part;
    staged_bytes_ += (part + 255) / 256 * 256;
  }
}

void Gpu::drain(cudaStream_t stream) { wait(stream, cudaStreamQuery, cudaStreamSynchronize); }

void Gpu::synchronize() {
  const std::uint64_t due = arrivals_.added();
  drain(compute_);
  arrivals_.run(due);
  const std::lock_guard lock(mutex_);
  const IndexFault fault = fault_->op != nullptr ? std::exchange(*fault_, {}) : IndexFault{};
  // A recomputation that went astray may lead to a bad index, and is then the cause.
  if (const std::exception_ptr failure = arrivals_.take_failure()) {
    try {
      std::rethrow_exception(failure);
    } catch (const std::exception& cause) {
      fail(
          "{}; cuda:{} found this in an earlier call and reports it late, so discard what it has "
          "computed since, such as gradients and the weights that were stepped with them",
          cause.what(), device_.index);
    }
  }
  if (fault.op == nullptr) return;
  fail(
      "{}: index {} is out of range for a size of {}; cuda:{} skipped it in an earlier "
      "call, since a GPU reports only when the host next waits for it",
      fault.op, fault.index, fault.length, device_.index);
}

void Gpu::report() {
  if (arrivals_.failed() || std::atomic_ref(fault_->claimed).load() != 0) synchronize();
}

}  // namespace shardgrad::detail::cuda
