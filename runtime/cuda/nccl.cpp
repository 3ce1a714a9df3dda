// Gathers and reductions over NCCL. They run on a stream of their own, which events order against
// the kernels at both ends, so the host never waits for one.

#include <nccl.h>

#include <algorithm>
#include <cstdlib>
#include <map>
#include <set>
#include <thread>

#include "shardgrad/runtime/cuda/gpu.h"
#include "shardgrad/runtime/cuda/watchdog.h"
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

/// A thread's right to start transfers on a GPU, which one thread has at a time.
///
/// The collectives of all communicators must start in the same order on all their GPUs, or each
/// waits for another. One thread starts them in one order, but two race differently on each rank.
class TransferRight : Immovable {
 public:
  /// Every rank makes the call, and all throw if any lacks the right.
  TransferRight(Communicator& ranks, Device device) {
    {
      static auto* const holders = new std::map<int, std::weak_ptr<std::thread::id>>;
      static auto* const mutex = new std::mutex;
      const std::lock_guard lock(*mutex);
      std::weak_ptr<std::thread::id>& holder = (*holders)[device.index];
      thread_ = holder.lock();
      if (!thread_) thread_ = std::make_shared<std::thread::id>(std::this_thread::get_id());
      holder = thread_;
    }
    std::array<std::uint8_t, 1> taken{*thread_ != std::this_thread::get_id()};
    ranks.any(taken);
    if (taken[0] == 0) return;
    fail(
        "World: another thread has a World of several ranks on the same GPU, and their transfers "
        "could deadlock; make both Worlds on one thread, or give them different GPUs");
  }

 private:
  std::shared_ptr<std::thread::id> thread_;
};

/// From 2.22 on, NCCL connects each algorithm when a collective first picks it, by its size. That
/// takes memory, and in the middle of a step the allocator may hold all there is. A variable, which
/// NCCL reads once, is its only switch for this.
void connect_eagerly() {
  [[maybe_unused]] static const int once = setenv("NCCL_RUNTIME_CONNECT", "0", 0);
}

class NcclTransport final : public Transport {
 public:
  NcclTransport(Communicator& ranks, Device device)
      : ranks_(ranks), device_(device), gpu_(Gpu::of(device)), watchdog_(ranks) {
    require_distinct_gpus(ranks, device);
    if (ranks.size() > 1) right_.emplace(ranks, device);
    connect({ranks.size()});
  }

  ~NcclTransport() override {
    try {
      const Scoped polled(ranks_.background, this);
      gpu_.drain(gpu_.transfers());
      if (!comms_.empty()) report_late_errors();
      const DeviceGuard guard(device_);
      const Watched watched("disconnect from NCCL");
      for (const auto& [team, comm] : comms_) ncclCommDestroy(comm);
    } catch (const Error&) {
      for (const auto& [team, comm] : comms_) ncclCommAbort(comm);
    }
  }

  void connect(Team team) override {
    if (team.size == 1 || comms_.contains(team)) return;
    // NCCL must not make a communicator while another one's collective is running.
    gpu_.drain(gpu_.transfers());
    release_cache(device_);
    connect_eagerly();
    const DeviceGuard guard(device_);
    const int place = team.place_of(ranks_.rank());
    ncclUniqueId id{};
    if (place == 0) require("start", [&] { return ncclGetUniqueId(&id); });
    const std::vector<std::string> ids =
        ranks_.gather_texts(std::string(id.internal, place == 0 ? sizeof id.internal : 0));
    ids[team.mate(ranks_.rank(), 0)].copy(id.internal, sizeof id.internal);
    ncclComm_t comm = nullptr;
    require("connect the ranks", [&] { return ncclCommInitRank(&comm, team.size, id, place); });
    comms_[team] = comm;
    warm_up(team);
  }

  void follow_stream() override {
    if (comms_.empty()) return;
    gpu_.count(2);
    Event(device_, gpu_.compute()).precede(gpu_.transfers());
  }

  std::unique_ptr<Transfer> start(std::span<const Collective> collectives) override {
    const DeviceGuard guard(device_);
    auto transfer = std::make_unique<GpuTransfer>(gpu_);
    for (const Collective& collective : collectives) {
      if (collective.team.size > 1 && collective.section > 0) {
        transfer->sent_bytes += enqueue(collective);
      }
    }
    if (transfer->sent_bytes == 0) return transfer;
    gpu_.count(2 + static_cast<int>(collectives.size()));
    transfer->done.emplace(device_, gpu_.transfers());
    return transfer;
  }

  void exchange(Team team, std::span<const Delivery> sends,
                std::span<const Delivery> receives) override {
    if (team.size == 1) return;
    const DeviceGuard guard(device_);
    if (paired_.insert(team).second) connect_pairs(team);
    gpu_.pace(static_cast<int>(2 + sends.size() + receives.size()));
    follow_stream();
    enqueue(team, sends, receives);
    Event(device_, gpu_.transfers()).precede(gpu_.compute());
  }

  void advance() override {
    for (const auto& [team, comm] : comms_) {
      ncclResult_t state = ncclSuccess;
      require("report its state", ncclCommGetAsyncError(comm, &state));
      if (state != ncclInProgress) require("complete a transfer", state);
    }
  }

  bool needs_polling() const override { return false; }

 private:
  /// Returns the bytes that a ring would send. NCCL does not say what it does.
  std::uint64_t enqueue(const Collective& collective) {
    const std::size_t bytes = collective.section * element_size(collective.dtype);
    std::byte* all = collective.buffer;
    std::byte* own = all + collective.team.place_of(ranks_.rank()) * bytes;
    ncclComm_t comm = comms_.at(collective.team);
    if (collective.kind == Collective::Kind::Gather) {
      require("gather",
              [&] { return ncclAllGather(own, all, bytes, ncclUint8, comm, gpu_.transfers()); });
    } else {
      const ncclRedOp_t op = collective.kind == Collective::Kind::Sum ? ncclSum : ncclMax;
      const ncclDataType_t type = reduced_type(collective.dtype);
      require("reduce", [&] {
        return ncclReduceScatter(all, own, collective.section, type, op, comm, gpu_.transfers());
      });
    }
    return (collective.team.size - 1) * bytes;
  }

  void enqueue(Team team, std::span<const Delivery> sends, std::span<const Delivery> receives) {
    ncclComm_t comm = comms_.at(team);
    require("start an exchange", [] { return ncclGroupStart(); });
    for (const Delivery& one : sends) {
      require("send", [&] {
        return ncclSend(one.bytes.data(), one.bytes.size(), ncclUint8, one.place, comm,
                        gpu_.transfers());
      });
    }
    for (const Delivery& one : receives) {
      require("receive", [&] {
        return ncclRecv(one.bytes.data(), one.bytes.size(), ncclUint8, one.place, comm,
                        gpu_.transfers());
      });
    }
    require("exchange", [] { return ncclGroupEnd(); });
  }

  // Two ranks connect when they first exchange anything, whatever NCCL is told, which takes memory.
  void connect_pairs(Team team) {
    constexpr std::size_t kBytes = 256;
    gpu_.drain(gpu_.transfers());
    release_cache(device_);
    rehearse(kBytes * (team.size + 1), [&](std::byte* buffer) {
      std::vector<Delivery> sends, receives;
      for (int place = 0; place < team.size; ++place) {
        if (place == team.place_of(ranks_.rank())) continue;
        sends.push_back({place, {buffer, kBytes}});
        receives.push_back({place, {buffer + kBytes * (place + 1), kBytes}});
      }
      enqueue(team, sends, receives);
    });
  }

  // The other ranks have used this one's results, and may have read them with no error.
  void report_late_errors() {
    try {
      gpu_.synchronize();
    } catch (const Error& cause) {
      ranks_.end_job(cause.what());
    }
  }

  // The first collectives load their kernels, which takes memory. Just now all ranks are here, and
  // the allocator holds none to spare.
  void warm_up(Team team) {
    constexpr std::int64_t kSection = 32;
    rehearse(team.size * kSection * sizeof(float), [&](std::byte* buffer) {
      for (const auto kind : {Collective::Kind::Gather, Collective::Kind::Sum}) {
        enqueue({kind, team, buffer, kSection, DType::Float32});
      }
    });
  }

  /// Runs transfers on a buffer of their own, to their end.
  void rehearse(std::size_t bytes, FunctionRef<void(std::byte*)> transfers) {
    std::byte* buffer = nullptr;
    check(cudaMalloc(&buffer, bytes), "allocate memory");
    transfers(buffer);
    const Scoped polled(ranks_.background, this);
    gpu_.drain(gpu_.transfers());
    const Watched watched("free memory");
    cudaFree(buffer);
  }

  void require(const char* doing, FunctionRef<ncclResult_t()> call) {
    require(doing, watch(doing, call));
  }

  // The other ranks may be inside the same call, where no exception can reach them.
  void require(const char* doing, ncclResult_t result) {
    if (result == ncclSuccess) return;
    ranks_.end_job(text("NCCL failed to {} on cuda:{}: {} (NCCL_DEBUG=WARN says more)", doing,
                        device_.index, explain(result)));
  }

  Communicator& ranks_;
  Device device_;
  Gpu& gpu_;
  Watchdog watchdog_;
  std::optional<TransferRight> right_;
  std::map<Team, ncclComm_t> comms_;
  std::set<Team> paired_;
};

}  // namespace

std::unique_ptr<Transport> make_nccl_transport(Communicator& ranks, Device device) {
  return std::make_unique<NcclTransport>(ranks, device);
}

}  // namespace shardgrad::detail::cuda
