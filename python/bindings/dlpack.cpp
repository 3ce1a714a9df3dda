// DLPack's capsules. Whoever takes one renames it, and then owns its tensor.

#include "bindings.h"
#include "shardgrad/runtime/devices/driver.h"

namespace shardgrad::python {
namespace {

constexpr const char* kPlain = "dltensor";
constexpr const char* kVersioned = "dltensor_versioned";

/// Undefined for anything but a capsule that is still to be taken.
Tensor taken(PyObject* capsule) {
  Tensor tensor;
  if (PyCapsule_IsValid(capsule, kPlain) != 0) {
    tensor = from_dlpack(static_cast<DLManagedTensor*>(PyCapsule_GetPointer(capsule, kPlain)));
    PyCapsule_SetName(capsule, "used_dltensor");
  } else if (PyCapsule_IsValid(capsule, kVersioned) != 0) {
    tensor = from_dlpack_versioned(
        static_cast<DLManagedTensorVersioned*>(PyCapsule_GetPointer(capsule, kVersioned)));
    PyCapsule_SetName(capsule, "used_dltensor_versioned");
  }
  return tensor;
}

nb::object capsule_of(const Tensor& tensor, bool versioned) {
  void* managed = nullptr;
  {
    const nb::gil_scoped_release released;
    managed = versioned ? static_cast<void*>(to_dlpack_versioned(tensor)) : to_dlpack(tensor);
  }
  return nb::steal(PyCapsule_New(managed, versioned ? kVersioned : kPlain, [](PyObject* capsule) {
    const nb::error_scope pending;
    taken(capsule);
  }));
}

}  // namespace

void bind_dlpack() {
  nb::module_ m = module_of("shardgrad");
  m.def("_to_capsule", capsule_of);
  m.def("_from_capsule", [](const nb::capsule& capsule) {
    Tensor tensor = taken(capsule.ptr());
    if (!tensor.defined()) {
      throw Error("from_dlpack: this capsule holds no tensor, or was used before");
    }
    return tensor;
  });
  m.def("_gpu_count", detail::gpu_count);
  m.def("_stream_of", [](Device device) { return detail::driver(device).native_stream(device); });
}

}  // namespace shardgrad::python
