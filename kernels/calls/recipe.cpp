#include "shardgrad/kernels/calls/recipe.h"

#include <mutex>

#include "shardgrad/kernels/calls/launch.h"
#include "shardgrad/kernels/calls/map.h"

namespace shardgrad::detail {
namespace {

DType natural_dtype(const Recipe& recipe, DType wanted) {
  if (recipe.kind == Recipe::Kind::Integer || recipe.kind == Recipe::Kind::Index) {
    return DType::Int64;
  }
  return wanted == DType::Float64 ? DType::Float64 : DType::Float32;
}

/// Computes the elements at the first pin, and from then on keeps them like any plain storage.
class RecipeBacking final : public Backing {
 public:
  RecipeBacking(const Storage& storage, const Recipe& recipe)
      : storage_(storage), recipe_(recipe), version_(storage.version()) {}

  std::optional<Recipe> recipe() const {
    return storage_.version() == version_ ? std::optional(recipe_) : std::nullopt;
  }

  bool computed() const {
    const std::lock_guard lock(mutex_);
    return pins_.has_value();
  }

  std::byte* acquire(Stream /*stream*/) override {
    // Threads may share a model that they only read.
    const std::lock_guard lock(mutex_);
    if (!pins_) {
      values_ = Array::empty("parameter", storage_.size(), storage_.dtype(), storage_.device());
      generate(recipe_, 0, values_);
      pins_.emplace("parameter", std::initializer_list<Use>{writing(values_)});
    }
    return (*pins_)[0];
  }

 private:
  const Storage& storage_;
  Recipe recipe_;
  std::uint64_t version_;
  mutable std::mutex mutex_;
  Array values_;
  std::optional<Pins> pins_;
};

}  // namespace

void generate(const Recipe& recipe, std::int64_t first, const Array& out) {
  if (is_floating(out.dtype()) && element_size(recipe.precision) < element_size(out.dtype())) {
    const Array rounded = Array::empty("random", out.shape, recipe.precision, out.device());
    generate(recipe, first, rounded);
    return assign(out, rounded);
  }
  if (recipe.kind == Recipe::Kind::Constant) return assign(out, Scalar(recipe.a));
  const DType dtype = natural_dtype(recipe, out.dtype());
  const bool direct = dtype == out.dtype() && out.dense();
  const Array values = direct ? out : Array::empty("random", out.shape, dtype, out.device());
  launch("random", {writing(values)}, [&](const Launch& call) {
    call.backend.generate(call.stream, recipe, first, values.size(), call[0]);
  });
  if (!direct) assign(out, values);
}

Array deferred(const Recipe& recipe, const Dims& shape, DType dtype, Device device) {
  driver(device);  // throws now, not at the first pin, for a device that this host lacks
  auto storage =
      std::make_shared<Storage>(checked_count("parameter", shape), dtype, device, nullptr);
  defer(*storage, recipe);
  return Array::over(storage, shape);
}

std::optional<Recipe> recipe_of(const Storage& storage) {
  const auto* backing = dynamic_cast<const RecipeBacking*>(storage.backing());
  return backing != nullptr ? backing->recipe() : std::nullopt;
}

bool is_deferred(const Storage& storage) {
  const auto* backing = dynamic_cast<const RecipeBacking*>(storage.backing());
  return backing != nullptr && !backing->computed();
}

void defer(Storage& storage, const Recipe& recipe) {
  storage.bump_version();
  storage.attach(std::make_unique<RecipeBacking>(storage, recipe));
}

}  // namespace shardgrad::detail
