// Gathers and reductions over NCCL. They run on a stream of their own, which events order against
// the kernels at both ends, so the host never waits for one.

#include <nccl.h>

#include <algorithm>

#include "shardgrad/runtime/cuda/gpu.h"
#include "shardgrad/runtime/ranks/communicator.h"
#include "shardgrad/runtime/reporting/fail.h"

namespace shardgrad::detail::cuda {
namespace {

ncclDataType_t summed_type(DType dtype) {
  switch (dtype) {
    case DType::Int64:
      return ncclInt64;
    case DType::Float32:
      return ncclFloat32;
    case DType::Float64:
      return ncclFloat64;
    case DType::Bool:
    case DType::BFloat16:
      break;
  }
  fail("reduce: {} cannot be summed over ranks", traits_of(dtype).name);
}

std::string explain(ncclResult_t result) {
  return text("{} {}", ncclGetErrorString(result), ncclGetLastError(nullptr));
}

/// Marks the point that a stream had reached when this was made.
class Event : Immovable {
 public:
  explicit Event(cudaStream_t stream) {
    check(cudaEventCreateWithFlags(&event_, cudaEventDisableTiming), "create an event");
    check(cudaEventRecord(event_, stream), "record an event");
  }
  ~Event() { cudaEventDestroy(event_); }

  /// Holds back all later work of `stream` until that point is passed.
  void precede(cudaStream_t stream) const {
    check(cudaStreamWaitEvent(stream, event_, cudaEventWaitDefault), "order two streams");
  }

 private:
  cudaEvent_t event_ = nullptr;
};

class NcclTransfer final : public Transfer {
 public:
  explicit NcclTransfer(const Gpu& gpu) : compute_(gpu.compute()), done_(gpu.transfers()) {}

  void finish() override { done_.precede(compute_); }

 private:
  cudaStream_t compute_;
  Event done_;
};

/// NCCL may hang if two ranks share a GPU.
void require_distinct_gpus(Communicator& ranks, Device device) {
  cudaDeviceProp properties{};
  check(cudaGetDeviceProperties(&properties, device.index), "identify a device");
  const std::vector<std::string> ids =
      ranks.gather_texts(std::string(properties.uuid.bytes, sizeof properties.uuid.bytes));
  for (auto id = ids.begin(); id != ids.end(); ++id) {
    const auto first = std::find(ids.begin(), id, *id);
    if (first == id) continue;
    fail(
        "World: ranks {} and {} are on one GPU, which NCCL does not support; start at most one "
        "rank a GPU, or use the CPU",
        first - ids.begin(), id - ids.begin());
  }
}

class NcclTransport final : public Transport {
 public:
  NcclTransport(Communicator& ranks, Device device)
      : ranks_(ranks), device_(device), gpu_(Gpu::of(device)) {
    require_distinct_gpus(ranks, device);
    ncclUniqueId id{};
    if (ranks.rank() == 0) require(ncclGetUniqueId(&id), "start");
    ranks.broadcast(std::as_writable_bytes(std::span(&id, 1)), 0);
    require(ncclCommInitRank(&comm_, ranks.size(), id, ranks.rank()), "connect the ranks");
    gpu_.join(ranks);
  }

  ~NcclTransport() override {
    try {
      const Scoped watched(ranks_.transport, this);
      gpu_.drain(gpu_.transfers());
      ncclCommDestroy(comm_);
    } catch (const Error&) {
      ncclCommAbort(comm_);
    }
    gpu_.leave(ranks_);
  }

  std::unique_ptr<Transfer> all_gather(std::byte* buffer, std::int64_t section,
                                       DType dtype) override {
    const std::size_t bytes = static_cast<std::size_t>(section) * element_size(dtype);
    return start("gather", [&] {
      return ncclAllGather(buffer + ranks_.rank() * bytes, buffer, bytes, ncclUint8, comm_,
                           gpu_.transfers());
    });
  }

  std::unique_ptr<Transfer> reduce_scatter(std::byte* buffer, std::int64_t section,
                                           DType dtype) override {
    const auto count = static_cast<std::size_t>(section);
    const ncclDataType_t type = summed_type(dtype);
    return start("reduce", [&] {
      return ncclReduceScatter(buffer, buffer + ranks_.rank() * count * element_size(dtype), count,
                               type, ncclSum, comm_, gpu_.transfers());
    });
  }

  void advance() override {
    ncclResult_t state = ncclSuccess;
    require(ncclCommGetAsyncError(comm_, &state), "report its state");
    if (state != ncclInProgress) require(state, "complete a transfer");
  }

 private:
  // The other ranks may be inside the same call, where no exception can reach them.
  void require(ncclResult_t result, const char* doing) {
    if (result == ncclSuccess) return;
    ranks_.end_job(text("NCCL failed to {} on cuda:{}: {} (NCCL_DEBUG=WARN says more)", doing,
                        device_.index, explain(result)));
  }

  template <class Enqueue>
  std::unique_ptr<Transfer> start(const char* doing, Enqueue enqueue) {
    const DeviceGuard guard(device_);
    Event(gpu_.compute()).precede(gpu_.transfers());
    require(enqueue(), doing);
    return std::make_unique<NcclTransfer>(gpu_);
  }

  Communicator& ranks_;
  Device device_;
  Gpu& gpu_;
  ncclComm_t comm_ = nullptr;
};

}  // namespace

std::unique_ptr<Transport> make_nccl_transport(Communicator& ranks, Device device) {
  return std::make_unique<NcclTransport>(ranks, device);
}

}  // namespace shardgrad::detail::cuda
