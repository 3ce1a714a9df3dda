#include "shardgrad/nn/optim/stored_curvature.h"

#include <algorithm>

#include "shardgrad/autograd/ops/create.h"
#include "shardgrad/autograd/writes/update.h"
#include "shardgrad/runtime/reporting/fail.h"

namespace shardgrad::detail {
namespace {

constexpr const char* kLbfgsState = "LBFGS state";
constexpr const char* kSteps = "lbfgs.steps";
/// The same number among the latent tensors, which shows that they belong to the header.
constexpr const char* kStamp = "lbfgs.history_steps";

Tensor on_host(Scalar value) { return full({}, value, {value.dtype(), Device::cpu()}); }

std::string in_slot(const char* name, std::int64_t slot) { return text("{}.{}", name, slot); }

void add_vector(Parameters& to, const Parameters& vector, const std::string& suffix) {
  for (const auto& [name, tensor] : vector) to.add(text("{}.{}", name, suffix), tensor);
}

}  // namespace

StoredCurvature::StoredCurvature(Parameters parameters, std::int64_t slots)
    : parameters_(std::move(parameters)), slots_(slots) {
  header_ = header_of({}, 0);
  for (const auto& [name, tensor] : header_) tensors_.emplace(name, tensor);
  tensors_.emplace(kStamp, on_host(0));
}

Parameters StoredCurvature::header_of(const Curvature& curvature, std::int64_t steps) const {
  Parameters header{{kSteps, on_host(steps)},
                    {"lbfgs.history_size", on_host(slots_)},
                    {"lbfgs.memories", on_host(curvature.memories)},
                    {"lbfgs.scale", on_host(curvature.scale)}};
  for (const auto& [name, tensor] : parameters_) {
    header.add(name + ".has_history", on_host(curvature.last_step.contains(name)));
  }
  return header;
}

Parameters StoredCurvature::state_dict() {
  Parameters listed = header_;
  const auto latent = [self = weak_from_this()](Latent::Wanted wanted) {
    const std::shared_ptr<StoredCurvature> store = self.lock();
    return store ? store->find(wanted) : Parameters();
  };
  MoreNames::own(listed).latent.push_back(
      {"", latent, common_owners(kLbfgsState, parameters_.tensors()).weak_from_this()});
  return listed;
}

Parameters StoredCurvature::find(Latent::Wanted wanted) {
  std::vector<std::string> names;
  std::vector<Tensor> models;
  const auto look_for = [&](const std::string& name, const Tensor& model) {
    if (tensors_.contains(name) || !wanted(name, false)) return;
    names.push_back(name);
    models.push_back(model);
  };
  const auto look_for_vector = [&](const std::string& suffix) {
    for (const auto& [name, tensor] : parameters_) look_for(text("{}.{}", name, suffix), tensor);
  };
  look_for_vector("last_step");
  look_for_vector("last_gradient");
  const Tensor number = on_host(0.0);
  for (std::int64_t slot = 0; slot < slots_; ++slot) {
    const std::string name = in_slot("lbfgs.curvature", slot);
    if (!wanted(name, tensors_.contains(name))) break;
    look_for(name, number);
    look_for_vector(in_slot("step", slot));
    look_for_vector(in_slot("change", slot));
  }
  if (!models.empty()) {
    const std::vector<Tensor> made =
        generate_like(kLbfgsState, models, {}, std::vector<Recipe>(models.size()));
    for (std::size_t i = 0; i < made.size(); ++i) tensors_.emplace(names[i], made[i]);
  }
  Parameters found;
  for (const auto& [name, tensor] : tensors_) {
    if (!header_.contains(name) && wanted(name, true)) found.add(name, tensor);
  }
  return found;
}

Tensor StoredCurvature::stored(const std::string& name) const {
  const auto found = tensors_.find(name);
  if (found == tensors_.end()) {
    fail("{}: it lacks '{}'; restore all of it with sg::load", kLbfgsState, name);
  }
  return found->second;
}

Parameters StoredCurvature::vector(const Parameters& trained, const std::string& suffix) const {
  std::vector<Tensor> tensors;
  for (const auto& [name, tensor] : trained) tensors.push_back(stored(text("{}.{}", name, suffix)));
  return trained.with_tensors(std::move(tensors));
}

Curvature StoredCurvature::read(const Parameters& trained) const {
  if (stored(kSteps).item<std::int64_t>() != stored(kStamp).item<std::int64_t>()) {
    fail("{}: only a part of it was restored; use sg::save and sg::load, which find all of it",
         kLbfgsState);
  }
  Curvature curvature{trained};
  for (const auto& [name, tensor] : parameters_) {
    if (stored(name + ".has_history").item<bool>() != trained.contains(name)) return curvature;
  }
  if (const auto slots = stored("lbfgs.history_size").item<std::int64_t>(); slots != slots_) {
    fail("{}: it was saved with a history_size of {}, not {}", kLbfgsState, slots, slots_);
  }
  curvature.memories = std::max<std::int64_t>(stored("lbfgs.memories").item<std::int64_t>(), 0);
  curvature.scale = stored("lbfgs.scale").item<double>();
  for (std::int64_t i = std::max(curvature.memories, slots_) - slots_; i < curvature.memories;
       ++i) {
    const std::int64_t slot = i % slots_;
    curvature.history.push_back({vector(trained, in_slot("step", slot)),
                                 vector(trained, in_slot("change", slot)),
                                 stored(in_slot("lbfgs.curvature", slot)).item<double>()});
  }
  curvature.last_gradient = vector(trained, "last_gradient");
  // This one becomes a memory, which may become a slot's own tensors.
  curvature.last_step = vector(trained, "last_step").clone();
  return curvature;
}

void StoredCurvature::keep_counts(Undo& undo) const {
  for (const auto& [name, tensor] : header_) undo.keep(array_of(kLbfgsState, tensor));
  undo.keep(array_of(kLbfgsState, stored(kStamp)));
}

StoredCurvature::Named StoredCurvature::write(const Curvature& curvature,
                                              std::int64_t memories_before) {
  const std::int64_t steps = stored(kSteps).item<std::int64_t>() + 1;
  Parameters values = header_of(curvature, steps);
  values.add(kStamp, on_host(steps));
  const std::int64_t oldest = curvature.memories - std::ssize(curvature.history);
  for (std::int64_t i = std::max(oldest, memories_before); i < curvature.memories; ++i) {
    const Curvature::Memory& memory = curvature.history[i - oldest];
    add_vector(values, memory.step, in_slot("step", i % slots_));
    add_vector(values, memory.change, in_slot("change", i % slots_));
    values.add(in_slot("lbfgs.curvature", i % slots_), on_host(memory.curvature));
  }
  add_vector(values, curvature.last_step, "last_step");
  add_vector(values, curvature.last_gradient, "last_gradient");

  Parameters targets;
  Parameters sources;
  Named adopted;
  for (const auto& [name, value] : values) {
    if (tensors_.contains(name)) {
      targets.add(name, tensors_.at(name));
      sources.add(name, value);
    } else {
      adopted.emplace(name, value);
    }
  }
  targets.copy_(sources);
  return adopted;
}

}  // namespace shardgrad::detail
