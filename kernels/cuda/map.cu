// Elementwise kernels wait for memory, not for arithmetic. So the functor and the dtypes are chosen
// inside the kernel, by branches that all threads take alike: four kernels in place of hundreds.

#include <optional>
#include <tuple>

#include "shardgrad/kernels/cuda/launch.cuh"
#include "shardgrad/kernels/portable/functors.h"

namespace shardgrad::detail::cuda {
namespace {

constexpr int kInputs = MapCall::kMostInputs;
constexpr int kOperands = 1 + kInputs;

/// `N` neighbouring elements of each input.
template <class S, std::size_t N>
using Inputs = std::array<std::array<S, N>, kInputs>;

template <class F, class S, std::size_t N>
__device__ __forceinline__ std::array<S, N> apply(const Inputs<S, N>& in) {
  std::array<S, N> out{};
  if constexpr (F::kIntegers || !std::is_integral_v<S>) {
#pragma unroll
    for (std::size_t i = 0; i < N; ++i) {
      if constexpr (F::kArity == 1) out[i] = F::template apply<S>(in[0][i]);
      if constexpr (F::kArity == 2) out[i] = F::template apply<S>(in[0][i], in[1][i]);
      if constexpr (F::kArity == 3) out[i] = F::template apply<S>(in[0][i], in[1][i], in[2][i]);
    }
  }
  return out;
}

/// Finds a functor by bisection.
template <int First = 0, int Count = -1, class In, class... Fs>
__device__ __forceinline__ auto apply_nth(functors::List<Fs...> list, int functor, const In& in) {
  constexpr int kCount = Count < 0 ? static_cast<int>(sizeof...(Fs)) : Count;
  constexpr int kHalf = kCount / 2;
  if constexpr (kCount == 1) {
    return apply<std::tuple_element_t<First, std::tuple<Fs...>>>(in);
  } else {
    return functor < First + kHalf ? apply_nth<First, kHalf>(list, functor, in)
                                   : apply_nth<First + kHalf, kCount - kHalf>(list, functor, in);
  }
}

/// A `MapCall` as a kernel reads it: dimensions from the innermost, and strides in bytes.
template <class S>
struct Plan {
  using Pointers = std::array<std::byte*, kOperands>;

  int functor = 0;
  int rank = 0;
  std::array<std::int64_t, Dims::kCapacity> sizes{};
  std::array<std::array<std::int64_t, kOperands>, Dims::kCapacity> strides{};
  Pointers data{};
  std::array<DType, kOperands> dtypes{};
  std::array<S, kOperands> numbers{};

  explicit Plan(const MapCall& call)
      : functor(call.functor), rank(static_cast<int>(call.shape.size())) {
    for (int d = 0; d < rank; ++d) sizes[d] = call.shape[rank - 1 - d];
    for (int k = 0; k <= call.inputs; ++k) {
      const MapCall::Operand& operand = call.operands[k];
      data[k] = operand.span.data;
      dtypes[k] = operand.span.dtype;
      if (data[k] == nullptr) numbers[k] = operand.value.as<S>();
      for (int d = 0; d < rank && data[k] != nullptr; ++d) {
        strides[d][k] = operand.strides[rank - 1 - d] * std::int64_t(element_size(dtypes[k]));
      }
    }
  }

  template <class Index>
  __device__ __forceinline__ Pointers locate(Index index) const {
    Pointers at = data;
    const auto advance = [&](int d, Index steps) {
#pragma unroll
      for (int k = 0; k < kOperands; ++k) at[k] += std::int64_t(steps) * strides[d][k];
    };
#pragma unroll 1
    for (int d = 0; d < rank - 1; ++d) {
      const auto size = static_cast<Index>(sizes[d]);
      advance(d, index % size);
      index /= size;
    }
    advance(rank - 1, index);
    return at;
  }
};

template <class T>
__device__ T& element(std::byte* at) {
  return *reinterpret_cast<T*>(at);
}

/// Calls `body` with a reference to the element at `at`.
template <class Body>
__device__ __forceinline__ void visit_element(std::byte* at, DType dtype, Body body) {
  switch (dtype) {
    case DType::Bool:
      return body(element<bool>(at));
    case DType::Int64:
      return body(element<std::int64_t>(at));
    case DType::BFloat16:
      return body(element<BFloat16>(at));
    case DType::Float32:
      return body(element<float>(at));
    case DType::Float64:
      return body(element<double>(at));
  }
}

/// One element a thread, of any dtypes and strides.
template <class S>
struct MapAny {
  Plan<S> plan;

  __device__ void operator()(std::int64_t index) const {
    const auto at = plan.locate(static_cast<std::uint64_t>(index));
    Inputs<S, 1> in;
#pragma unroll
    for (int k = 1; k < kOperands; ++k) {
      in[k - 1][0] = plan.numbers[k];
      if (at[k] == nullptr) continue;
      visit_element(at[k], plan.dtypes[k], [&](auto x) { in[k - 1][0] = convert<S>(x); });
    }
    const S out = apply_nth(functors::All{}, plan.functor, in)[0];
    visit_element(at[0], plan.dtypes[0], [&]<class T>(T& y) { y = convert<T>(out); });
  }
};

constexpr int kPack = 4;

/// The plan over packs, if every operand's rows are aligned runs of them or a repeated element.
std::optional<Plan<float>> in_packs(Plan<float> plan, std::int64_t count) {
  if (plan.sizes[0] % kPack != 0 || count / kPack > std::numeric_limits<std::uint32_t>::max()) {
    return std::nullopt;
  }
  for (int k = 0; k < kOperands; ++k) {
    if (plan.data[k] == nullptr) continue;
    if (widened(plan.dtypes[k]) != DType::Float32) return std::nullopt;
    if (k > 0 && plan.strides[0][k] == 0) continue;
    const auto size = static_cast<std::int64_t>(element_size(plan.dtypes[k]));
    auto offsets = reinterpret_cast<std::intptr_t>(plan.data[k]);
    for (int d = 1; d < plan.rank; ++d) offsets |= plan.strides[d][k];
    if (plan.strides[0][k] != size || offsets % (kPack * size) != 0) return std::nullopt;
  }
  plan.sizes[0] /= kPack;
  for (std::int64_t& stride : plan.strides[0]) stride *= kPack;
  return plan;
}

/// Four neighbouring float32 or bfloat16 elements a thread, each four moved by one instruction.
struct MapPacks {
  Plan<float> plan;

  __device__ void operator()(std::int64_t index) const {
    const auto at = plan.locate(static_cast<std::uint32_t>(index));
    // Every load is started before any is used, so that their latencies overlap.
    std::array<uint4, kOperands> bits{};
#pragma unroll
    for (int k = 1; k < kOperands; ++k) {
      const bool narrow = plan.dtypes[k] == DType::BFloat16;
      if (at[k] == nullptr) continue;
      if (plan.strides[0][k] == 0) {
        bits[k].x = narrow ? element<std::uint16_t>(at[k]) : element<std::uint32_t>(at[k]);
      } else if (narrow) {
        const uint2 half = element<uint2>(at[k]);
        bits[k].x = half.x;
        bits[k].y = half.y;
      } else {
        bits[k] = element<uint4>(at[k]);
      }
    }
    Inputs<float, kPack> in;
#pragma unroll
    for (int k = 1; k < kOperands; ++k) {
      uint4 wide = bits[k];
      if (plan.dtypes[k] == DType::BFloat16) {
        wide = {wide.x << 16, wide.x & 0xffff0000U, wide.y << 16, wide.y & 0xffff0000U};
      }
      std::memcpy(&in[k - 1], &wide, sizeof wide);
      const float x = at[k] == nullptr ? plan.numbers[k] : in[k - 1][0];
      if (plan.strides[0][k] == 0) in[k - 1] = {x, x, x, x};
    }
    const auto out = apply_nth(functors::All{}, plan.functor, in);
    if (plan.dtypes[0] == DType::BFloat16) {
      const auto join = [&](int i) {
        return BFloat16(out[i]).bits | std::uint32_t{BFloat16(out[i + 1]).bits} << 16;
      };
      element<uint2>(at[0]) = {join(0), join(2)};
    } else {
      element<float4>(at[0]) = {out[0], out[1], out[2], out[3]};
    }
  }
};

/// A broadcast operand counts at its own size, and an input that is given twice counts once.
Cost cost_of(const MapCall& call) {
  Cost cost;
  for (int k = 0; k <= call.inputs; ++k) {
    const auto same = [&](const MapCall::Operand& other) {
      return other.span.data == call.operands[k].span.data &&
             other.strides == call.operands[k].strides;
    };
    if (k > 1 && std::any_of(&call.operands[1], &call.operands[k], same)) continue;
    std::int64_t elements = 1;
    for (std::size_t d = 0; d < call.shape.size(); ++d) {
      if (call.operands[k].strides[d] != 0) elements *= call.shape[d];
    }
    cost.bytes += bytes_of(elements, {call.operands[k].span});
  }
  return cost;
}

}  // namespace

void CudaBackend::map(Stream stream, const MapCall& call) {
  const std::int64_t elements = count(call.shape);
  with_number(call.compute, [&]<class S>(S) {
    const Plan<S> plan(call);
    if constexpr (std::is_same_v<S, float>) {
      if (const auto packed = in_packs(plan, elements)) {
        return launch(stream, elements / kPack, cost_of(call), MapPacks{*packed});
      }
    }
    launch(stream, elements, cost_of(call), MapAny<S>{plan});
  });
}

}  // namespace shardgrad::detail::cuda
