// cuDNN's graph interface, for graphs of one convolution. Its best suggestions are kernels that the
// back end must pass over, and the last is a plain one. SHARDGRAD_MOCKS_CUDNN=0 makes it fail to
// start.

#include <algorithm>
#include <cstring>
#include <map>
#include <memory>
#include <optional>

#include "cudnn_convolution.h"
#include "machine.h"

using namespace mocks;

struct cudnnContext {  // NOLINT(readability-identifier-naming)
  int device = 0;
  cudaStream_t stream = nullptr;
};

namespace {

struct Engine {
  std::optional<cudnnBackendNumericalNote_t> note;
  /// For a kernel that must never run.
  const char* flaw = nullptr;
  bool supported = true;
  /// As a multiple of the tensors' bytes. Tensor cores work on copies with the channels last.
  std::int64_t workspace = 0;
};

const std::array kEngines{
    Engine{CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC, "cuDNN added with atomics"},
    Engine{CUDNN_NUMERICAL_NOTE_REDUCED_PRECISION_REDUCTION, "cuDNN rounded partial sums"},
    Engine{CUDNN_NUMERICAL_NOTE_FFT, "cuDNN used Fourier transforms"},
    Engine{{}, "cuDNN ran a plan that it had refused", false},
    Engine{{}, "cuDNN was given a vast workspace", true, 1 << 28},
    Engine{CUDNN_NUMERICAL_NOTE_TENSOR_CORE, nullptr, true, 1},
    Engine{}};

/// A descriptor of any type. One that is made of others takes over what they know.
struct Described {
  cudnnBackendDescriptorType_t type;
  bool finished = false;
  std::map<cudnnBackendAttributeName_t, std::vector<std::byte>> attributes{};

  Convolution convolution{};
  std::array<std::int64_t, 3> ids{}, alignments{};
  const Engine* engine = nullptr;
  cudnnHandle_t handle = nullptr;

  /// These throw `std::out_of_range` if the attribute was not set.
  template <class T = std::int64_t>
  std::vector<T> all(cudnnBackendAttributeName_t name) const {
    const std::vector<std::byte>& bytes = attributes.at(name);
    std::vector<T> values(bytes.size() / sizeof(T));
    std::memcpy(static_cast<void*>(values.data()), bytes.data(), values.size() * sizeof(T));
    return values;
  }
  template <class T = std::int64_t>
  T one(cudnnBackendAttributeName_t name) const {
    return all<T>(name).at(0);
  }
  const Described& part(cudnnBackendAttributeName_t name) const {
    return *static_cast<const Described*>(one<void*>(name));
  }

  void learn_from(const Described& other) {
    convolution = other.convolution;
    ids = other.ids;
    alignments = other.alignments;
    engine = other.engine;
    handle = other.handle;
  }

  std::int64_t tensor_bytes() const {
    return convolution.bytes(0) + convolution.bytes(1) + convolution.bytes(2);
  }
  std::int64_t workspace_bytes() const { return engine->workspace * tensor_bytes(); }
};

Described& described(cudnnBackendDescriptor_t raw) { return *static_cast<Described*>(raw); }

std::size_t size_of(cudnnBackendAttributeType_t type) {
  const bool wide = type == CUDNN_TYPE_INT64 || type == CUDNN_TYPE_DOUBLE ||
                    type == CUDNN_TYPE_HANDLE || type == CUDNN_TYPE_VOID_PTR ||
                    type == CUDNN_TYPE_BACKEND_DESCRIPTOR;
  return wide ? 8 : 4;
}

bool is_dense(const Convolution::Numbers& shape, const Convolution::Numbers& strides) {
  std::int64_t step = 1;
  for (std::size_t i = shape.size(); i-- > 0; step *= shape[i]) {
    if (strides.at(i) != step) return false;
  }
  return true;
}

/// The names are those of x, w, y, the convolution, alpha and beta.
cudnnStatus_t finish_operation(Described& d, std::size_t wanted,
                               const std::array<cudnnBackendAttributeName_t, 6>& names) {
  Convolution& c = d.convolution;
  c.wanted = wanted;
  c.type = d.part(names[0]).one<cudnnDataType_t>(CUDNN_ATTR_TENSOR_DATA_TYPE);
  bool supported = true;
  for (std::size_t i = 0; i < 3; ++i) {
    const Described& tensor = d.part(names[i]);
    c.shapes[i] = tensor.all(CUDNN_ATTR_TENSOR_DIMENSIONS);
    d.ids[i] = tensor.one(CUDNN_ATTR_TENSOR_UNIQUE_ID);
    d.alignments[i] = tensor.one(CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT);
    supported = supported && is_dense(c.shapes[i], tensor.all(CUDNN_ATTR_TENSOR_STRIDES)) &&
                tensor.one<cudnnDataType_t>(CUDNN_ATTR_TENSOR_DATA_TYPE) == c.type;
  }
  const Described& sliding = d.part(names[3]);
  c.strides = sliding.all(CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES);
  c.paddings = sliding.all(CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS);
  c.dilations = sliding.all(CUDNN_ATTR_CONVOLUTION_DILATIONS);
  const bool exact = c.type == CUDNN_DATA_DOUBLE;
  c.alpha = exact ? d.one<double>(names[4]) : d.one<float>(names[4]);
  c.beta = exact ? d.one<double>(names[5]) : d.one<float>(names[5]);
  supported = supported && c.paddings == sliding.all(CUDNN_ATTR_CONVOLUTION_POST_PADDINGS) &&
              sliding.one(CUDNN_ATTR_CONVOLUTION_SPATIAL_DIMS) == std::ssize(c.strides) &&
              sliding.one<cudnnConvolutionMode_t>(CUDNN_ATTR_CONVOLUTION_CONV_MODE) ==
                  CUDNN_CROSS_CORRELATION &&
              sliding.one<cudnnDataType_t>(CUDNN_ATTR_CONVOLUTION_COMP_TYPE) ==
                  (exact ? CUDNN_DATA_DOUBLE : CUDNN_DATA_FLOAT);
  // The back end would take a refusal for the lack of a kernel, and quietly use its own.
  if (!supported || !c.is_valid()) crash("cuDNN was given a convolution that makes no sense");
  return CUDNN_STATUS_SUCCESS;
}

/// The library promises no kernel for any problem. This one has none for volumes in groups, and
/// none that adds to a result in groups.
bool has_kernels(const Convolution& c) {
  const bool grouped = c.shapes[0][1] != c.shapes[1][1];
  return !grouped || (c.strides.size() == 2 && c.beta == 0);
}

cudnnStatus_t finish(Described& d) {
  switch (d.type) {
    case CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_DATA_DESCRIPTOR:
      return finish_operation(d, 0,
                              {CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_DX,
                               CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_W,
                               CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_DY,
                               CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_CONV_DESC,
                               CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_ALPHA,
                               CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_BETA});
    case CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_FILTER_DESCRIPTOR:
      return finish_operation(d, 1,
                              {CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_X,
                               CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_DW,
                               CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_DY,
                               CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_CONV_DESC,
                               CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_ALPHA,
                               CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_BETA});
    case CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR:
      return finish_operation(
          d, 2,
          {CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_X, CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_W,
           CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_Y,
           CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_CONV_DESC,
           CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_ALPHA,
           CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_BETA});
    case CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR:
      d.learn_from(d.part(CUDNN_ATTR_OPERATIONGRAPH_OPS));
      d.handle = d.one<cudnnHandle_t>(CUDNN_ATTR_OPERATIONGRAPH_HANDLE);
      return CUDNN_STATUS_SUCCESS;
    case CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR:
      d.one<cudnnBackendHeurMode_t>(CUDNN_ATTR_ENGINEHEUR_MODE);
      d.learn_from(d.part(CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH));
      return CUDNN_STATUS_SUCCESS;
    case CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR:
      d.learn_from(d.part(CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG));
      if (d.one<cudnnHandle_t>(CUDNN_ATTR_EXECUTION_PLAN_HANDLE)->device != current_device()) {
        crash("cuDNN was called on another device than its handle's");
      }
      return d.engine->supported && has_kernels(d.convolution) ? CUDNN_STATUS_SUCCESS
                                                               : CUDNN_STATUS_NOT_SUPPORTED;
    default:
      return CUDNN_STATUS_SUCCESS;
  }
}

/// The pointers of x, w and y.
std::array<void*, 3> operands_of(const Described& plan, const Described& pack) {
  const auto ids = pack.all(CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS);
  const auto pointers = pack.all<void*>(CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS);
  std::array<void*, 3> data{};
  for (std::size_t i = 0; i < 3; ++i) {
    data[i] = pointers.at(std::ranges::find(ids, plan.ids[i]) - ids.begin());
    if (reinterpret_cast<std::intptr_t>(data[i]) % plan.alignments[i] != 0) {
      crash("a tensor lacks the alignment that cuDNN was promised");
    }
  }
  return data;
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming)
extern "C" {

const char* cudnnGetErrorString(cudnnStatus_t status) {
  return status == CUDNN_STATUS_SUBLIBRARY_LOADING_FAILED ? "CUDNN_STATUS_SUBLIBRARY_LOADING_FAILED"
                                                          : "CUDNN_STATUS_INTERNAL_ERROR";
}

cudnnStatus_t cudnnCreate(cudnnHandle_t* handle) {
  const auto lock = lock_machine();
  if (setting("SHARDGRAD_MOCKS_CUDNN", 1) == 0) return CUDNN_STATUS_SUBLIBRARY_LOADING_FAILED;
  if (!take_workspace()) return CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED;
  *handle = new cudnnContext{current_device()};
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnSetStream(cudnnHandle_t handle, cudaStream_t stream) {
  handle->stream = stream;
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendCreateDescriptor(cudnnBackendDescriptorType_t type,
                                           cudnnBackendDescriptor_t* made) {
  *made = new Described{type};
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendDestroyDescriptor(cudnnBackendDescriptor_t raw) {
  delete &described(raw);
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendSetAttribute(cudnnBackendDescriptor_t raw,
                                       cudnnBackendAttributeName_t name,
                                       cudnnBackendAttributeType_t type, int64_t count,
                                       const void* values) {
  if (described(raw).finished || (type == CUDNN_TYPE_BACKEND_DESCRIPTOR &&
                                  !described(*static_cast<void* const*>(values)).finished)) {
    crash("a descriptor of cuDNN was changed after it was finalised, or used before");
  }
  const auto* bytes = static_cast<const std::byte*>(values);
  described(raw).attributes[name].assign(bytes, bytes + count * size_of(type));
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendFinalize(cudnnBackendDescriptor_t raw) try {
  const cudnnStatus_t status = finish(described(raw));
  described(raw).finished = status == CUDNN_STATUS_SUCCESS;
  return status;
} catch (const std::out_of_range&) {
  crash("a descriptor of cuDNN lacks an attribute");
}

cudnnStatus_t cudnnBackendGetAttribute(cudnnBackendDescriptor_t raw,
                                       cudnnBackendAttributeName_t name,
                                       cudnnBackendAttributeType_t /*type*/, int64_t most,
                                       int64_t* count, void* values) {
  const Described& d = described(raw);
  if (!d.finished) return CUDNN_STATUS_BAD_PARAM_NOT_FINALIZED;
  const auto fill = [&](std::int64_t i, const Engine* engine) {
    Described& part = described(static_cast<void**>(values)[i]);
    part.learn_from(d);
    part.engine = engine;
    part.finished = true;
  };
  *count = 1;
  if (name == CUDNN_ATTR_ENGINEHEUR_RESULTS) {
    *count = std::min(most, std::ssize(kEngines));
    for (std::int64_t i = 0; i < *count; ++i) fill(i, &kEngines[i]);
  } else if (name == CUDNN_ATTR_ENGINECFG_ENGINE) {
    fill(0, d.engine);
  } else if (name == CUDNN_ATTR_ENGINE_NUMERICAL_NOTE) {
    *count = d.engine->note ? 1 : 0;
    if (d.engine->note) *static_cast<cudnnBackendNumericalNote_t*>(values) = *d.engine->note;
  } else if (name == CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE) {
    *static_cast<std::int64_t*>(values) = d.workspace_bytes();
  } else {
    return CUDNN_STATUS_NOT_SUPPORTED;
  }
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendExecute(cudnnHandle_t handle, cudnnBackendDescriptor_t raw_plan,
                                  cudnnBackendDescriptor_t raw_pack) {
  const auto lock = lock_machine();
  const Described& plan = described(raw_plan);
  const Described& pack = described(raw_pack);
  if (plan.engine->flaw != nullptr) crash(plan.engine->flaw);
  const int device = handle->device;
  if (handle != plan.handle || device != current_device() || handle->stream == nullptr) {
    return CUDNN_STATUS_BAD_PARAM_STREAM_MISMATCH;
  }
  if (plan.workspace_bytes() > 0) {
    resolve(pack.one<void*>(CUDNN_ATTR_VARIANT_PACK_WORKSPACE), plan.workspace_bytes(), device);
  }
  const Convolution& c = plan.convolution;
  const bool tf32 =
      c.type == CUDNN_DATA_FLOAT && plan.engine->note == CUDNN_NUMERICAL_NOTE_TENSOR_CORE;
  const Work work{
      "cuDNN",
      plan.tensor_bytes() + (c.beta != 0 ? c.bytes(c.wanted) : 0) + 2 * plan.workspace_bytes(),
      c.operations(),
      c.type == CUDNN_DATA_BFLOAT16 ? kBFloat16Rate
      : tf32                        ? kTf32Rate
                                    : kExactRate};
  enqueue_work(handle->stream, work, [=, data = operands_of(plan, pack)] {
    c.compute(device, data, tf32 ? 10 : 52);
    return true;
  });
  return CUDNN_STATUS_SUCCESS;
}

}  // extern "C"
// NOLINTEND(readability-identifier-naming)
