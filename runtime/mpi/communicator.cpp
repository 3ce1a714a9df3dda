#include <algorithm>
#include <array>
#include <cstdlib>
#include <numeric>
#include <thread>

#include "shardgrad/runtime/mpi/merger.h"
#include "shardgrad/runtime/ranks/progress.h"
#include "shardgrad/runtime/ranks/stopwatch.h"
#include "shardgrad/runtime/reporting/fail.h"

namespace shardgrad::detail {
namespace {

using Clock = std::chrono::steady_clock;

// MPI would tell only if all processes asked together. Under mpirun, Slurm's variables are there
// too, but describe another process.
std::optional<int> place_by_launcher(int process) {
  for (const auto& [in_job, on_host] :
       {std::pair{"OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_LOCAL_RANK"},
        {"PMI_RANK", "MPI_LOCALRANKID"},
        {"SLURM_PROCID", "SLURM_LOCALID"}}) {
    const char* rank = std::getenv(in_job);
    const char* place = std::getenv(on_host);
    if (rank != nullptr && place != nullptr && rank == std::to_string(process)) {
      return static_cast<int>(std::strtol(place, nullptr, 10));
    }
  }
  return std::nullopt;
}

class MpiRanks final : public Communicator {
 public:
  explicit MpiRanks(const Options& options) : options_(options) {
    timeout = options.timeout;
    std::array<std::uint8_t, 1> found_running{!start_mpi()};
    MPI_Comm given = options.handle ? MPI_Comm_f2c(*options.handle) : MPI_COMM_WORLD;
    if (given == MPI_COMM_NULL) fail("World: the communicator is MPI_COMM_NULL on this rank");
    check_thread_level();
    MPI_Comm_rank(MPI_COMM_WORLD, &process_);
    MPI_Comm_rank(given, &rank_);
    MPI_Comm_size(given, &size_);
    join(given);
    MPI_Comm_set_errhandler(comm_, MPI_ERRORS_ARE_FATAL);
    // After this every rank is known to be here, so the calls that block cannot hang.
    all_reduce(found_running.data(), 1, MPI_UINT8_T, MPI_BOR);
    MPI_Comm host = MPI_COMM_NULL;
    MPI_Comm_split_type(comm_, MPI_COMM_TYPE_SHARED, rank_, MPI_INFO_NULL, &host);
    MPI_Comm_rank(host, &local_rank_);
    MPI_Comm_size(host, &local_size_);
    int first_here = rank_;
    MPI_Bcast(&first_here, 1, MPI_INT, 0, host);
    MPI_Comm_free(&host);
    hosts_.resize(size_);
    MPI_Allgather(&first_here, 1, MPI_INT, hosts_.data(), 1, MPI_INT, comm_);
    merger_ = local_size_ == size_ && size_ <= kMostNeighbours ? direct_merger(comm_)
                                                               : tree_merger(comm_);
    if (found_running[0] == 0) finalize_together_with(comm_);
  }

  ~MpiRanks() override {
    merger_.reset();
    if (!mpi_finalized()) MPI_Comm_free(&comm_);
  }

  int rank() const override { return rank_; }
  int size() const override { return size_; }
  int local_rank() const override { return local_rank_; }
  int local_size() const override { return local_size_; }
  int process() const override { return process_; }
  int local_process() const override {
    int processes = 0;
    MPI_Comm_size(MPI_COMM_WORLD, &processes);
    return processes == size_ ? local_rank_ : place_by_launcher(process_).value_or(local_rank_);
  }

  void start_merge(void* value, std::size_t bytes, Merge fold) override {
    require_mpi();
    merger_->start(value, bytes, fold);
  }

  bool merged() override { return merger_->finished(); }

  void any(std::span<std::uint8_t> bits) override {
    all_reduce(bits.data(), bits.size(), MPI_UINT8_T, MPI_BOR);
  }

  void broadcast(std::span<std::byte> bytes, int root) override {
    for (std::size_t at = 0; at < bytes.size(); at += options_.message_bytes) {
      const auto length = static_cast<int>(std::min(options_.message_bytes, bytes.size() - at));
      MPI_Request request = MPI_REQUEST_NULL;
      MPI_Ibcast(bytes.data() + at, length, MPI_BYTE, root, comm_, &request);
      complete(request);
    }
  }

  std::vector<std::string> gather_texts(const std::string& mine) override {
    const auto length = static_cast<int>(mine.size());
    std::vector<int> lengths(size_);
    MPI_Request request = MPI_REQUEST_NULL;
    MPI_Iallgather(&length, 1, MPI_INT, lengths.data(), 1, MPI_INT, comm_, &request);
    complete(request);
    std::vector<int> starts(size_);
    std::exclusive_scan(lengths.begin(), lengths.end(), starts.begin(), 0);
    std::string all(starts.back() + lengths.back(), '\0');
    MPI_Iallgatherv(mine.data(), length, MPI_CHAR, all.data(), lengths.data(), starts.data(),
                    MPI_CHAR, comm_, &request);
    complete(request);
    std::vector<std::string> texts(size_);
    for (int rank = 0; rank < size_; ++rank) texts[rank] = all.substr(starts[rank], lengths[rank]);
    return texts;
  }

  void wait(FunctionRef<bool()> done) override {
    Progress::recall();  // a GPU's kernel may wait here while another World's poller stands in
    const auto poll = [&] {
      if (background != nullptr) background->advance();
      return done();
    };
    for (int spin = 0; spin < kSpins; ++spin) {
      if (poll()) return;
    }
    const auto doing = [&] {
      return "waiting for " + (waiting_for != nullptr ? (*waiting_for)() : "the other ranks");
    };
    Stopwatch watch;
    while (!poll()) {
      const auto waited = watch.read();
      if (waited < kYieldTime) {
        std::this_thread::yield();
        continue;
      }
      answer_roll_call(comm_, doing);
      if (waited > timeout) {
        end_job(text("timed out after {} s {} (SHARDGRAD_TIMEOUT sets the limit)", timeout.count(),
                     doing()));
      }
      std::this_thread::sleep_for(std::min<Clock::duration>(waited / 256, kLongestSleep));
    }
  }

  [[noreturn]] void end_job(const std::string& reason) override {
    if (!may_call_mpi()) abort_job(comm_, text("\n  rank {}: {}", rank_, reason));
    call_roll_and_abort(comm_, reason, ended);
  }

  std::unique_ptr<Transport> host_transport() override {
    return make_mpi_transport(*this, comm_, hosts_, options_.message_bytes);
  }

 private:
  static constexpr int kMostNeighbours = 8;
  // A short wait spins, a longer one yields the core, and a long one sleeps. The spins outlast
  // a short message between neighbours.
  static constexpr int kSpins = 256;
  static constexpr auto kYieldTime = std::chrono::milliseconds(5);
  static constexpr auto kLongestSleep = std::chrono::milliseconds(1);

  static void require_mpi() {
    if (mpi_finalized()) fail("World: MPI was finalised too early; destroy the World first");
  }

  // There is no communicator of our own yet to call the roll on, and the host's is not ours to use.
  void join(MPI_Comm given) {
    MPI_Request request = MPI_REQUEST_NULL;
    MPI_Comm_idup(given, &comm_, &request);
    Stopwatch watch;
    // Rank 0 speaks for the job, unless it is among the missing.
    const auto limit = timeout + std::chrono::seconds(rank_ == 0 ? 0 : 2);
    for (int done = 0; MPI_Test(&request, &done, MPI_STATUS_IGNORE) == MPI_SUCCESS && done == 0;) {
      const auto waited = watch.read();
      if (waited > limit) {
        abort_job(given, text("\n  rank {}: timed out after {} s waiting for all {} ranks of the "
                              "communicator to make their World (SHARDGRAD_TIMEOUT sets the limit)",
                              rank_, timeout.count(), size_));
      }
      waited < kYieldTime ? std::this_thread::yield() : std::this_thread::sleep_for(kLongestSleep);
    }
  }

  void all_reduce(void* data, std::size_t count, MPI_Datatype type, MPI_Op op) {
    if (size_ == 1 || count == 0) return;
    MPI_Request request = MPI_REQUEST_NULL;
    MPI_Iallreduce(MPI_IN_PLACE, data, static_cast<int>(count), type, op, comm_, &request);
    complete(request);
  }

  void complete(MPI_Request& request) {
    wait([&] { return completed(request); });
  }

  Options options_;
  MPI_Comm comm_ = MPI_COMM_NULL;
  std::unique_ptr<Merger> merger_;
  std::vector<int> hosts_;  // for each rank, the first on its host
  int rank_ = 0;
  int size_ = 1;
  int local_rank_ = 0;
  int local_size_ = 1;
  int process_ = 0;
};

}  // namespace

std::unique_ptr<Communicator> Communicator::open(const Options& options) {
  return std::make_unique<MpiRanks>(options);
}

}  // namespace shardgrad::detail
