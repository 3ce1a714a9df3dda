#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "shardgrad/autograd/engine/gradient_owners.h"
#include "shardgrad/autograd/ranks.h"
#include "shardgrad/autograd/recompute/invocation.h"

namespace shardgrad::detail {

/// This rank's team. All ranks of the job meet for each collective, and the teams then move their
/// own bytes.
struct Peers {
  static Peers of(const Ranks& ranks) { return {ranks.job_, {ranks.size_}}; }
  static Peers repeating(const Ranks& ranks) { return {ranks.job_, {ranks.size_}, true}; }
  static Peers all_of(GradientOwners& job) {
    return {std::static_pointer_cast<GradientOwners>(job.shared_from_this()), {job.size()}};
  }

  explicit operator bool() const { return job != nullptr; }
  int place() const { return team.place_of(job->rank()); }
  bool is_everyone() const { return team.size == job->size(); }

  /// The meeting, whose further arguments only the team must agree on.
  Meeting among(Meeting meeting) const;

  /// A result, on every rank of the job or on none, unless this is a replay that meets no one.
  Tensor on_all_or_none(const char* kind, FunctionRef<Tensor()> work) const;

  /// Each of the team's numbers, at that meeting. Only the hosts take part, so no device waits, and
  /// a replay gets them from its transcript.
  std::vector<std::vector<std::int64_t>> gather_numbers(const Meeting& meeting,
                                                        const std::vector<std::int64_t>& own) const;

  struct Tally {
    std::int64_t total = 0;
    bool raised = false;     ///< Whether any rank raised the meeting's flag.
    std::uint64_t call = 0;  ///< Tells this call from all others, and is the same on every rank.
  };
  /// The same for their sum.
  Tally tally(const Meeting& meeting, std::int64_t own) const;

  /// Null for a rank alone.
  std::shared_ptr<GradientOwners> job{};
  Team team{};
  /// Whether a replay makes a collective again, and does not keep its result. All ranks must then
  /// replay together.
  bool repeats = false;
};

/// Sharded or not, a collective's operand counts only by its shape and type.
Meeting with_shape_of(Meeting meeting, const Array& array);

/// One call of a collective that is linear in its inputs.
class CollectiveCall {
 public:
  using Tensors = std::vector<Tensor>;
  /// A collective, at that meeting.
  using Map = std::function<Tensors(const Meeting& meeting, const Tensors& inputs)>;

  CollectiveCall(const Peers& peers, Meeting kind, Tensors inputs);

  /// Makes the team compare an operand's shape and type.
  void compare(const Array& array) { meeting = with_shape_of(meeting, array); }

  /// What `collective` gives, or what a transcript has kept of it.
  Received receive(FunctionRef<Received()> collective) const;

  /// Gives the results their graph and their tangents. It is for when any rank has raised the flag,
  /// since every rank's loss may then depend on that rank's graph.
  void record(const char* op, const char* backward_kind, const Tensors& results, Map transposed,
              const Map& again) const;

  /// Its flag says whether an input is differentiated.
  Meeting meeting;

 private:
  const Peers& peers_;
  Tensors inputs_;
  std::uint64_t number_;
};

/// The array itself if it is there already, and else a copy.
Array on_device(const Array& array, Device device);

}  // namespace shardgrad::detail
