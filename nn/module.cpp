#include "shardgrad/nn/module.h"

#include <unordered_map>
#include <unordered_set>

#include "shardgrad/autograd/engine/tensor_impl.h"
#include "shardgrad/kernels/calls/map.h"
#include "shardgrad/kernels/calls/recipe.h"
#include "shardgrad/runtime/reporting/fail.h"

namespace shardgrad::nn {

using namespace detail;

namespace {

Array converted(const Array& array, DType dtype, Device device) {
  // A parameter that still follows a recipe or a file goes on doing so, so a large model need never
  // exist whole. But a file that has been read may be gone.
  const Storage& storage = *array.storage;
  if (source_of(storage) != nullptr && array.whole() &&
      (is_deferred(storage) || recipe_of(storage))) {
    if (auto source = source_of(storage)->rounded_to(array.dtype())) {
      return deferred(std::move(source), array.shape, dtype, device);
    }
  }
  return densified(device == array.device() ? array : moved(array, device), dtype);
}

void convert(const Parameters& state, std::optional<DType> dtype, std::optional<Device> device) {
  std::vector<std::pair<TensorImpl*, Array>> changes;
  for (const auto& [name, tensor] : state) {
    TensorImpl& impl = impl_of("to", tensor);
    DType to_dtype = dtype && is_floating(tensor.dtype()) ? *dtype : tensor.dtype();
    if (impl.followed) to_dtype = widened(to_dtype);  // or a statistic's small moves would be lost
    const Device to_device = device.value_or(tensor.device());
    if (to_dtype == tensor.dtype() && to_device == tensor.device()) continue;
    if (tensor.is_sharded()) fail("to: '{}' is sharded; convert the module before shard()", name);
    if (!tensor.is_leaf() || impl.grad.defined()) {
      fail("to: '{}' has a graph or a gradient; convert the module before training it", name);
    }
    changes.emplace_back(&impl, converted(impl.array, to_dtype, to_device));
  }
  for (auto& [impl, array] : changes) {
    impl->array.storage->bump_version();  // graphs that saved it are stale
    impl->array = std::move(array);
  }
}

}  // namespace

std::string Visitor::join(std::string_view prefix, std::string_view name) {
  return prefix.empty() || name.empty() ? text("{}{}", prefix, name) : text("{}.{}", prefix, name);
}

void Visitor::operator()(std::string_view name, Tensor& parameter) {
  if (!on_tensor_ || !parameter.defined()) return;
  impl_of("visit", parameter).parameter = true;
  on_tensor_(join(prefix_, name), parameter, false);
}

void Visitor::buffer(std::string_view name, Tensor& buffer) {
  if (on_tensor_ && buffer.defined()) on_tensor_(join(prefix_, name), buffer, true);
}

void Visitor::operator()(std::string_view name, Module& module) {
  if (on_module_) return on_module_(std::string(name), module);
  const Scoped inside(prefix_, join(prefix_, name));
  if (training_) module.training_ = *training_;
  module.visit(*this);
}

// The visitor changes no module itself, so one `visit` serves const modules too.
void Module::each_tensor(Visitor::OnTensor on_tensor) const {
  Visitor(std::move(on_tensor), {})("", const_cast<Module&>(*this));
}

Parameters Module::collect(bool buffers) const {
  Parameters tensors;
  each_tensor([&](std::string name, Tensor& tensor, bool is_buffer) {
    if (is_buffer == buffers) tensors.add(std::move(name), tensor);
  });
  return tensors;
}

Parameters Module::parameters() const { return collect(false); }

Parameters Module::buffers() const { return collect(true); }

Parameters Module::state_dict() const {
  Parameters state = parameters();
  state.add("", buffers());
  return state;
}

void Module::train(bool training) { Visitor({}, training)("", *this); }

void Module::to(DType dtype) {
  if (!is_floating(dtype)) fail("to: a module cannot be {}; choose a floating type", dtype);
  convert(state_dict(), dtype, {});
}

void Module::to(Device device) { convert(state_dict(), {}, device); }

}  // namespace shardgrad::nn

namespace shardgrad::detail {

void rebind(nn::Module& copy, const Parameters& parameters, const nn::Module* original) {
  const Parameters own = copy.state_dict();
  std::unordered_map<const TensorImpl*, Tensor> replacements;
  for (const auto& [given, tensor] : parameters) {
    const std::string name = copy.name_inside(given);
    if (!own.contains(name)) fail("with_parameters: the module has no parameter '{}'", name);
    if (array_of("with_parameters", tensor).shape != own[name].shape()) {
      fail("with_parameters: '{}' has shape {}, not {}", name, own[name].shape(), tensor.shape());
    }
    replacements[TensorAccess::impl(own[name]).get()] = tensor;
  }

  std::unordered_set<const Tensor*> shared;
  if (original != nullptr) {
    original->each_tensor(
        [&](const std::string&, Tensor& tensor, bool) { shared.insert(&tensor); });
  }
  copy.each_tensor([&](const std::string& name, Tensor& tensor, bool) {
    if (!shared.contains(&tensor) || !replacements.contains(TensorAccess::impl(tensor).get())) {
      return;
    }
    fail(
        "a copy of this module cannot have its own '{}', since both hold it behind one pointer or "
        "reference; hold submodules by value, or copy them in a copy constructor",
        name);
  });
  copy.each_tensor([&](const std::string&, Tensor& tensor, bool) {
    const auto found = replacements.find(TensorAccess::impl(tensor).get());
    if (found != replacements.end()) tensor = found->second;
  });
}

}  // namespace shardgrad::detail
