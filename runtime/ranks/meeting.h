#pragma once

#include <exception>
#include <string>
#include <vector>

#include "shardgrad/runtime/memory/array.h"
#include "shardgrad/runtime/ranks/digest.h"
#include "shardgrad/runtime/ranks/team.h"

namespace shardgrad::detail {

/// An operation that needs every rank. Ranks go on only if theirs are the same in every part.
class Meeting {
 public:
  explicit Meeting(const char* kind) : kind_(kind) { digest_.add(kind); }

  /// Adds a tensor that the operation works on. It must outlive the meeting.
  Meeting& on(const Array& array);
  /// Adds a scalar argument.
  Meeting& with(const char* name, double value);
  /// Adds something bulky, which a mismatch shows only as a checksum.
  Meeting& with(const char* name, const Digest& digest);
  /// The arguments that follow need be the same only within each team. This is that rank's meeting.
  Meeting& within(Team team, int rank);
  /// Makes it a part of the computation around it, which the ranks then go on to predict.
  Meeting& in_passing() {
    in_passing_ = true;
    return *this;
  }
  /// Attends as failed, so that every rank throws `cause`.
  Meeting& failed(const std::exception& cause);
  /// Raises a flag that is no part of the identity. Every rank learns whether any raised it.
  Meeting& flag(bool raised);

  const char* kind() const { return kind_; }
  std::uint64_t identity() const { return digest_.value(); }
  /// The ranks' balances add up to 0 if each team agrees.
  std::uint64_t balance() const { return weight_ * team_digest_.value(); }
  bool is_in_passing() const { return in_passing_; }
  const std::string& failure() const { return failure_; }
  bool out_of_memory() const { return out_of_memory_; }
  /// Whether it works on any tensor, and so may read or write a gradient.
  bool on_tensors() const { return tensors_ > 0; }
  bool flagged() const { return flagged_; }
  /// Such as "optimizer step on 'fc1.weight' and 5 more, lr = 0.001".
  std::string describe() const;

 private:
  struct Argument {
    const char* name;
    double value;
    bool checksum;
  };

  Digest& arguments_digest() { return within_team_ ? team_digest_ : digest_; }

  const char* kind_;
  Digest digest_;
  Digest team_digest_;
  std::uint64_t weight_ = 0;
  bool within_team_ = false;
  bool in_passing_ = false;
  Digest tensors_digest_;
  const Array* first_ = nullptr;
  const Array* last_ = nullptr;
  std::size_t tensors_ = 0;
  std::vector<Argument> arguments_;
  std::string failure_;
  bool out_of_memory_ = false;
  bool flagged_ = false;
};

}  // namespace shardgrad::detail
