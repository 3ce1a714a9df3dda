#pragma once

#include <functional>

#include "shardgrad/autograd/parameters.h"
#include "shardgrad/runtime/language/function_ref.h"
#include "shardgrad/runtime/ranks/owners.h"

/// The names of a `Parameters`, beyond those of its entries.
namespace shardgrad::detail {

/// Tensors that belong in a checkpoint of the set but are made only when they are needed, as the
/// optimizer's state of a frozen parameter is.
struct Latent {
  using Wanted = FunctionRef<bool(const std::string& name, bool exists)>;

  /// What comes before their names, with its dot.
  std::string prefix;
  /// Gives those that are wanted. A meeting if a sharded one has to be made.
  std::function<Parameters(Wanted)> find;
  /// Those of the parameters that they belong to, who save and load the set together.
  std::weak_ptr<Owners> owners;
};

struct MoreNames {
  /// Each later name of a tied tensor, and its first.
  std::vector<std::pair<std::string, std::string>> aliases;
  std::vector<Latent> latent;

  static const MoreNames& of(const Parameters& parameters);
  /// To add to. Copies of the set keep theirs.
  static MoreNames& own(Parameters& parameters);
};

/// Throws, naming `op`, unless both have the same names in the same order, with the same shapes.
void check_alike(const char* op, const Parameters& a, const Parameters& b);

}  // namespace shardgrad::detail
