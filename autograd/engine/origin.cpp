#include "shardgrad/autograd/engine/origin.h"

#include <algorithm>

namespace shardgrad::detail {
namespace {

std::optional<Whose> whose(const Array& array) {
  const Storage& storage = *array.storage;
  std::optional<Whose> found;
  if (storage.sharded()) {
    if (owners_of(array).size() > 1) found = Whose::Job;
  } else if (storage.origin() != nullptr) {
    found = storage.origin()->whose;
  }
  if (!found || !array.repeats()) return found;
  return found == Whose::Mixed ? std::nullopt : std::optional(Whose::Expanded);
}

/// A batch that got an expanded parameter, or some rows of a table, is an activation.
bool shaped_like_weight(const Array& operand, const Dims& shape) {
  return whose(operand).value_or(Whose::Expanded) != Whose::Expanded && operand.shape == shape &&
         operand.size() == operand.storage->size();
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
  Whose latest = Whose::Job;
  bool any_own = false;
  bool like_weight = false;
  for (const Array* operand : operands) {
    const std::optional<Whose> kind = whose(*operand);
    if (operand->size() == 1 && kind != Whose::Job) continue;
    if (kind) source = operand;
    latest = std::max(latest, kind.value_or(latest));
    any_own = any_own || !kind || kind == Whose::Mixed;
    like_weight = like_weight || shaped_like_weight(*operand, shape);
  }
  if (source == nullptr || (any_own && !like_weight)) return nullptr;
  return in_job_of(*source, any_own ? Whose::Mixed : latest);
}

void inherit_origin(const Array& result, std::span<const Array* const> operands) {
  const auto is_base = [&](const Array* operand) { return operand->storage == result.storage; };
  if (operands.empty() || may_have_origin(result) ||
      std::any_of(operands.begin(), operands.end(), is_base)) {
    return;
  }
  const Array& first = *operands.front();
  const auto is_first = [&](const Array* operand) { return operand->storage == first.storage; };
  if (result.size() == first.size() && std::all_of(operands.begin(), operands.end(), is_first)) {
    return result.storage->set_origin(origin_of(first));
  }
  Whose latest = Whose::Derived;
  bool any_own = false;
  for (const Array* operand : operands) {
    const Whose kind = whose(*operand).value_or(Whose::Mixed);
    latest = std::max(latest, kind);
    any_own = any_own || kind == Whose::Mixed;
  }
  if (!any_own) {
    result.storage->set_origin(in_job_of(first, latest));
  } else if (shaped_like_weight(first, result.shape)) {
    result.storage->set_origin(in_job_of(first, Whose::Mixed));
  }
}

GradientOwners* job_of(const Array& array) {
  const OriginPtr origin = origin_of(array);
  const auto job = std::static_pointer_cast<GradientOwners>(origin ? origin->job.lock() : nullptr);
  return job && job->can_meet() ? job.get() : nullptr;  // and then its World keeps it alive
}

}  // namespace shardgrad::detail
