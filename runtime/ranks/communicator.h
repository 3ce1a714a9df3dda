#pragma once

#include <chrono>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "shardgrad/runtime/language/function_ref.h"
#include "shardgrad/runtime/ranks/transport.h"

namespace shardgrad::detail {

/// The ranks of a job, and small collectives among their hosts, which block up to a timeout.
class Communicator : Immovable {
 public:
  /// Folds the value at `from` into the one at `into`. It must be exactly associative and
  /// commutative, since each rank may fold in an order of its own.
  using Merge = void (*)(const void* from, void* into);

  struct Options {
    /// The Fortran handle of an MPI communicator to duplicate. None: MPI_COMM_WORLD.
    std::optional<int> handle{};
    std::chrono::duration<double> timeout{600};
    /// Longer messages are split, since MPI counts in `int`.
    std::size_t message_bytes = std::size_t{1} << 30;
  };

  /// Starts MPI unless the host has, and in that case finalises it when the process exits.
  static std::unique_ptr<Communicator> open(const Options& options);
  virtual ~Communicator() = default;

  virtual int rank() const = 0;
  virtual int size() const = 0;
  /// This rank's place among those on its host, and their number.
  virtual int local_rank() const = 0;
  virtual int local_size() const = 0;
  /// Its place among all processes of the job, of which these ranks may be only some.
  virtual int process() const { return rank(); }
  /// Its place among those of them that are on its host, or if that is not known `local_rank`.
  virtual int local_process() const { return local_rank(); }

  /// Starts to merge one value of each rank, for all to get the result in its place. No other
  /// collective may start before `merged` has said that it is there.
  virtual void start_merge(void* value, std::size_t bytes, Merge fold) = 0;
  virtual bool merged() = 0;
  /// The bitwise OR over all ranks.
  virtual void any(std::span<std::uint8_t> bits) = 0;
  virtual void broadcast(std::span<std::byte> bytes, int root) = 0;
  /// Every rank's text, in rank order.
  virtual std::vector<std::string> gather_texts(const std::string& mine) = 0;

  /// Waits for `done`, keeping MPI and transfers moving, and ends the job at the timeout.
  virtual void wait(FunctionRef<bool()> done) = 0;
  /// Prints `reason` and what the other ranks are waiting for, then ends every rank.
  [[noreturn]] virtual void end_job(const std::string& reason) = 0;

  /// A transport for the hosts' own memory.
  virtual std::unique_ptr<Transport> host_transport() = 0;

  /// How long any wait may last.
  std::chrono::duration<double> timeout{};
  /// What this rank is waiting for, should the job have to be ended.
  const FunctionRef<std::string()>* waiting_for = nullptr;
  /// What `wait` keeps moving.
  Background* background = nullptr;
  /// Whether the World has ended, after which no rank has to answer.
  bool ended = false;
};

/// One line for each different text, behind the ranks that gave it. Empty texts are left out.
std::string list_by_rank(std::span<const std::string> texts);

}  // namespace shardgrad::detail
