#pragma once

#include <map>

#include "shardgrad/autograd/parameters/names.h"
#include "shardgrad/autograd/writes/undo.h"
#include "shardgrad/nn/optim/curvature.h"
#include "shardgrad/runtime/scoped.h"

namespace shardgrad::detail {

/// A `Curvature` in tensors that keep their names and their identity, so that they can be saved,
/// and loaded into, at any time. Memory number i is in the slot i % `slots`. A slot's tensors are
/// made when it is first used, or when a file has them.
class StoredCurvature : Immovable, public std::enable_shared_from_this<StoredCurvature> {
 public:
  using Named = std::map<std::string, Tensor>;

  StoredCurvature(Parameters parameters, std::int64_t slots);

  /// The header. The history is latent, since a file may have more of it, or less.
  Parameters state_dict();

  /// What is stored, or a fresh start if that was for other parameters. Its memories are the stored
  /// tensors themselves.
  Curvature read(const Parameters& trained) const;
  /// Stores what has changed since a curvature had so many memories, and returns the tensors that
  /// have no place yet. If it writes any vector, it takes effect on all ranks or on none.
  Named write(const Curvature& curvature, std::int64_t memories_before);
  /// Makes a `write` of no vector safe too.
  void keep_counts(Undo& undo) const;
  /// Completes a `write` that has succeeded on all ranks. It cannot fail.
  void adopt(Named tensors) { tensors_.merge(tensors); }

 private:
  Tensor stored(const std::string& name) const;
  Parameters vector(const Parameters& trained, const std::string& suffix) const;
  Parameters header_of(const Curvature& curvature, std::int64_t steps) const;
  Parameters find(Latent::Wanted wanted);

  Parameters parameters_;
  std::int64_t slots_;
  Parameters header_;
  Named tensors_;
};

}  // namespace shardgrad::detail
