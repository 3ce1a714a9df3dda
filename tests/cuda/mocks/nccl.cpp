// NCCL's collectives as MPI messages between all pairs of ranks.

#include <nccl.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <cstring>
#include <memory>
#include <set>
#include <string_view>
#include <thread>
#include <utility>
#include <vector>

#include "machine.h"
#include "shardgrad/runtime/mpi/mpi_api.h"

struct ncclComm {  // NOLINT(readability-identifier-naming)
  int device = 0;
  int rank = 0;
  int tag = 0;
  std::vector<int> members;  ///< Their ranks in MPI_COMM_WORLD.
  int in_flight = 0;
  /// For short collectives, and for long ones.
  std::array<bool, 2> connected{};
  /// The peers that it has exchanged with.
  std::set<int> paired{};
  /// The thread that launched on it last.
  std::thread::id launcher{};
};

namespace {

using namespace mocks;
using Bytes = std::vector<std::byte>;

constexpr std::size_t kLongBytes = std::size_t{64} << 10;

std::set<ncclComm_t>& live_comms() {
  static auto* const comms = new std::set<ncclComm_t>;
  return *comms;
}

/// Whether an algorithm connects only when a collective first picks it, as from NCCL 2.22 on.
bool connects_lazily() {
  static const char* const setting = std::getenv("NCCL_RUNTIME_CONNECT");
  static const bool lazily = setting == nullptr || std::string_view(setting) != "0";
  return lazily;
}

/// Launches on several communicators need one order on all devices. Two threads give them none.
void check_order(ncclComm& comm) {
  comm.launcher = std::this_thread::get_id();
  for (const ncclComm* other : live_comms()) {
    if (other->device == comm.device && other->launcher != std::thread::id() &&
        other->launcher != comm.launcher) {
      crash("two threads launch on communicators of one device, in no order that others share");
    }
  }
}

/// A communicator does this when it is made, and again for each algorithm that connects lazily.
bool make_connections() {
  while (faults().network_stalled) std::this_thread::sleep_for(std::chrono::milliseconds(10));
  const auto lock = lock_machine();
  return take_workspace();
}

/// What a unique id holds.
struct Rendezvous {
  int root;
  int tag;
};

std::size_t size_of(ncclDataType_t type) {
  return type == ncclUint8 ? 1 : type == ncclFloat32 ? 4 : 8;
}

template <class T, ncclRedOp_t op>
void combine(std::byte* into, const Bytes& other) {
  for (std::size_t i = 0; i < other.size() / sizeof(T); ++i) {
    T& own = reinterpret_cast<T*>(into)[i];
    const T value = reinterpret_cast<const T*>(other.data())[i];
    own = op == ncclSum ? own + value : std::max(own, value);
  }
}

template <class Integer, ncclRedOp_t op>
auto combiner(ncclDataType_t type) {
  return type == ncclFloat32   ? combine<float, op>
         : type == ncclFloat64 ? combine<double, op>
                               : combine<Integer, op>;
}

/// Starts an operation's messages if the network lets it, and says whether all have arrived.
template <class Operation>
bool has_arrived(Operation& operation) {
  if (faults().network_broken || faults().network_stalled) return false;
  std::vector<MPI_Request>& requests = operation.requests;
  if (requests.empty()) operation.start();
  int arrived = 0;
  MPI_Testall(static_cast<int>(requests.size()), requests.data(), &arrived, MPI_STATUSES_IGNORE);
  return arrived != 0;
}

/// Reads its input when its stream reaches it, and writes its output as late as it can.
struct Collective {
  ncclComm_t comm;
  bool gathers;
  const void* input;
  void* output;
  std::size_t bytes;  ///< Of one rank's section.
  ncclDataType_t type;
  ncclRedOp_t op = ncclSum;
  Bytes sent{};
  std::vector<Bytes> received{};
  std::vector<MPI_Request> requests{};

  std::size_t ranks() const { return comm->members.size(); }
  std::size_t output_bytes() const { return gathers ? ranks() * bytes : bytes; }

  void start() {
    const std::size_t input_bytes = gathers ? bytes : ranks() * bytes;
    const std::byte* source = resolve(input, input_bytes, comm->device);
    sent.assign(source, source + input_bytes);
    std::memset(resolve(output, output_bytes(), comm->device), 0xff, output_bytes());
    received.assign(ranks(), Bytes(bytes));
    requests.resize(2 * ranks());
    for (std::size_t peer = 0; peer < ranks(); ++peer) {
      // Ranks that disagree on the collective or its type never meet, as in NCCL.
      const int tag = comm->tag + 2 * type + (gathers ? 1 : 0);
      MPI_Irecv(received[peer].data(), static_cast<int>(bytes), MPI_BYTE, comm->members[peer], tag,
                MPI_COMM_WORLD, &requests[2 * peer]);
      MPI_Isend(sent.data() + (gathers ? 0 : peer * bytes), static_cast<int>(bytes), MPI_BYTE,
                comm->members[peer], tag, MPI_COMM_WORLD, &requests[2 * peer + 1]);
    }
  }

  bool advance() {
    if (!has_arrived(*this)) return false;
    std::byte* out = resolve(output, output_bytes(), comm->device);
    const auto add = op == ncclSum ? combiner<std::uint64_t, ncclSum>(type)
                                   : combiner<std::int64_t, ncclMax>(type);
    for (std::size_t peer = 0; peer < ranks(); ++peer) {
      if (gathers || peer == 0) {
        std::copy(received[peer].begin(), received[peer].end(), out + peer * bytes);
      } else {
        add(out, received[peer]);
      }
    }
    --comm->in_flight;
    return true;
  }
};

/// The sends and receives between ncclGroupStart and ncclGroupEnd, which move as one.
struct Group {
  struct Call {
    bool sends;
    const void* buffer;
    std::size_t bytes;
    int peer;
    Bytes staged{};
  };

  ncclComm_t comm = nullptr;
  cudaStream_t stream = nullptr;
  std::vector<Call> calls;
  std::vector<MPI_Request> requests;

  void start() {
    constexpr int kTag = 31;  // above those of the collectives
    for (Call& call : calls) {
      std::byte* data = resolve(call.buffer, call.bytes, comm->device);
      call.staged.assign(data, data + call.bytes);
      const auto count = static_cast<int>(call.bytes);
      const int peer = comm->members.at(call.peer);
      MPI_Request* request = &requests.emplace_back();
      if (call.sends) {
        MPI_Isend(call.staged.data(), count, MPI_BYTE, peer, comm->tag + kTag, MPI_COMM_WORLD,
                  request);
      } else {
        std::memset(data, 0xff, call.bytes);
        MPI_Irecv(call.staged.data(), count, MPI_BYTE, peer, comm->tag + kTag, MPI_COMM_WORLD,
                  request);
      }
    }
  }

  bool advance() {
    if (!has_arrived(*this)) return false;
    for (const Call& call : calls) {
      if (!call.sends) {
        std::memcpy(resolve(call.buffer, call.bytes, comm->device), call.staged.data(), call.bytes);
      }
    }
    --comm->in_flight;
    return true;
  }
};

std::shared_ptr<Group> open_group;

/// Outside a group a send would wait for its receive, and so the ranks for each other.
ncclResult_t add_to_group(const Group::Call& call, ncclComm_t comm, cudaStream_t stream) {
  if (!open_group || stream->device != comm->device) return ncclInvalidUsage;
  open_group->comm = comm;
  open_group->stream = stream;
  open_group->calls.push_back(call);
  return comm->paired.insert(call.peer).second && !make_connections() ? ncclUnhandledCudaError
                                                                      : ncclSuccess;
}

ncclResult_t submit(const Collective& collective, cudaStream_t stream) {
  const auto lock = lock_machine();
  ncclComm& comm = *collective.comm;
  if (stream->device != comm.device) return ncclInvalidUsage;
  if (collective.bytes == 0) return ncclSuccess;
  // Buffers may overlap only in place, with the section at this rank's offset in the whole.
  const auto* section =
      static_cast<const std::byte*>(collective.gathers ? collective.input : collective.output);
  const auto* whole =
      static_cast<const std::byte*>(collective.gathers ? collective.output : collective.input);
  const bool overlap =
      section + collective.bytes > whole && section < whole + collective.ranks() * collective.bytes;
  if (overlap && section != whole + comm.rank * collective.bytes) return ncclInvalidArgument;
  check_order(comm);
  if (!std::exchange(comm.connected[collective.bytes >= kLongBytes], true) && !make_connections()) {
    return ncclUnhandledCudaError;
  }
  ++comm.in_flight;
  if (skips_work()) --comm.in_flight;
  const auto bytes = static_cast<std::int64_t>((collective.ranks() + 1) * collective.bytes);
  enqueue_work(stream, {"NCCL", bytes},
               [task = std::make_shared<Collective>(collective)] { return task->advance(); });
  return ncclSuccess;
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming)
extern "C" {

const char* ncclGetErrorString(ncclResult_t result) {
  return result == ncclRemoteError ? "remote process exited or there was a network error"
                                   : "invalid usage";
}

const char* ncclGetLastError(ncclComm_t /*comm*/) { return ""; }

ncclResult_t ncclGetUniqueId(ncclUniqueId* id) {
  static int made = 0;
  Rendezvous place{0, 10000 + made++ % 500 * 32};
  MPI_Comm_rank(MPI_COMM_WORLD, &place.root);
  std::memcpy(id, &place, sizeof place);
  return ncclSuccess;
}

ncclResult_t ncclCommInitRank(ncclComm_t* comm, int ranks, ncclUniqueId id, int rank) {
  Rendezvous place{};
  std::memcpy(&place, &id, sizeof place);
  std::vector<int> members(ranks, place.root);
  if (rank == 0) {
    for (int heard = 1; heard < ranks; ++heard) {
      int peer = 0;
      MPI_Status status;
      MPI_Recv(&peer, 1, MPI_INT, MPI_ANY_SOURCE, place.tag, MPI_COMM_WORLD, &status);
      members[peer] = status.MPI_SOURCE;
    }
    for (int peer = 1; peer < ranks; ++peer) {
      MPI_Send(members.data(), ranks, MPI_INT, members[peer], place.tag, MPI_COMM_WORLD);
    }
  } else {
    MPI_Sendrecv(&rank, 1, MPI_INT, place.root, place.tag, members.data(), ranks, MPI_INT,
                 place.root, place.tag, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
  }
  if (!make_connections()) return ncclUnhandledCudaError;
  const auto lock = lock_machine();
  *comm = new ncclComm{current_device(), rank, place.tag, members};
  (*comm)->connected.fill(!connects_lazily());
  live_comms().insert(*comm);
  return ncclSuccess;
}

ncclResult_t ncclCommDestroy(ncclComm_t comm) {
  if (comm->in_flight > 0) crash("a communicator was destroyed with a collective in flight");
  const auto lock = lock_machine();
  live_comms().erase(comm);
  delete comm;
  return ncclSuccess;
}

ncclResult_t ncclCommAbort(ncclComm_t /*comm*/) { crash("a communicator was aborted"); }

// A real GPU serves other ranks while its host waits in a round. Here this call, which such a host
// polls, does so: but only after a while, or the queues would hardly ever be long.
ncclResult_t ncclCommGetAsyncError(ncclComm_t comm, ncclResult_t* state) {
  constexpr int kPatience = 100;
  static std::uint64_t seen = 0;
  static std::int64_t polls = 0;
  const auto lock = lock_machine();
  polls = std::exchange(seen, tasks_enqueued()) == tasks_enqueued() ? polls + 1 : 0;
  if (polls > kPatience) run_until([=] { return comm->in_flight == 0; });
  *state = faults().network_broken && comm->in_flight > 0 ? ncclRemoteError : ncclSuccess;
  return ncclSuccess;
}

ncclResult_t ncclAllGather(const void* input, void* output, size_t count, ncclDataType_t type,
                           ncclComm_t comm, cudaStream_t stream) {
  return submit({comm, true, input, output, count * size_of(type), type}, stream);
}

ncclResult_t ncclReduceScatter(const void* input, void* output, size_t count, ncclDataType_t type,
                               ncclRedOp_t op, ncclComm_t comm, cudaStream_t stream) {
  if ((op != ncclSum && op != ncclMax) || type == ncclUint8) return ncclInvalidArgument;
  return submit({comm, false, input, output, count * size_of(type), type, op}, stream);
}

ncclResult_t ncclGroupStart() {
  open_group = std::make_shared<Group>();
  return ncclSuccess;
}

ncclResult_t ncclSend(const void* buffer, size_t count, ncclDataType_t type, int peer,
                      ncclComm_t comm, cudaStream_t stream) {
  return add_to_group({true, buffer, count * size_of(type), peer}, comm, stream);
}

ncclResult_t ncclRecv(void* buffer, size_t count, ncclDataType_t type, int peer, ncclComm_t comm,
                      cudaStream_t stream) {
  return add_to_group({false, buffer, count * size_of(type), peer}, comm, stream);
}

ncclResult_t ncclGroupEnd() {
  const std::shared_ptr<Group> group = std::exchange(open_group, nullptr);
  if (group->calls.empty()) return ncclSuccess;
  const auto lock = lock_machine();
  check_order(*group->comm);
  if (!skips_work()) ++group->comm->in_flight;
  std::int64_t bytes = 0;
  for (const Group::Call& call : group->calls) bytes += static_cast<std::int64_t>(call.bytes);
  enqueue_work(group->stream, {"NCCL", bytes}, [group] { return group->advance(); });
  return ncclSuccess;
}

}  // extern "C"
// NOLINTEND(readability-identifier-naming)
