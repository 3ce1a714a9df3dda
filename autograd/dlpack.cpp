// The functions of interop.h that speak DLPack.

#include "shardgrad/autograd/files/dlpack.h"
#include "shardgrad/autograd/engine/tensor_impl.h"
#include "shardgrad/autograd/interop.h"
#include "shardgrad/runtime/memory/external.h"
#include "shardgrad/runtime/reporting/fail.h"

namespace shardgrad {

using namespace detail;

namespace {

// DLPack's code for bool, which its older headers lack.
constexpr std::uint8_t kDlpackBool = 6;

std::uint8_t dlpack_code(DType dtype) {
  switch (dtype) {
    case DType::Bool:
      return kDlpackBool;
    case DType::Int64:
      return kDLInt;
    case DType::BFloat16:
      return kDLBfloat;
    case DType::Float32:
    case DType::Float64:
      return kDLFloat;
  }
  fail("to_dlpack: DLPack has no {}", dtype);
}

/// The kind of a type that has to be converted, for `converted_buffer`.
std::optional<char> converted_kind(DLDataType type) {
  const bool narrow = type.bits == 8 || type.bits == 16 || type.bits == 32;
  if (type.lanes != 1) return {};
  if (narrow && (type.code == kDLInt || type.code == kDLUInt)) {
    return type.code == kDLInt ? 'I' : 'U';
  }
  return type.code == kDLFloat && type.bits == 16 ? std::optional('F') : std::nullopt;
}

DType dtype_from(DLDataType type) {
  for (const DType dtype :
       {DType::Bool, DType::Int64, DType::BFloat16, DType::Float32, DType::Float64}) {
    if (type.code == dlpack_code(dtype) && type.bits == 8 * element_size(dtype) &&
        type.lanes == 1) {
      return dtype;
    }
  }
  fail(
      "from_dlpack: type code {} with {} bits and {} lanes is not bool, int64, an integer of 8, 16 "
      "or 32 bits, float16, bfloat16, float32 or float64",
      type.code, type.bits, type.lanes);
}

template <class Managed>
Tensor imported(Managed* managed, bool writable) {
  const DLTensor& tensor = managed->dl_tensor;
  if (tensor.ndim < 0 || tensor.ndim > static_cast<int>(Dims::kCapacity)) {
    fail("from_dlpack: {} dimensions are not from 0 to {}", tensor.ndim, Dims::kCapacity);
  }
  if (tensor.ndim > 0 && tensor.shape == nullptr) fail("from_dlpack: the shape is null");
  BufferOptions options;
  if (tensor.device.device_type == kDLCUDA) {
    options.device = Device::cuda(tensor.device.device_id);
  } else if (tensor.device.device_type != kDLCPU && tensor.device.device_type != kDLCUDAHost) {
    fail("from_dlpack: device type {} is neither the CPU nor CUDA",
         static_cast<int>(tensor.device.device_type));
  }
  const auto dims = [&](const std::int64_t* values) {
    return std::vector(values, values + tensor.ndim);
  };
  if (tensor.strides != nullptr) options.strides = dims(tensor.strides);
  const auto* data = static_cast<const std::byte*>(tensor.data);
  if (data != nullptr) data += tensor.byte_offset;
  const auto release = [managed] {
    if (managed->deleter != nullptr) managed->deleter(managed);
  };
  if (const std::optional<char> kind = converted_kind(tensor.dtype)) {
    Tensor copy = converted_buffer("from_dlpack", data, *kind, tensor.dtype.bits,
                                   dims(tensor.shape), options);
    release();
    return copy;
  }
  return over_buffer("from_dlpack", data, writable, dtype_from(tensor.dtype), dims(tensor.shape),
                     options, release);
}

/// A DLPack tensor of either kind, with all that it points to.
template <class Managed>
struct Export {
  Managed managed{};
  Dims shape, strides;
  std::shared_ptr<void> owner;
};

template <class Managed>
Managed* exported(const Tensor& tensor) {
  const Array& array = array_of("to_dlpack", tensor);
  if (array.storage->sharded()) {
    fail("to_dlpack: {} is sharded, and has no lasting bytes here; export a clone()",
         describe(array));
  }
  const ExternalBytes bytes = ExternalBacking::share(array.storage);
  auto made = std::make_unique<Export<Managed>>(
      Export<Managed>{{}, array.shape, array.strides, bytes.owner});
  Managed& managed = made->managed;
  if constexpr (std::is_same_v<Managed, DLManagedTensorVersioned>) {
    managed.version = {1, 0};
    managed.flags = bytes.writable ? 0 : kDlpackReadOnly;
  } else if (!bytes.writable) {
    fail("to_dlpack: the tensor is over a const buffer; export a clone()");
  }
  synchronize(array.device());

  const std::size_t element = element_size(array.dtype());
  managed.dl_tensor = {
      .data = array.size() > 0 ? bytes.data + array.offset * element : nullptr,
      .device = {array.device().type == DeviceType::Cpu ? kDLCPU : kDLCUDA, array.device().index},
      .ndim = static_cast<int>(array.rank()),
      .dtype = {dlpack_code(array.dtype()), static_cast<std::uint8_t>(8 * element), 1},
      .shape = &made->shape[0],
      .strides = &made->strides[0],
      .byte_offset = 0};
  managed.deleter = [](Managed* self) { delete static_cast<Export<Managed>*>(self->manager_ctx); };
  managed.manager_ctx = made.release();
  return &managed;
}

}  // namespace

Tensor from_dlpack(DLManagedTensor* managed) {
  if (managed == nullptr) fail("from_dlpack: the tensor is null");
  return imported(managed, true);
}

Tensor from_dlpack_versioned(DLManagedTensorVersioned* managed) {
  if (managed == nullptr) fail("from_dlpack: the tensor is null");
  if (managed->version.major != 1) {
    fail("from_dlpack: the tensor is of DLPack {}.{}, and only 1.x can be read",
         managed->version.major, managed->version.minor);
  }
  return imported(managed, (managed->flags & kDlpackReadOnly) == 0);
}

DLManagedTensor* to_dlpack(const Tensor& tensor) { return exported<DLManagedTensor>(tensor); }

DLManagedTensorVersioned* to_dlpack_versioned(const Tensor& tensor) {
  return exported<DLManagedTensorVersioned>(tensor);
}

}  // namespace shardgrad
