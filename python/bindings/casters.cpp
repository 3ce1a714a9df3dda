#include "casters.h"

#include <charconv>
#include <unordered_map>

#include "shardgrad/autograd/engine/tensor_impl.h"

namespace shardgrad::python {

using detail::TensorAccess;

namespace {

/// The object of each tensor that has one. The interpreter's lock guards it.
std::unordered_map<const void*, PyObject*>& objects() {
  static auto* const all = new std::unordered_map<const void*, PyObject*>;
  return *all;
}

bool read_integer(nb::handle from, std::int64_t& to) {
  return !PyBool_Check(from.ptr()) && PyIndex_Check(from.ptr()) != 0 && nb::try_cast(from, to);
}

}  // namespace

void Handle::become(const Tensor& other) {
  const auto found = objects().find(TensorAccess::impl(tensor_).get());
  if (found != objects().end() && found->second == object_) objects().erase(found);
  if (other.defined()) objects()[TensorAccess::impl(other).get()] = object_;
  // Freeing a graph may run Python code, which must find this object whole.
  const Tensor old = std::exchange(tensor_, other);
}

bool read(nb::handle from, Tensor& to) {
  const Handle* handle = nullptr;
  if (!nb::try_cast(from, handle, false) && !from.is_none()) return false;
  to = handle != nullptr ? handle->tensor() : Tensor();
  return true;
}

nb::object shown(const Tensor& tensor) {
  if (!tensor.defined()) return nb::none();
  const auto found = objects().find(TensorAccess::impl(tensor).get());
  if (found != objects().end() && Py_REFCNT(found->second) > 0) return nb::borrow(found->second);
  static const nb::handle type = nb::type<Handle>();
  nb::object object = nb::inst_alloc(type);
  new (nb::inst_ptr<Handle>(object)) Handle(tensor, object.ptr());
  nb::inst_mark_ready(object);
  return object;
}

bool read(nb::handle from, Dims& to) {
  to = {};
  if (from.is_none()) return true;
  const bool several = PyTuple_Check(from.ptr()) || PyList_Check(from.ptr());
  for (const nb::handle item : several ? nb::borrow(from) : nb::make_tuple(from)) {
    std::int64_t value = 0;
    if (!read_integer(item, value)) return false;
    to.push_back(value);
  }
  return true;
}

nb::object shown(const Dims& dims) {
  return nb::tuple(nb::cast(std::vector(dims.begin(), dims.end())));
}

bool read(nb::handle from, Padding& to) {
  if (!nb::isinstance<nb::str>(from)) return read(from, static_cast<Dims&>(to));
  to = nb::cast<std::string>(from).c_str();
  return true;
}

bool read(nb::handle from, Scalar& to) {
  PyObject* const object = from.ptr();
  if (PyFloat_Check(object) || PyBool_Check(object)) {
    to = PyBool_Check(object) ? Scalar(object == Py_True) : Scalar(PyFloat_AsDouble(object));
    return true;
  }
  if (PyLong_Check(object)) {
    std::int64_t value = 0;
    const bool fits = nb::try_cast(from, value);
    to = value;
    return fits;
  }
  // NumPy's numbers. Anything with a length is an array, whose graph would be lost.
  if (nb::hasattr(from, "__len__") || !nb::hasattr(from, "item")) return false;
  const nb::object number = from.attr("item")();
  return (PyFloat_Check(number.ptr()) || PyLong_Check(number.ptr())) && read(number, to);
}

nb::object shown(Scalar number) {
  if (number.dtype() == DType::Bool) return nb::bool_(number.as<bool>());
  return is_floating(number.dtype()) ? nb::cast(number.as<double>())
                                     : nb::cast(number.as<std::int64_t>());
}

bool read(nb::handle from, Operand& to) {
  if (Tensor tensor; read(from, tensor)) {
    to = tensor;
    return tensor.defined();
  }
  Scalar number;
  const bool is_number = read(from, number);
  to = number;
  return is_number;
}

nb::object shown(const Operand& operand) {
  const std::optional<Scalar>& number = TensorAccess::number(operand);
  return number ? shown(*number) : shown(TensorAccess::tensor(operand));
}

bool read(nb::handle from, Device& to) {
  if (!nb::isinstance<nb::str>(from) && !nb::hasattr(from, "type")) return false;
  const std::string name = nb::str(from).c_str();
  if (name == "cpu" || name == "cuda") {
    to = name == "cpu" ? Device::cpu() : Device::cuda(default_device().index);
    return true;
  }
  if (!name.starts_with("cuda:")) return false;
  to = Device::cuda();
  const char* const end = name.data() + name.size();
  const auto [last, error] = std::from_chars(name.data() + 5, end, to.index);
  return last == end && error == std::errc();
}

nb::object shown(Device device) {
  return nb::module_::import_("shardgrad._device").attr("device")(to_string(device));
}

bool read(nb::handle from, Offload& to) {
  std::filesystem::path folder;
  if (!nb::try_cast(from, folder)) return false;
  to = from.equal(nb::str("host")) ? Offload::to_host() : Offload::to_folder(folder);
  return true;
}

nb::object shown(const Offload& offload) { return nb::cast(offload.folder.value_or("host")); }

bool read(nb::handle from, MpiCommunicator& to) {
  return nb::hasattr(from, "py2f") && nb::try_cast(from.attr("py2f")(), to.fortran_handle);
}

}  // namespace shardgrad::python
