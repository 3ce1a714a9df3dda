#include "shardgrad/nn/optim/state.h"

#include <algorithm>

#include "shardgrad/autograd/parameters/names.h"
#include "shardgrad/autograd/writes/update.h"
#include "shardgrad/kernels/calls/map.h"
#include "shardgrad/runtime/memory/external.h"
#include "shardgrad/runtime/reporting/fail.h"

namespace shardgrad::detail {
namespace {

constexpr const char* kOptimizerState = "optimizer state";

/// Gives each state one more tensor of zeros, if it has one of this kind: 0 is the master copy, and
/// the moments follow.
void add_tensors(std::span<ParameterState> states, std::size_t kind) {
  for (const DType dtype : {DType::Float32, DType::Float64}) {
    std::vector<Tensor> models;
    for (const ParameterState& state : states) {
      const DType own = state.parameter.dtype();
      const bool needed = kind == 0 ? own == DType::BFloat16 : kind <= state.moment_names.size();
      models.push_back(needed && widened(own) == dtype ? state.parameter : Tensor());
    }
    const std::vector<Tensor> tensors = allocate_like(models, dtype);
    for (std::size_t i = 0; i < states.size(); ++i) {
      const Array& array = optional_array_of(tensors[i]);
      if (!array.defined()) continue;
      assign(owners_of(array).local(array), Scalar(0));
      (kind == 0 ? states[i].master : states[i].moments.emplace_back()) = tensors[i];
    }
  }
}

}  // namespace

std::array<std::uint64_t, 3> ParameterState::versions() const {
  const Storage& storage = *array_of(kOptimizerState, parameter).storage;
  return {storage.serial(), storage.version(),
          array_of(kOptimizerState, master).storage->version()};
}

bool ParameterState::written_outside() const {
  return !master.defined() || stepped != versions() ||
         is_external(*array_of(kOptimizerState, parameter).storage) ||
         is_external(*array_of(kOptimizerState, master).storage);
}

void OptimizerState::make(std::span<const std::size_t> wanted) {
  std::vector<std::size_t> positions;
  std::vector<ParameterState> states;
  std::vector<Tensor> parameters;
  for (const std::size_t i : wanted) {
    if (all[i].made()) continue;
    positions.push_back(i);
    parameters.push_back(states.emplace_back(all[i]).parameter);
  }
  if (states.empty()) return;
  common_owners(kOptimizerState, parameters).all_or_none(kOptimizerState, [&] {
    std::size_t most_moments = 0;
    for (ParameterState& state : states) {
      state.steps = wrap(filled({}, 0, DType::Int64, Device::cpu()));
      most_moments = std::max(most_moments, state.moment_names.size());
    }
    for (std::size_t kind = 0; kind <= most_moments; ++kind) add_tensors(states, kind);
  });
  for (std::size_t n = 0; n < states.size(); ++n) all[positions[n]] = std::move(states[n]);
}

Parameters OptimizerState::named(std::span<const std::size_t> wanted) {
  Parameters tensors;
  for (const std::size_t i : wanted) {
    const ParameterState& state = all[i];
    tensors.add(state.name + ".step", state.steps);
    if (state.master.defined()) tensors.add(state.name + ".master", state.master);
    for (std::size_t m = 0; m < state.moments.size(); ++m) {
      tensors.add(text("{}.{}", state.name, state.moment_names[m]), state.moments[m]);
    }
  }
  return tensors;
}

Owners& OptimizerState::meet_and_make(std::span<const std::size_t> wanted) {
  Digest digest;
  for (const std::size_t i : wanted) digest.add(i);
  std::vector<Tensor> parameters;
  parameters.reserve(all.size());
  for (const ParameterState& state : all) parameters.push_back(state.parameter);
  Owners& owners = meet_on(Meeting(kOptimizerState).with("trainable set", digest), parameters);
  make(wanted);
  return owners;
}

Parameters OptimizerState::state_dict() {
  std::vector<std::size_t> listed;
  for (std::size_t i = 0; i < all.size(); ++i) {
    if (all[i].made() || all[i].parameter.requires_grad()) listed.push_back(i);
  }
  Owners& owners = meet_and_make(listed);
  Parameters tensors = named(listed);
  const auto find = [self = weak_from_this(), listed](Latent::Wanted wanted) {
    const std::shared_ptr<OptimizerState> states = self.lock();
    return states ? states->unlisted(listed, wanted) : Parameters();
  };
  MoreNames::own(tensors).latent.push_back({"", find, owners.weak_from_this()});
  return tensors;
}

Parameters OptimizerState::unlisted(std::span<const std::size_t> listed, Latent::Wanted wanted) {
  std::vector<std::size_t> found;
  bool lacking = false;
  for (std::size_t i = 0; i < all.size(); ++i) {
    if (std::binary_search(listed.begin(), listed.end(), i)) continue;
    if (!wanted(all[i].name + ".step", all[i].made())) continue;
    found.push_back(i);
    lacking = lacking || !all[i].made();
  }
  if (lacking) meet_and_make(found);
  return named(found);
}

}  // namespace shardgrad::detail
