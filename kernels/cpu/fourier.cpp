// pocketfft transforms a signal in each lane of a vector. Its own ways to fill the lanes take
// longer than that, so this file fills them, and uses only its plans.

#include <vector>

#include "shardgrad/kernels/cpu/cpu_backend.h"
#include "shardgrad/kernels/cpu/transpose.h"
#include "shardgrad/runtime/reporting/fail.h"

#ifdef SHARDGRAD_HAS_POCKETFFT
// In a namespace of its own, its inline functions never merge with the host's.
#define pocketfft shardgrad_pocketfft  // NOLINT(readability-identifier-naming)
#define POCKETFFT_NO_MULTITHREADING
#define POCKETFFT_CACHE_SIZE 16
namespace pocketfft {
/// It asks for sizes that are no multiple of the alignment, at which AddressSanitizer stops.
inline void* aligned_alloc(std::size_t alignment, std::size_t bytes) {
  return std::aligned_alloc(alignment, (bytes + alignment - 1) / alignment * alignment);
}
}  // namespace pocketfft
#include <pocketfft_hdronly.h>
#include <cstdlib>

namespace shardgrad::detail::cpu {
namespace {

using Kind = FourierCall::Kind;
using Doubles = double __attribute__((vector_size(kVectorBytes)));

/// An array of [outer, length, inner, parts], whose signals are numbered by outer and inner.
template <class S>
struct Signals {
  Signals(const FourierCall& call, Span span, bool is_spectrum)
      : data(span.as<S>()),
        inner(call.axis.inner),
        parts(is_spectrum ? 2 : 1),
        numbers(is_spectrum ? 2 * call.frequencies() : call.axis.length) {}

  S* start(std::int64_t signal) const {
    return data + signal / inner * numbers * inner + signal % inner * parts;
  }

  /// Calls `work(place among the lanes of all vectors, element)`. Spare lanes repeat the last
  /// signal.
  template <std::int64_t kWidth, class F>
  void each(std::int64_t first, std::int64_t count, F work) const {
    std::array<S*, kWidth> starts;
    for (std::int64_t lane = 0; lane < kWidth; ++lane) {
      starts[lane] = start(first + std::min(lane, count - 1));
    }
    for (std::int64_t i = 0; i < numbers; ++i) {
      const std::int64_t offset = parts == 1 ? i * inner : (i & ~1) * inner + (i & 1);
      for (std::int64_t lane = 0; lane < kWidth; ++lane) {
        work(i * kWidth + lane, starts[lane][offset]);
      }
    }
  }

  static constexpr std::size_t kElementBytes = sizeof(S);
  template <class V>
  static constexpr std::int64_t kWidthOf = sizeof(V) / kElementBytes;

  template <class V>
  void load(std::int64_t first, std::int64_t count, V* to) const {
    if constexpr (std::is_same_v<V, Floats>) {
      if (inner == 1) {
        return each_column(start(first), numbers, count, numbers,
                           [=](std::int64_t i, V column) { to[i] = column; });
      }
    }
    each<kWidthOf<V>>(first, count,
                      [=](std::int64_t i, S value) { reinterpret_cast<S*>(to)[i] = value; });
  }

  /// `from` has a square of vectors to spare at its end.
  template <class V>
  void store(std::int64_t first, std::int64_t count, const V* from) const {
    if constexpr (std::is_same_v<V, Floats>) {
      if (inner == 1) {
        return sweep<float>(numbers, [&, rows = start(first)](auto at) {
          Square square;
          std::copy_n(from + at.index, square.size(), square.begin());
          transpose(square);
          for (std::int64_t lane = 0; lane < count; ++lane) {
            at.store(rows + lane * numbers, square[lane]);
          }
        });
      }
    }
    each<kWidthOf<V>>(first, count, [=](std::int64_t i, S& value) {
      value = reinterpret_cast<const S*>(from)[i];
    });
  }

  S* data;
  std::int64_t inner, parts, numbers;
};

/// Transforms some signals, each in a lane of V.
template <class V, class S>
void transform(const FourierCall& call, const Signals<S>& in, const Signals<S>& out,
               Range signals) {
  namespace library = pocketfft::detail;
  constexpr std::int64_t kWidth = sizeof(V) / sizeof(S);  // NOLINT(bugprone-sizeof-expression)
  if (signals.size() == 0) return;
  const std::int64_t n = call.axis.length;
  const auto scale = static_cast<S>(call.scale * call.inside),
             edge = static_cast<S>(1 / call.inside);
  library::arr<V> buffer(2 * call.frequencies() + 1 + kLanes<float>);
  V* const x = buffer.data();
  // A real transform works in place, from one past the start: its half spectrum lacks the imaginary
  // parts of the two edges.
  const auto scale_edges = [&] {
    x[1] *= edge;
    if (n % 2 == 0) x[n] *= edge;
  };
  for (std::int64_t first = signals.begin; first < signals.end; first += kWidth) {
    const std::int64_t count = std::min(kWidth, signals.end - first);
    in.load(first, count, call.kind == Kind::FromReal ? x + 1 : x);
    if (call.kind == Kind::FromReal) {
      library::get_plan<library::pocketfft_r<S>>(n)->exec(x + 1, scale, true);
      scale_edges();
      x[0] = x[1];
      x[1] = x[n + 1] = V{};
    } else if (call.kind == Kind::ToReal) {
      x[1] = x[0];
      scale_edges();
      library::get_plan<library::pocketfft_r<S>>(n)->exec(x + 1, scale, false);
    } else {
      library::get_plan<library::pocketfft_c<S>>(n)->exec(reinterpret_cast<library::cmplx<V>*>(x),
                                                          scale, call.kind == Kind::Forward);
    }
    out.store(first, count, call.kind == Kind::ToReal ? x + 1 : x);
  }
}

}  // namespace

void CpuBackend::fourier(Stream /*stream*/, const FourierCall& call, Span in, Span out) {
  with_real(in.dtype, [&]<class S>(S) {
    using V = std::conditional_t<std::is_same_v<S, float>, Floats, Doubles>;
    constexpr std::int64_t kWidth = kVectorBytes / sizeof(S);
    const Signals<S> from(call, in, call.kind != Kind::FromReal),
        to(call, out, call.kind != Kind::ToReal);
    // A vector is not worth its time for less than a quarter of its lanes.
    const std::int64_t count = call.axis.outer * call.axis.inner;
    const std::int64_t vectors = (count + kWidth - std::max<std::int64_t>(kWidth / 4, 2)) / kWidth;
    parallel_for(vectors, kWidth * call.axis.length, [&](std::int64_t begin, std::int64_t end) {
      transform<V>(call, from, to, {begin * kWidth, std::min(end * kWidth, count)});
    });
    transform<S>(call, from, to, {std::min(vectors * kWidth, count), count});
  });
}

}  // namespace shardgrad::detail::cpu
#else

void shardgrad::detail::cpu::CpuBackend::fourier(Stream, const FourierCall& call, Span, Span) {
  fail(
      "{}: this build has no FFT for the CPU; install pocketfft_hdronly.h, which Debian and Ubuntu "
      "have in gemmi-dev, and build again",
      call.op);
}

#endif
