#include "shardgrad/autograd/engine/origin.h"

#include <algorithm>

namespace shardgrad::detail {
namespace {

// An expansion usually makes a batch of a parameter.
std::optional<Whose> whose(const Array& array) {
  const Storage& storage = *array.storage;
  std::optional<Whose> found;
  if (storage.sharded()) {
    if (owners_of(array).size() > 1) found = Whose::Job;
  } else if (storage.origin() != nullptr) {
    found = storage.origin()->whose;
  }
  if (!found || !array.repeats()) return found;
  return found == Whose::Mixed ? std::nullopt : std::optional(Whose::Derived);
}

OriginPtr in_job_of(const Array& array, Whose kind) {
  return std::make_shared<Origin>(Origin{kind, array.storage->sharded()
                                                   ? owners_of(array).weak_from_this()
                                                   : array.storage->origin()->job});
}

}  // namespace

OriginPtr origin_of(const Array& array) {
  const std::optional<Whose> kind = whose(array);
  return kind ? in_job_of(array, *kind) : nullptr;
}

OriginPtr elementwise_origin(const Dims& shape, std::span<const Array* const> operands) {
  const Array* source = nullptr;
  bool only_job = true;
  bool any_own = false;
  bool like_parameter = false;
  for (const Array* operand : operands) {
    const std::optional<Whose> kind = whose(*operand);
    if (operand->size() == 1 && kind != Whose::Job) continue;
    if (kind) source = operand;
    only_job = only_job && kind == Whose::Job;
    any_own = any_own || !kind || kind == Whose::Mixed;
    // A single number times an activation is an activation, as is one with part of a table added.
    like_parameter = like_parameter || (kind && kind != Whose::Derived && operand->shape == shape &&
                                        operand->size() == operand->storage->size());
  }
  if (source == nullptr || (any_own && !like_parameter)) return nullptr;
  return in_job_of(*source, only_job ? Whose::Job : like_parameter ? Whose::Mixed : Whose::Derived);
}

void inherit_origin(const Array& result, std::span<const Array* const> operands) {
  const auto is_base = [&](const Array* operand) { return operand->storage == result.storage; };
  if (operands.empty() || may_have_origin(result) ||
      std::any_of(operands.begin(), operands.end(), is_base)) {
    return;
  }
  const Array& first = *operands.front();
  const auto is_first = [&](const Array* operand) { return operand->storage == first.storage; };
  const auto shared = [](const Array* operand) {
    return whose(*operand).value_or(Whose::Mixed) != Whose::Mixed;
  };
  if (result.size() == first.size() && std::all_of(operands.begin(), operands.end(), is_first)) {
    result.storage->set_origin(origin_of(first));
  } else if (std::all_of(operands.begin(), operands.end(), shared)) {
    result.storage->set_origin(in_job_of(first, Whose::Derived));
  }
}

GradientOwners* job_of(const Array& array) {
  const OriginPtr origin = origin_of(array);
  const auto job = std::static_pointer_cast<GradientOwners>(origin ? origin->job.lock() : nullptr);
  return job && job->can_meet() ? job.get() : nullptr;  // and then its World keeps it alive
}

}  // namespace shardgrad::detail
