#include "shardgrad/kernels/calls/recipe.h"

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

struct RecipeSource final : Source {
  explicit RecipeSource(const Recipe& from) : recipe(from) {}

  void fill(const Array& out) const override { generate(recipe, 0, out); }

  std::shared_ptr<const Source> rounded_to(DType dtype) const override {
    Recipe rounded = recipe;
    if (element_size(dtype) < element_size(recipe.precision)) rounded.precision = dtype;
    return following(rounded);
  }

  Recipe recipe;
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
  launch(recipe.kind == Recipe::Kind::Index ? "arange" : "random", {writing(values)},
         [&](const Launch& call) {
           call.backend.generate(call.stream, recipe, first, values.size(), call[0]);
         });
  if (!direct) assign(out, values);
}

std::shared_ptr<const Source> following(const Recipe& recipe) {
  return std::make_shared<RecipeSource>(recipe);
}

std::optional<Recipe> recipe_of(const Storage& storage) {
  const auto* source = dynamic_cast<const RecipeSource*>(source_of(storage));
  return source != nullptr ? std::optional(source->recipe) : std::nullopt;
}

}  // namespace shardgrad::detail
