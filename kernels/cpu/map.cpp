// Elementwise kernels. A functor's loop sees only dense blocks of its own type: strides,
// broadcasting and conversion happen on the way in and out, once for all functors.

#include <optional>
#include <utility>

#include "shardgrad/kernels/cpu/special_functions.h"
// The functors must see the vector functions.
#include "shardgrad/kernels/cpu/cpu_backend.h"
#include "shardgrad/kernels/portable/functors.h"

namespace shardgrad::detail::cpu {
namespace {

constexpr std::int64_t kBlock = 256;
constexpr int kOperands = 1 + MapCall::kMostInputs;

template <class S>
using Loop = void (*)(const std::array<S*, kOperands>& data, std::int64_t count);

template <class F, class S>
void loop(const std::array<S*, kOperands>& data, std::int64_t count) {
  if constexpr (F::kIntegers || !std::is_integral_v<S>) {
    sweep<S>(count, [out = data[0], a = data[1], b = data[2], c = data[3]](auto at) {
      if constexpr (F::kArity == 1) {
        at.store(out, F::template apply<S>(at.load(a)));
      } else if constexpr (F::kArity == 2) {
        at.store(out, F::template apply<S>(at.load(a), at.load(b)));
      } else {
        at.store(out, F::template apply<S>(at.load(a), at.load(b), at.load(c)));
      }
    });
  }
}

template <class S, class... Functors>
Loop<S> find_loop(int index, functors::List<Functors...> /*all*/) {
  static constexpr std::array loops{&loop<Functors, S>...};
  return loops[index];
}

template <class T>
constexpr bool kInFloats = std::is_same_v<T, float> || std::is_same_v<T, BFloat16>;

template <class To, class From>
void convert_run(To* to, std::int64_t to_stride, const From* from, std::int64_t from_stride,
                 std::int64_t count) {
  if (to_stride == 1 && from_stride == 1) {
    if constexpr (kInFloats<To> && kInFloats<From>) {
      sweep<float>(count, [=](auto at) { at.store(to, at.load(from)); });
    } else {
      for (std::int64_t i = 0; i < count; ++i) to[i] = convert<To>(from[i]);
    }
  } else if (to_stride == 1 && from_stride == 0) {
    std::fill_n(to, count, convert<To>(*from));
  } else {
    for (std::int64_t i = 0; i < count; ++i) to[i * to_stride] = convert<To>(from[i * from_stride]);
  }
}

/// Runs a call over a range of its elements, in row-major order.
template <class S>
class Mapper {
 public:
  Mapper(const MapCall& call, std::int64_t begin)
      : call_(call), loop_(find_loop<S>(call.functor, functors::All{})), index_(call.shape) {
    for (std::size_t d = index_.size(); d-- > 0;) {
      index_[d] = begin == 0 ? 0 : begin % call.shape[d];
      begin = begin == 0 ? 0 : begin / call.shape[d];
    }
    for (int i = 0; i <= call.inputs; ++i) {
      const MapCall::Operand& operand = call.operands[i];
      if (operand.span.data == nullptr) {
        std::fill_n(blocks_[i].data(), std::min(kBlock, call.shape.back()), operand.value.as<S>());
        continue;
      }
      direct_[i] = operand.span.dtype == call.compute && operand.strides.back() == 1;
      for (std::size_t d = 0; d < index_.size(); ++d) offsets_[i] += index_[d] * operand.strides[d];
    }
  }

  void run(std::int64_t left) {
    const bool all_direct = std::all_of(direct_.begin(), direct_.begin() + call_.inputs + 1,
                                        [](bool direct) { return direct; });
    while (left > 0) {
      std::int64_t count = std::min(left, call_.shape.back() - index_.back());
      if (!all_direct) count = std::min(count, kBlock);
      step(count);
      advance(count);
      left -= count;
    }
  }

 private:
  void step(std::int64_t count) {
    std::array<S*, kOperands> data{};
    for (int i = 0; i <= call_.inputs; ++i) {
      data[i] = direct_[i] ? call_.operands[i].span.as<S>() + offsets_[i] : blocks_[i].data();
    }
    // A copy that converts needs no loop besides.
    const bool only_converts = call_.functor == functors::All::index_of<functors::Copy>() &&
                               call_.operands[1].strides.back() != 0 && !(direct_[0] && direct_[1]);
    if (only_converts) data[0] = data[1] = data[direct_[0] ? 0 : 1];
    for (int i = 1; i <= call_.inputs; ++i) {
      if (!direct_[i]) read(i, data[i], count);
    }
    if (!only_converts) loop_(data, count);
    if (direct_[0]) return;
    const MapCall::Operand& out = call_.operands[0];
    with_element(out.span.dtype, [&](auto zero) {
      convert_run(out.span.as<decltype(zero)>() + offsets_[0], out.strides.back(), data[0], 1,
                  count);
    });
  }

  void read(int input, S* block, std::int64_t count) {
    const MapCall::Operand& in = call_.operands[input];
    if (in.span.data == nullptr) return;
    if (in.strides.back() == 0) {  // one block of this element serves the whole row
      if (std::exchange(repeated_[input], offsets_[input]) == offsets_[input]) return;
      count = std::min(kBlock, call_.shape.back());
    }
    with_element(in.span.dtype, [&](auto zero) {
      convert_run(block, 1, in.span.as<decltype(zero)>() + offsets_[input], in.strides.back(),
                  count);
    });
  }

  void advance(std::int64_t count) {
    for (std::size_t d = index_.size(); d-- > 0; count = 1) {
      const bool wraps = index_[d] + count == call_.shape[d];
      const std::int64_t moved = wraps ? -index_[d] : count;
      index_[d] += moved;
      // Unused operands too, whose strides read as 0. A loop of unknown length is compiled to loads
      // that wait for the block's stores to reach the cache.
      for (int i = 0; i < kOperands; ++i) offsets_[i] += moved * call_.operands[i].strides[d];
      if (!wraps) return;
    }
  }

  const MapCall& call_;
  Loop<S> loop_;
  Dims index_;
  std::array<std::int64_t, kOperands> offsets_{};
  std::array<bool, kOperands> direct_{};
  std::array<std::optional<std::int64_t>, kOperands> repeated_{};
  alignas(64) std::array<std::array<S, kBlock>, kOperands> blocks_;
};

}  // namespace

void CpuBackend::map(Stream /*stream*/, const MapCall& call) {
  with_number(call.compute, [&](auto zero) {
    parallel_for(count(call.shape), 1, [&](std::int64_t begin, std::int64_t end) {
      Mapper<decltype(zero)>(call, begin).run(end - begin);
    });
  });
}

}  // namespace shardgrad::detail::cpu
