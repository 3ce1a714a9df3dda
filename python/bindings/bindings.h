#pragma once

#include <filesystem>
#include <thread>

#include "casters.h"

/// What the generated bindings and those by hand share.
namespace shardgrad::python {

/// Lets other threads run during a call.
using Released = nb::call_guard<nb::gil_scoped_release>;

/// A World that ends when it is told to. Its end is a meeting, which no garbage collector may time.
class HeldWorld : detail::Immovable {
 public:
  explicit HeldWorld(const WorldOptions& options)
      : world_(new std::shared_ptr(std::make_shared<World>(options))) {}
  ~HeldWorld();

  /// Throws once it has ended.
  std::shared_ptr<World> use() const;
  operator Ranks() const { return *use(); }
  void close(bool after_exception);

 private:
  /// Left alive if the World was never closed.
  std::shared_ptr<World>* world_;
  std::thread::id thread_ = std::this_thread::get_id();
};

/// The submodule for a namespace, such as "shardgrad::nn".
nb::module_ module_of(std::string_view scope);

template <class T>
nb::class_<T> class_of() {
  return nb::borrow<nb::class_<T>>(nb::type<T>());
}

/// A default argument, converted as a call would.
template <class T>
T static_value(std::type_identity_t<T> value) {
  return value;
}

/// Makes a struct's fields unpack and print as those of a named tuple.
void make_record(nb::handle type, const nb::tuple& fields);

template <class M, class... Bases>
void let_copy(nb::class_<M, Bases...>& bound) {
  if constexpr (std::is_copy_constructible_v<M>)
    bound.def("_copy", [](const M& module) { return module; });
}

/// The folder itself, or that of the hub's model of this name.
std::string found_folder(const std::filesystem::path& name);

void bind_tensor();
void bind_generated();
void bind_dlpack();
void bind_autograd();
void bind_parameters();
void bind_world();

}  // namespace shardgrad::python
