// What the package's modules and files need of `Parameters`.

#include "bindings.h"
#include "shardgrad/autograd/parameters/names.h"

namespace shardgrad::python {
namespace {

/// Any tensors, as a module that can convert them.
struct Bag : nn::Module {
  explicit Bag(std::vector<Tensor> all) : tensors(std::move(all)) {}

  void visit(nn::Visitor& visitor) override {
    for (std::size_t i = 0; i < tensors.size(); ++i) visitor.buffer(names[i], tensors[i]);
  }

  std::vector<Tensor> tensors;
  std::vector<std::string> names;
};

void convert(const Parameters& state, std::optional<DType> dtype, std::optional<Device> device) {
  Bag bag(state.tensors());
  for (const auto& [name, tensor] : state) bag.names.push_back(name);
  if (dtype) bag.to(*dtype);
  if (device) bag.to(*device);
}

}  // namespace

void bind_parameters() {
  using Entries = std::vector<Parameters::Entry>;
  class_of<Parameters>()
      .def(nb::init<Entries>(), nb::arg("entries") = Entries(),
           "From pairs of a name and a tensor.")
      .def(
          "items", [](const Parameters& p) { return Entries(p.begin(), p.end()); },
          "Each name and its tensor.")
      .def("_aliases", [](const Parameters& p) { return detail::MoreNames::of(p).aliases; })
      .def("_convert", convert, nb::arg("dtype").none(), nb::arg("device").none(), Released());
  class_of<nn::Module>().def("_rebind", [](nn::Module& module, const Parameters& p) {
    detail::rebind(module, p, nullptr);
  });
}

}  // namespace shardgrad::python
