#include "shardgrad/kernels/calls/map.h"

#include "shardgrad/kernels/calls/elementwise.h"
#include "shardgrad/kernels/calls/from_disk.h"
#include "shardgrad/kernels/interface/backend.h"
#include "shardgrad/runtime/memory/offloaded.h"
#include "shardgrad/runtime/memory/pins.h"
#include "shardgrad/runtime/ranks/progress.h"
#include "shardgrad/runtime/reporting/fail.h"

namespace shardgrad::detail {
namespace {

std::int64_t broadcast_stride(const Array* array, const Dims& shape, std::size_t dim) {
  if (array == nullptr || dim + array->rank() < shape.size()) return 0;
  const std::size_t own = dim + array->rank() - shape.size();
  return array->shape[own] == 1 ? 0 : array->strides[own];
}

using Arrays = std::array<const Array*, 1 + MapCall::kMostInputs>;

/// Drops dimensions of size 1, and joins neighbours that every operand walks as one.
void merge_dimensions(const Arrays& arrays, MapCall& call) {
  const Dims& shape = arrays[0]->shape;
  for (std::size_t dim = 0; dim < shape.size(); ++dim) {
    if (shape[dim] == 1) continue;
    std::array<std::int64_t, 1 + MapCall::kMostInputs> strides{};
    bool joins = !call.shape.empty();
    for (int i = 0; i <= call.inputs; ++i) {
      strides[i] = broadcast_stride(arrays[i], shape, dim);
      joins = joins && call.operands[i].strides.back() == strides[i] * shape[dim];
    }
    if (!joins) call.shape.push_back(1);
    call.shape.back() *= shape[dim];
    for (int i = 0; i <= call.inputs; ++i) {
      if (!joins) call.operands[i].strides.push_back(0);
      call.operands[i].strides.back() = strides[i];
    }
  }
  if (!call.shape.empty()) return;
  call.shape.push_back(1);
  for (int i = 0; i <= call.inputs; ++i) call.operands[i].strides.push_back(arrays[i] ? 1 : 0);
}

bool fits_integer(Scalar value) {
  const auto real = value.as<double>();
  return !is_floating(value.dtype()) || (real >= -0x1p63 && real < 0x1p63);
}

}  // namespace

void map(const char* op, int functor, DType compute, const Array& out,
         std::span<const Input> inputs) {
  MapCall call;
  call.functor = functor;
  call.compute = compute;
  Arrays arrays{&out};
  std::array<Use, 1 + MapCall::kMostInputs> uses;
  std::size_t used = 0;
  for (const Input& input : inputs) {
    arrays[++call.inputs] = input.array;
    call.operands[call.inputs].value = input.value;
    if (input.array != nullptr) uses[used++] = reading(*input.array);
    if (compute == DType::Int64 && !fits_integer(input.value)) {
      fail("{}: {} cannot be held in an int64", op, input.value.as<double>());
    }
  }
  if (out.size() == 0) return;
  uses[used++] = writing(out);
  if (std::any_of(uses.begin(), uses.begin() + used,
                  [](Use use) { return on_disk(*use.array) != nullptr; })) {
    return map_from_disk(op, functor, compute, out, inputs);
  }
  merge_dimensions(arrays, call);

  const Pins pins(op, std::span(uses.data(), used), Work::Elementwise);
  const Computing computing("kernel", op);
  call.operands[0].span = {pins[used - 1], out.dtype()};
  for (int i = 1, pin = 0; i <= call.inputs; ++i) {
    if (arrays[i] != nullptr) call.operands[i].span = {pins[pin++], arrays[i]->dtype()};
  }
  backend(out.device()).map(pins.stream(), call);
}

void assign(const Array& to, Input from) {
  // Only a bool needs the source's precision: 0.5 is true, though it would become the integer 0.
  const DType source = from.array != nullptr ? from.array->dtype() : from.value.dtype();
  map<functors::Copy>("copy", to, {from}, to.dtype() == DType::Bool ? source : to.dtype());
}

void accumulate(const Array& sum, const Array& addend, bool fresh) {
  if (fresh) return assign(sum, addend);
  map<functors::Add>("add", sum, {sum, addend});
}

Array copied(const Array& array, DType dtype) {
  Array copy = Array::empty("copy", array.shape, dtype, array.device());
  assign(copy, array);
  return copy;
}

Array densified(const Array& array, DType dtype) {
  const bool fits =
      !array.defined() || (array.dtype() == dtype && array.dense() && offloaded(array) == nullptr);
  return fits ? array : copied(array, dtype);
}

Array regrouped(const Array& array, const Dims& shape) {
  std::optional<Array> view = array.viewed(shape);
  return view ? std::move(*view) : densified(array).as(shape);
}

Array filled(const Dims& shape, Scalar value, DType dtype, Device device) {
  Array array = Array::empty("full", shape, dtype, device);
  assign(array, value);
  return array;
}

Array moved(const Array& array, Device device) {
  const Array from = densified(array);
  Array to = Array::empty("to", from.shape, from.dtype(), device);
  if (from.device() == Device::cpu()) {
    // Not `upload`, since these elements are no program's own.
    const Pins source("to", {reading(from)});
    const Pins pins("to", {writing(to)});
    if (to.size() > 0) driver(device).upload(pins.stream(), pins[0], source[0], to.bytes());
  } else if (device == Device::cpu()) {
    download(Pins("to", {writing(to)})[0], from);
  } else {
    return moved(moved(from, Device::cpu()), device);
  }
  return to;
}

}  // namespace shardgrad::detail
