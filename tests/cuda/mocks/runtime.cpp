// The part of the CUDA runtime that the back end calls.

#include <cuda.h>

#include <cstdlib>
#include <cstring>
#include <map>
#include <memory>
#include <string_view>
#include <thread>

#include "machine.h"

/// Each recording is a point of its own: a wait keeps to the one that was the latest at its call.
struct CUevent_st {
  int device = 0;
  std::shared_ptr<bool> passed = std::make_shared<bool>(true);
  cudaStream_t stream = nullptr;
  std::uint64_t position = 0;

  /// Whether the device has plenty left to do when it passes the event.
  bool is_far_behind() const { return stream != nullptr && stream->enqueued - position >= 100; }
};

namespace {

using namespace mocks;

bool hold_back = false;

std::map<const std::byte*, std::size_t>& locked_memory() {
  static auto* const ranges = new std::map<const std::byte*, std::size_t>;
  return *ranges;
}

bool is_locked(const void* host) {
  const auto* address = static_cast<const std::byte*>(host);
  auto after = locked_memory().upper_bound(address);
  return after != locked_memory().begin() && (--after, address < after->first + after->second);
}

/// Begins a call that starts a context on the current device, if there is none, as nearly all do.
auto enter() {
  auto lock = lock_machine();
  counts().contexts |= 1U << current_device();
  return lock;
}

CUresult get_device(CUdevice* device, int ordinal) {
  *device = ordinal;
  return CUDA_SUCCESS;
}

CUresult get_context_state(CUdevice device, unsigned* flags, int* active) {
  const auto lock = lock_machine();
  *flags = 0;
  *active = static_cast<int>(counts().contexts >> device & 1U);
  return CUDA_SUCCESS;
}

/// Every other query finds that the device has made no progress.
cudaError_t query(const std::function<bool()>& done, const CUevent_st* event = nullptr) {
  const auto lock = enter();
  if (event == nullptr || !event->is_far_behind()) note_wait();
  hold_back = !hold_back;
  return (hold_back ? done() : run_until(done)) ? cudaSuccess : cudaErrorNotReady;
}

cudaError_t block(const std::function<bool()>& done, const CUevent_st* event = nullptr) {
  while (query(done, event) != cudaSuccess) std::this_thread::yield();
  return cudaSuccess;
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming)
extern "C" {

const char* cudaGetErrorString(cudaError_t error) {
  switch (error) {
    case cudaErrorNoDevice:
      return "no CUDA-capable device is detected";
    case cudaErrorInvalidDevice:
      return "invalid device ordinal";
    case cudaErrorInvalidConfiguration:
      return "invalid configuration argument";
    case cudaErrorInvalidResourceHandle:
      return "a stream or an event of another device";
    case cudaErrorInvalidDevicePointer:
      return "memory that is not the current device's";
    case cudaErrorNoKernelImageForDevice:
      return "no kernel image is available for execution on the device";
    default:
      return "invalid argument";
  }
}

cudaError_t cudaGetLastError() { return cudaSuccess; }

cudaError_t cudaGetDeviceCount(int* count) {
  *count = device_count();
  return *count > 0 ? cudaSuccess : cudaErrorNoDevice;
}

cudaError_t cudaGetDevice(int* device) {
  *device = current_device();
  return cudaSuccess;
}

cudaError_t cudaSetDevice(int device) {
  if (device < 0 || device >= device_count()) return cudaErrorInvalidDevice;
  current_device() = device;
  enter();
  return cudaSuccess;
}

#if CUDART_VERSION >= 12050
cudaError_t cudaGetDriverEntryPointByVersion(const char* symbol, void** function,
                                             unsigned /*version*/, unsigned long long /*flags*/,
                                             cudaDriverEntryPointQueryResult* found) {
#else
cudaError_t cudaGetDriverEntryPoint(const char* symbol, void** function,
                                    unsigned long long /*flags*/,
                                    cudaDriverEntryPointQueryResult* found) {
#endif
  enter();
  const std::string_view name = symbol;
  *function = name == "cuDeviceGet"                  ? reinterpret_cast<void*>(get_device)
              : name == "cuDevicePrimaryCtxGetState" ? reinterpret_cast<void*>(get_context_state)
                                                     : nullptr;
  *found = *function != nullptr ? cudaDriverEntryPointSuccess : cudaDriverEntryPointSymbolNotFound;
  return cudaSuccess;
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* prop, int device) {
  *prop = {};
  prop->totalGlobalMem = capacity();
  prop->uuid.bytes[sizeof prop->uuid.bytes - 1] = static_cast<char>(device);
  return cudaSuccess;
}

cudaError_t cudaMalloc(void** pointer, size_t size) {
  const auto lock = enter();
  note_wait();
  *pointer = allocate(current_device(), size);
  return *pointer != nullptr ? cudaSuccess : cudaErrorMemoryAllocation;
}

cudaError_t cudaFree(void* pointer) {
  block([] { return idle(current_device()); });
  const auto lock = enter();
  resolve(pointer, 0, current_device());
  release(pointer);
  return cudaSuccess;
}

cudaError_t cudaHostAlloc(void** host, size_t size, unsigned /*flags*/) {
  const auto lock = enter();
  note_wait();
  *host = std::aligned_alloc(256, (size + 255) / 256 * 256);
  if (!skips_work()) std::memset(*host, 0xff, size);
  locked_memory()[static_cast<std::byte*>(*host)] = size;
  return cudaSuccess;
}

cudaError_t cudaFreeHost(void* host) {
  const auto lock = enter();
  if (!idle(current_device())) crash("the host's memory was freed while a kernel may use it");
  if (locked_memory().erase(static_cast<std::byte*>(host)) == 0) return cudaErrorInvalidValue;
  std::free(host);
  return cudaSuccess;
}

cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t count, cudaMemcpyKind kind,
                            cudaStream_t stream) {
  const auto lock = enter();
  const bool up = kind == cudaMemcpyHostToDevice;
  if (!up && kind != cudaMemcpyDeviceToHost) return cudaErrorInvalidValue;
  if (stream->device != current_device()) return cudaErrorInvalidResourceHandle;
  if (owner_of(up ? to : from) != current_device()) return cudaErrorInvalidDevicePointer;
  if (!is_locked(up ? from : to)) note_wait();
  enqueue_work(stream, {"cudaMemcpyAsync", static_cast<std::int64_t>(count)}, [=] {
    std::memcpy(up ? resolve(to, count, stream->device) : to,
                up ? from : resolve(from, count, stream->device), count);
    return true;
  });
  return cudaSuccess;
}

cudaError_t cudaDeviceGetStreamPriorityRange(int* least, int* greatest) {
  *least = 0;
  *greatest = -5;
  return cudaSuccess;
}

cudaError_t cudaStreamCreateWithPriority(cudaStream_t* stream, unsigned flags, int priority) {
  if (flags != cudaStreamNonBlocking) return cudaErrorInvalidValue;  // there is no stream 0 here
  const auto lock = enter();
  *stream = make_stream(priority < 0);
  return cudaSuccess;
}

cudaError_t cudaStreamQuery(cudaStream_t stream) {
  return query([=] { return stream->tasks.empty(); });
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  return block([=] { return stream->tasks.empty(); });
}

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned /*flags*/) {
  const auto lock = enter();
  enqueue(stream, [passed = event->passed] { return *passed; });
  return cudaSuccess;
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned /*flags*/) {
  enter();
  *event = new CUevent_st{current_device()};
  return cudaSuccess;
}

cudaError_t cudaEventDestroy(cudaEvent_t event) {
  enter();
  delete event;
  return cudaSuccess;
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
  const auto lock = enter();
  if (event->device != stream->device) return cudaErrorInvalidResourceHandle;
  event->passed = std::make_shared<bool>(false);
  event->stream = stream;
  event->position = stream->enqueued;
  enqueue(stream, [passed = event->passed] { return *passed = true; });
  return cudaSuccess;
}

cudaError_t cudaEventQuery(cudaEvent_t event) {
  return query([=] { return *event->passed; }, event);
}

cudaError_t cudaEventSynchronize(cudaEvent_t event) {
  return block([=] { return *event->passed; }, event);
}

}  // extern "C"
// NOLINTEND(readability-identifier-naming)
