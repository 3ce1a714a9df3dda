// The members of `Tensor` that are no free functions.

#include "bindings.h"
#include "shardgrad/autograd/engine/tensor_impl.h"
#include "shardgrad/autograd/forward/level.h"
#include "shardgrad/runtime/memory/external.h"

namespace shardgrad::python {
namespace {

using namespace nb::literals;
using detail::TensorAccess;

Scalar item_of(const Tensor& x) {
  if (x.dtype() == DType::Bool) return x.item<bool>();
  return is_floating(x.dtype()) ? Scalar(x.item<double>()) : Scalar(x.item<std::int64_t>());
}

/// Whether nothing but this object can see the tensor's elements or its gradient.
bool is_alone(const Handle& handle) {
  const Tensor& x = handle.tensor();
  const detail::StoragePtr& storage = TensorAccess::impl(x)->array.storage;
  return TensorAccess::impl(x).use_count() == 1 && storage.use_count() == 1 &&
         !storage->sharded() && !detail::is_external(*storage) &&
         !(x.is_leaf() && x.requires_grad()) && !TensorAccess::impl(x)->parameter;
}

bool has_elements_of(const Tensor& x, const Tensor& other) {
  const detail::Array &a = detail::array_of("data", x), &b = detail::array_of("data", other);
  return a.storage == b.storage && a.offset == b.offset && a.shape == b.shape &&
         a.strides == b.strides;
}

Tensor as_parameter(const Tensor& data, bool requires_grad) {
  const Tensor leaf = data.detach();
  const detail::Array& array = detail::array_of("Parameter", leaf);
  const bool shares = array.whole() && !leaf.is_sharded() && !detail::is_external(*array.storage);
  const Tensor parameter = shares ? leaf : leaf.clone();
  TensorAccess::impl(parameter)->parameter = true;
  return parameter.requires_grad_(requires_grad);
}

void bind_dtype(nb::module_& m) {
  nb::enum_<DType> dtype(m, "dtype", "The type of a tensor's elements.");
  for (const DType one :
       {DType::Bool, DType::Int64, DType::BFloat16, DType::Float32, DType::Float64}) {
    dtype.value(detail::traits_of(one).name, one);
  }
}

void bind_writes(nb::class_<Handle>& tensor) {
  tensor
      .def(
          "_copy_", [](const Tensor& x, const Tensor& source) { x.copy_(source); }, Released())
      .def(
          "_fill_", [](const Tensor& x, Scalar value) { x.fill_(value); }, Released())
      .def(
          "_add_",
          [](const Tensor& x, const Operand& other, Scalar alpha) { x.add_(other, alpha); },
          Released())
      .def(
          "_mul_", [](const Tensor& x, const Operand& other) { x.mul_(other); }, Released())
      .def(
          "_div_", [](const Tensor& x, const Operand& other) { x.div_(other); }, Released())
      .def(
          "_lerp_", [](const Tensor& x, const Tensor& end, double weight) { x.lerp_(end, weight); },
          Released())
      .def(
          "_clamp_",
          [](const Tensor& x, std::optional<Scalar> min, std::optional<Scalar> max) {
            x.clamp_(min, max);
          },
          "min"_a.none(), "max"_a.none(), Released())
      .def("_is_differentiated", [](const Tensor& x) { return detail::is_differentiated(x); })
      .def("_is_alone", is_alone)
      .def("_become", &Handle::become)
      .def("_has_elements_of", has_elements_of);
}

}  // namespace

void bind_tensor() {
  nb::module_ m = module_of("shardgrad");
  bind_dtype(m);
  nb::class_<Handle> tensor(
      m, "Tensor",
      "An array of numbers, and the graph that made it. A sharded one has its full shape.",
      nb::dynamic_attr(), nb::is_weak_referenceable(), nb::is_final());
  tensor
      .def_prop_ro(
          "shape", [](const Tensor& x) { return x.shape(); }, "The size of each dimension.")
      .def_prop_ro(
          "ndim", [](const Tensor& x) { return x.dim(); }, "The number of dimensions.")
      .def_prop_ro(
          "dtype", [](const Tensor& x) { return x.dtype(); }, "The type of the elements.")
      .def_prop_ro(
          "device", [](const Tensor& x) { return x.device(); }, "Where the elements live.")
      .def_prop_ro(
          "is_leaf", [](const Tensor& x) { return x.is_leaf(); }, "Whether no recorded op made it.")
      .def_prop_ro(
          "is_sharded", [](const Tensor& x) { return x.is_sharded(); },
          "Whether the elements are split among ranks.")
      .def_prop_rw(
          "requires_grad", [](const Tensor& x) { return x.requires_grad(); },
          [](const Tensor& x, bool wanted) { x.requires_grad_(wanted); },
          "Whether ops on it are recorded.")
      .def(
          "requires_grad_", [](const Tensor& x, bool wanted) { return x.requires_grad_(wanted); },
          "requires_grad"_a = true, "Starts or stops recording ops on a leaf.")
      .def(
          "numel", [](const Tensor& x) { return x.numel(); }, "The number of elements.")
      .def(
          "detach", [](const Tensor& x) { return x.detach(); }, "The same elements, with no graph.")
      .def("item", item_of, Released(), "The only element.")
      .def(
          "__repr__", [](const Tensor& x) { return to_string(x); }, Released())
      .def("_view", [](const Tensor& x, const Dims& shape) { return x.view(shape); })
      .def(
          "_grad", [](const Tensor& x) { return x.grad(); }, Released())
      .def("_is_parameter", [](const Tensor& x) { return TensorAccess::impl(x)->parameter.load(); })
      .def(
          "_backward",
          [](const Tensor& x, const Tensor& gradient, bool retain_graph) {
            x.backward({gradient, retain_graph});
          },
          "gradient"_a.none(), "retain_graph"_a, Released());
  bind_writes(tensor);
  m.def("_as_parameter", as_parameter, Released());
  m.def("_mark_like", [](const Tensor& copy, const Tensor& original) {
    TensorAccess::impl(copy)->parameter = TensorAccess::impl(original)->parameter.load();
    return copy;
  });

  nb::class_<Generator>(m, "Generator", "A source of random numbers of one's own.")
      .def(
          "__init__", [](Generator* self, std::uint64_t seed) { new (self) Generator{seed}; },
          "seed"_a = 0)
      .def(
          "manual_seed", [](Generator& self, std::uint64_t seed) { return &(self = {seed}); },
          "seed"_a, nb::rv_policy::none, "Restarts it.")
      .def_rw("seed", &Generator::seed, "Chooses the sequence.")
      .def_rw("draws", &Generator::draws, "How many random ops it has served.");
}

}  // namespace shardgrad::python
