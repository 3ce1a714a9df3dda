#include "shardgrad/autograd/interop.h"

#include <dlpack/dlpack.h>

#include <algorithm>

#include "shardgrad/autograd/engine/tensor_impl.h"
#include "shardgrad/autograd/files/elements.h"
#include "shardgrad/kernels/calls/map.h"
#include "shardgrad/runtime/memory/external.h"
#include "shardgrad/runtime/memory/pins.h"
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

/// The number of elements from the first to the last.
std::int64_t extent(const char* op, const Dims& shape, const Dims& strides) {
  if (strides.size() != shape.size()) {
    fail("{}: the strides {} do not fit the shape {}", op, strides, shape);
  }
  if (checked_count(op, shape) == 0) return 0;
  std::int64_t elements = 1;
  for (std::size_t i = 0; i < shape.size(); ++i) {
    std::int64_t reach = 0;
    if (strides[i] < 0 || __builtin_mul_overflow(shape[i] - 1, strides[i], &reach) ||
        __builtin_add_overflow(elements, reach, &elements)) {
      fail("{}: the strides {} are negative, or too long for the shape {}", op, strides, shape);
    }
  }
  return checked_count(op, elements);
}

struct Export {
  DLManagedTensor managed{};
  Dims shape, strides;
  std::shared_ptr<void> owner;
};

}  // namespace

Tensor detail::over_buffer(const char* op, const void* data, bool writable, DType dtype,
                           const Dims& shape, const BufferOptions& options,
                           std::function<void()> release) {
  checked_count(op, shape);
  const Dims strides = options.strides.value_or(dense_strides(shape));
  const std::int64_t size = extent(op, shape, strides);
  if (size > 0 && data == nullptr) fail("{}: the buffer for the shape {} is null", op, shape);
  if (reinterpret_cast<std::uintptr_t>(data) % element_size(dtype) != 0) {
    fail("{}: the buffer is not aligned for {}; copy it to one that is", op, dtype);
  }
  driver(options.device);
  ExternalBytes bytes{static_cast<std::byte*>(const_cast<void*>(data)), writable, nullptr};
  if (release) {
    // Kernels that were enqueued may still be using the buffer.
    bytes.owner.reset(bytes.data, [release = std::move(release), device = options.device](void*) {
      try {
        synchronize(device);
      } catch (const Error&) {
        // A failed device says so again at its next use.
      }
      release();
    });
  }
  auto backing = std::make_unique<ExternalBacking>(std::move(bytes));
  return wrap({std::make_shared<Storage>(size, dtype, options.device, std::move(backing)), shape,
               strides, 0});
}

Tensor detail::converted_buffer(const char* op, const void* data, char kind, std::size_t bits,
                                const Dims& shape, const BufferOptions& options) {
  const Encoding encoding = *encoding_named(text("{}{}", kind, bits));
  const std::size_t size = element_size(encoding);
  const DType dtype = dtype_for(encoding);
  const Array out = Array::empty(op, shape, dtype, Device::cpu());
  const Dims strides = options.strides.value_or(out.strides);
  const std::int64_t elements = extent(op, shape, strides);
  if (elements > 0 && data == nullptr) fail("{}: the buffer for the shape {} is null", op, shape);
  const auto* bytes = static_cast<const std::byte*>(data);
  Buffer on_host;
  if (options.device != Device::cpu() && elements > 0) {
    on_host = Buffer(Device::cpu(), elements * size);
    driver(options.device).download({options.device}, on_host.data(), bytes, elements * size);
    bytes = on_host.data();
  }

  // The last dimensions, as far as they are dense, convert as one run.
  std::size_t outer = shape.size();
  while (outer > 0 && strides[outer - 1] == out.strides[outer - 1]) --outer;
  const std::int64_t run = count(subshape(shape, outer, shape.size()));
  {
    const Pins pins(kUpload, {writing(out)});
    for (std::int64_t first = 0; first < out.size(); first += run) {
      std::int64_t offset = 0;
      for (std::size_t i = 0; i < outer; ++i) {
        offset += first / out.strides[i] % shape[i] * strides[i];
      }
      transcode(pins[0] + first * element_size(dtype), encoding_of(dtype),
                {bytes + offset * size, run * size}, encoding, op);
    }
  }
  return wrap(options.device == Device::cpu() ? out : moved(out, options.device));
}

Tensor from_dlpack(DLManagedTensor* managed) {
  if (managed == nullptr) fail("from_dlpack: the tensor is null");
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
  return over_buffer("from_dlpack", data, true, dtype_from(tensor.dtype), dims(tensor.shape),
                     options, release);
}

DLManagedTensor* to_dlpack(const Tensor& tensor) {
  const Array& array = array_of("to_dlpack", tensor);
  if (array.storage->sharded()) {
    fail("to_dlpack: {} is sharded, and has no lasting bytes here; export a clone()",
         describe(array));
  }
  const ExternalBytes bytes = ExternalBacking::share(array.storage);
  if (!bytes.writable) fail("to_dlpack: the tensor is over a const buffer; export a clone()");
  synchronize(array.device());

  auto exported = std::make_unique<Export>(Export{{}, array.shape, array.strides, bytes.owner});
  const std::size_t element = element_size(array.dtype());
  exported->managed.dl_tensor = {
      .data = array.size() > 0 ? bytes.data + array.offset * element : nullptr,
      .device = {array.device().type == DeviceType::Cpu ? kDLCPU : kDLCUDA, array.device().index},
      .ndim = static_cast<int>(array.rank()),
      .dtype = {dlpack_code(array.dtype()), static_cast<std::uint8_t>(8 * element), 1},
      .shape = &exported->shape[0],
      .strides = &exported->strides[0],
      .byte_offset = 0};
  exported->managed.manager_ctx = exported.get();
  exported->managed.deleter = [](DLManagedTensor* self) {
    delete static_cast<Export*>(self->manager_ctx);
  };
  return &exported.release()->managed;
}

}  // namespace shardgrad
