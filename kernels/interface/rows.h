#pragma once

#include <variant>

#include "shardgrad/kernels/interface/backend.h"

/// The operands of the kernels that work row by row. Each has its arithmetic written once, in
/// kernels/portable/rows/, and takes any floating dtype on every back end.
///
/// An operand that is called wide is float32 where the others are bfloat16. `streamed()` lists the
/// operands that have an element for each of the rows' elements.
namespace shardgrad::detail {

/// dx = y (g − Σ g y) for y = softmax(x), or g − exp(y) Σ g for its logarithm.
struct SoftmaxBackward {
  bool log = false;
  Span g, y;
  Total dx;

  std::array<Span, 4> streamed() const { return {g, y, dx.before, dx.after}; }
};

/// The derivative of that, given dx's cotangent h.
struct SoftmaxDoubleBackward {
  bool log = false;
  Span g, y, h;
  Total dg, dy;

  std::array<Span, 7> streamed() const {
    return {g, y, h, dg.before, dg.after, dy.before, dy.after};
  }
};

/// dlogits = g (softmax − one-hot) with one wide g a row, and zeros in ignored rows. It may be
/// written over the logits.
struct CrossEntropyBackward {
  CrossEntropyCall loss;
  Span g;
  Total dlogits;

  std::array<Span, 3> streamed() const { return {loss.logits, dlogits.before, dlogits.after}; }
};

/// The derivative of that, given dlogits' cotangent h, which is padded as they are.
struct CrossEntropyDoubleBackward {
  CrossEntropyCall loss;
  Span g, h;
  Total dlogits, dg;

  std::array<Span, 4> streamed() const { return {loss.logits, h, dlogits.before, dlogits.after}; }
};

/// What the kernels of layer norm share. The weight may be absent. `statistics` is wide, and has
/// each row's `Moments`.
struct Normalised {
  bool centred = true;  ///< If not, it is RMS norm.
  Span x, weight, statistics;
};

/// It writes the statistics too. The bias may be absent.
struct LayerNorm {
  Normalised norm;
  double eps = 0;
  Span bias, y;

  std::array<Span, 2> streamed() const { return {norm.x, y}; }
};

struct LayerNormBackward {
  Normalised norm;
  Span g;
  Total dx;

  std::array<Span, 4> streamed() const { return {norm.x, g, dx.before, dx.after}; }
};

/// The derivative of dx and dweight, given their cotangents a and b, of which b is wide and either
/// may be absent. For `NormColumns` it leaves a's `Overlap` in `overlaps`, if that is present.
struct LayerNormDoubleBackward {
  Normalised norm;
  Span g, a, b;
  Total dx, dg;
  Span overlaps;

  std::array<Span, 7> streamed() const {
    return {norm.x, g, a, dx.before, dx.after, dg.before, dg.after};
  }
};

/// The gradients of a norm's weight and bias, which are wide sums down the columns. With `a` and
/// `overlaps`, the weight's is that of `LayerNormDoubleBackward`.
struct NormColumns {
  Normalised norm;
  Span g, a, overlaps;
  Total dweight, dbias;
};

/// The functions φ of which activations and their derivatives are made.
enum class Curve : std::uint8_t {
  TanhSlope,     ///< Of tanh's result: 1 − y².
  SigmoidSlope,  ///< Of the sigmoid's result: y (1 − y).
  GeluSlope,
  GeluTanhSlope,
  SiluSlope,
  Silu
};

/// u φ(x) or one of its derivatives, for `size` elements. The last row may be cut short.
///
/// Order 0 has the operands u and x. Order 1 also has the cotangent h, and gives du and dx. Order 2
/// also has their cotangents a and b, of which either may be absent, and gives du, dx and dh.
template <int kOrder>
struct CurveTerms {
  Curve curve = Curve::Silu;
  std::int64_t size = 0;
  std::array<Span, 5> in;
  /// Which of those are one element that stands for all, as the cotangent of a sum is.
  std::array<bool, 5> single{};
  std::array<Total, 3> out;

  std::array<Span, 11> streamed() const {
    const auto whole = [&](std::size_t i) { return single[i] ? Span{} : in[i]; };
    return {whole(0),     whole(1),      whole(2),     whole(3),      whole(4),    out[0].before,
            out[0].after, out[1].before, out[1].after, out[2].before, out[2].after};
  }
};

using RowKernel =
    std::variant<SoftmaxBackward, SoftmaxDoubleBackward, CrossEntropyBackward,
                 CrossEntropyDoubleBackward, LayerNorm, LayerNormBackward, LayerNormDoubleBackward,
                 CurveTerms<0>, CurveTerms<1>, CurveTerms<2>>;

struct RowCall {
  DType dtype = DType::Float32;
  Rows rows;
  RowKernel kernel;
};

}  // namespace shardgrad::detail
