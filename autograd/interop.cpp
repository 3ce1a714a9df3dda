#include "shardgrad/autograd/interop.h"

#include "shardgrad/autograd/engine/tensor_impl.h"
#include "shardgrad/autograd/files/elements.h"
#include "shardgrad/kernels/calls/map.h"
#include "shardgrad/runtime/memory/external.h"
#include "shardgrad/runtime/memory/pins.h"
#include "shardgrad/runtime/reporting/fail.h"

namespace shardgrad {

using namespace detail;

namespace {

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
  // Kernels that were enqueued may still be using the buffer when its last tensor goes.
  bytes.owner.reset(bytes.data, [release = std::move(release), device = options.device](void*) {
    driver(device).drain({device});
    if (release) release();
  });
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
    const Pins pins("upload", {writing(out)});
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

}  // namespace shardgrad
