// Gathers and reductions over NCCL. They run on a stream of their own, which events order against
// the kernels at both ends, so the host never waits for one.

#include <nccl.h>

#include <algorithm>
#include <map>

#include "shardgrad/runtime/cuda/gpu.h"
#include "shardgrad/runtime/ranks/communicator.h"
#include "shardgrad/runtime/reporting/fail.h"

namespace shardgrad::detail::cuda {
namespace {

ncclDataType_t reduced_type(DType dtype) {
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
  fail("reduce: {} cannot be combined over ranks", traits_of(dtype).name);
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
    connect({ranks.size()});
    gpu_.join(ranks);
  }

  ~NcclTransport() override {
    try {
      const Scoped watched(ranks_.background, this);
      gpu_.drain(gpu_.transfers());
      for (const auto& [team, comm] : comms_) ncclCommDestroy(comm);
    } catch (const Error&) {
      for (const auto& [team, comm] : comms_) ncclCommAbort(comm);
    }
    gpu_.leave(ranks_);
  }

  void connect(Team team) override {
    if (comms_.contains(team)) return;
    // NCCL must not make a communicator while another one's collective is running.
    gpu_.drain(gpu_.transfers());
    const DeviceGuard guard(device_);
    const int place = team.place_of(ranks_.rank());
    ncclUniqueId id{};
    if (place == 0) require(ncclGetUniqueId(&id), "start");
    const std::vector<std::string> ids =
        ranks_.gather_texts(std::string(id.internal, place == 0 ? sizeof id.internal : 0));
    ids[team.mate(ranks_.rank(), 0)].copy(id.internal, sizeof id.internal);
    ncclComm_t comm = nullptr;
    require(ncclCommInitRank(&comm, team.size, id, place), "connect the ranks");
    comms_[team] = comm;
  }

  void follow_stream() override {
    const DeviceGuard guard(device_);
    Event(gpu_.compute()).precede(gpu_.transfers());
  }

  std::unique_ptr<Transfer> start(std::span<const Collective> collectives) override {
    const DeviceGuard guard(device_);
    std::uint64_t sent_bytes = 0;
    for (const auto& [kind, team, buffer, section, dtype] : collectives) {
      const std::size_t bytes = section * element_size(dtype);
      std::byte* own = buffer + team.place_of(ranks_.rank()) * bytes;
      ncclComm_t comm = comms_.at(team);
      if (kind == Collective::Kind::Gather) {
        require(ncclAllGather(own, buffer, bytes, ncclUint8, comm, gpu_.transfers()), "gather");
      } else {
        const ncclRedOp_t op = kind == Collective::Kind::Sum ? ncclSum : ncclMax;
        require(ncclReduceScatter(buffer, own, section, reduced_type(dtype), op, comm,
                                  gpu_.transfers()),
                "reduce");
      }
      sent_bytes += (team.size - 1) * bytes;  // as in a ring; NCCL does not say
    }
    auto transfer = std::make_unique<NcclTransfer>(gpu_);
    transfer->sent_bytes = sent_bytes;
    return transfer;
  }

  void advance() override {
    for (const auto& [team, comm] : comms_) {
      ncclResult_t state = ncclSuccess;
      require(ncclCommGetAsyncError(comm, &state), "report its state");
      if (state != ncclInProgress) require(state, "complete a transfer");
    }
  }

  bool needs_polling() const override { return false; }

 private:
  // The other ranks may be inside the same call, where no exception can reach them.
  void require(ncclResult_t result, const char* doing) {
    if (result == ncclSuccess) return;
    ranks_.end_job(text("NCCL failed to {} on cuda:{}: {} (NCCL_DEBUG=WARN says more)", doing,
                        device_.index, explain(result)));
  }

  Communicator& ranks_;
  Device device_;
  Gpu& gpu_;
  std::map<Team, ncclComm_t> comms_;
};

}  // namespace

std::unique_ptr<Transport> make_nccl_transport(Communicator& ranks, Device device) {
  return std::make_unique<NcclTransport>(ranks, device);
}

}  // namespace shardgrad::detail::cuda
