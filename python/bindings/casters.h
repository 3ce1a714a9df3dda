#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/stl/array.h>
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/function.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include "shardgrad/shardgrad.h"

namespace nb = nanobind;

/// How the library's values cross to Python and back. Each `read` says whether it could.
namespace shardgrad::python {

/// What a Python tensor holds. A tensor has one such object at most, so `is` and `id` work.
class Handle : detail::Immovable {
 public:
  explicit Handle(const Tensor& tensor, PyObject* object) : object_(object) { become(tensor); }
  ~Handle() { become({}); }

  const Tensor& tensor() const { return tensor_; }
  void become(const Tensor& other);

 private:
  Tensor tensor_;
  PyObject* object_;
};

/// None is an undefined tensor, and no dimensions.
bool read(nb::handle from, Tensor& to);
bool read(nb::handle from, Dims& to);
bool read(nb::handle from, Padding& to);
bool read(nb::handle from, Scalar& to);
bool read(nb::handle from, Operand& to);
bool read(nb::handle from, Device& to);
bool read(nb::handle from, Offload& to);
bool read(nb::handle from, MpiCommunicator& to);

nb::object shown(const Tensor& tensor);
nb::object shown(const Dims& dims);
nb::object shown(Scalar number);
nb::object shown(const Operand& operand);
nb::object shown(Device device);
nb::object shown(const Offload& offload);
inline nb::object shown(MpiCommunicator communicator) {
  return nb::int_(communicator.fortran_handle);
}

/// A caster's two directions, neither of which may throw.
template <class T>
bool try_to_read(nb::handle from, T& to) noexcept {
  try {
    return read(from, to);
  } catch (const std::exception&) {
    return false;
  }
}

template <class T>
nb::handle try_to_show(const T& value) noexcept {
  try {
    return shown(value).release();
  } catch (nb::python_error& error) {
    error.restore();
  } catch (const std::exception&) {
    PyErr_NoMemory();
  }
  return {};
}

}  // namespace shardgrad::python

// NOLINTBEGIN(bugprone-macro-parentheses, readability-identifier-naming)
/// The third argument is a first value.
#define SHARDGRAD_CASTER(Type, name, ...)                                          \
  template <>                                                                      \
  struct nanobind::detail::type_caster<shardgrad::Type> {                          \
    NB_TYPE_CASTER(shardgrad::Type, name)                                          \
    type_caster() : value{__VA_ARGS__} {}                                          \
    bool from_python(handle from, uint32_t, cleanup_list*) noexcept {              \
      return shardgrad::python::try_to_read(from, value);                          \
    }                                                                              \
    static handle from_cpp(const Value& from, rv_policy, cleanup_list*) noexcept { \
      return shardgrad::python::try_to_show(from);                                 \
    }                                                                              \
  }

SHARDGRAD_CASTER(Tensor, const_name<shardgrad::python::Handle>(), shardgrad::Tensor());
SHARDGRAD_CASTER(Dims, io_name("int | collections.abc.Sequence[int]", "tuple[int, ...]"),
                 shardgrad::Dims());
SHARDGRAD_CASTER(Padding, const_name("int | collections.abc.Sequence[int] | str"), 0);
SHARDGRAD_CASTER(Scalar, const_name("float"), 0);
SHARDGRAD_CASTER(Operand, const_name<shardgrad::python::Handle>() + const_name(" | float"), 0);
SHARDGRAD_CASTER(Device, io_name("str", "shardgrad._device.device"), shardgrad::Device());
SHARDGRAD_CASTER(Offload, const_name("str | os.PathLike[str]"), shardgrad::Offload());
SHARDGRAD_CASTER(MpiCommunicator, const_name("typing.Any"), 0);

/// An enumeration as strings, from pairs of a word and an enumerator.
#define SHARDGRAD_WORDS(Enum, name, ...)                                    \
  template <>                                                               \
  struct nanobind::detail::type_caster<Enum> {                              \
    NB_TYPE_CASTER(Enum, const_name(name))                                  \
    static constexpr std::pair<const char*, Enum> kWords[] = {__VA_ARGS__}; \
    bool from_python(handle from, uint32_t, cleanup_list*) noexcept {       \
      for (const auto& [word, enumerator] : kWords) {                       \
        value = enumerator;                                                 \
        if (PyUnicode_Check(from.ptr()) &&                                  \
            PyUnicode_CompareWithASCIIString(from.ptr(), word) == 0)        \
          return true;                                                      \
      }                                                                     \
      return false;                                                         \
    }                                                                       \
    static handle from_cpp(Enum from, rv_policy, cleanup_list*) noexcept {  \
      for (const auto& [word, enumerator] : kWords) {                       \
        if (enumerator == from) return PyUnicode_FromString(word);          \
      }                                                                     \
      return {};                                                            \
    }                                                                       \
  };
// NOLINTEND(bugprone-macro-parentheses, readability-identifier-naming)
