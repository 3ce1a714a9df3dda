#pragma once

#include "shardgrad/kernels/portable/gelu.h"
#include "shardgrad/kernels/portable/math.h"

/// The arithmetic of every elementwise op, shared by CPU and CUDA.
///
/// `apply<S>` computes in the element type `S`. Its arguments are single numbers or vectors of
/// them, so it uses operators, `?:` and `math::` only, and never branches.
namespace shardgrad::detail::functors {

/// A functor of `N` floating operands.
template <int N>
struct Real {
  static constexpr int kArity = N;
  static constexpr bool kIntegers = false;
};

/// A functor of `N` operands, which may also be integers.
template <int N>
struct Numeric {
  static constexpr int kArity = N;
  static constexpr bool kIntegers = true;
};

// NOLINTBEGIN(bugprone-macro-parentheses, misc-redundant-expression)
#define SHARDGRAD_FUNCTOR(Name, Kind, parameters, ...) \
  struct Name : Kind {                                 \
    template <class S, class V>                        \
    SHARDGRAD_PORTABLE static V apply parameters {     \
      [[maybe_unused]] const V zero{};                 \
      [[maybe_unused]] const V one = zero + S(1);      \
      __VA_ARGS__;                                     \
    }                                                  \
  }

SHARDGRAD_FUNCTOR(Copy, Numeric<1>, (V x), return x);
SHARDGRAD_FUNCTOR(Add, Numeric<2>, (V a, V b), return a + b);
SHARDGRAD_FUNCTOR(Sub, Numeric<2>, (V a, V b), return a - b);
SHARDGRAD_FUNCTOR(Mul, Numeric<2>, (V a, V b), return a * b);
SHARDGRAD_FUNCTOR(Div, Real<2>, (V a, V b), return a / b);
SHARDGRAD_FUNCTOR(Neg, Numeric<1>, (V x), return -x);
SHARDGRAD_FUNCTOR(AddScaled, Numeric<3>, (V a, V b, V alpha), return a + alpha * b);
SHARDGRAD_FUNCTOR(SubScaled, Real<3>, (V a, V b, V alpha), return a - alpha * b);
// Exact at both ends of the interval.
SHARDGRAD_FUNCTOR(Lerp, Real<3>, (V a, V b, V t),
                  return t < S(0.5) ? a + t * (b - a) : b - (one - t) * (b - a));
SHARDGRAD_FUNCTOR(Pow, Numeric<2>, (V x, V y), return math::pow(x, y));
// c xʸ, where a factor of 0 outweighs one that has overflowed.
SHARDGRAD_FUNCTOR(Monomial, Real<3>, (V c, V x, V y), const V power = math::pow(x, y);
                  return (c == zero ? zero : power) * (power == zero ? one : c));
SHARDGRAD_FUNCTOR(Sqrt, Real<1>, (V x), return math::sqrt(x));
SHARDGRAD_FUNCTOR(Rsqrt, Real<1>, (V x), return one / math::sqrt(x));
SHARDGRAD_FUNCTOR(Exp, Real<1>, (V x), return math::exp(x));
SHARDGRAD_FUNCTOR(Expm1, Real<1>, (V x), return math::expm1(x));
SHARDGRAD_FUNCTOR(Log, Real<1>, (V x), return math::log(x));
SHARDGRAD_FUNCTOR(Log1p, Real<1>, (V x), return math::log1p(x));
SHARDGRAD_FUNCTOR(Log2, Real<1>, (V x), return math::log2(x));
SHARDGRAD_FUNCTOR(Log10, Real<1>, (V x), return math::log10(x));
SHARDGRAD_FUNCTOR(Sin, Real<1>, (V x), return math::sin(x));
SHARDGRAD_FUNCTOR(Cos, Real<1>, (V x), return math::cos(x));
SHARDGRAD_FUNCTOR(Tan, Real<1>, (V x), return math::tan(x));
SHARDGRAD_FUNCTOR(Asin, Real<1>, (V x), return math::asin(x));
SHARDGRAD_FUNCTOR(Acos, Real<1>, (V x), return math::acos(x));
SHARDGRAD_FUNCTOR(Atan2, Real<2>, (V y, V x), return math::atan2(y, x));
SHARDGRAD_FUNCTOR(Hypot, Real<2>, (V a, V b), return math::hypot(a, b));
SHARDGRAD_FUNCTOR(Sinh, Real<1>, (V x), return math::sinh(x));
SHARDGRAD_FUNCTOR(Cosh, Real<1>, (V x), return math::cosh(x));
SHARDGRAD_FUNCTOR(Tanh, Real<1>, (V x), return math::tanh(x));
SHARDGRAD_FUNCTOR(Erf, Real<1>, (V x), return math::erf(x));
SHARDGRAD_FUNCTOR(Abs, Numeric<1>, (V x), return x <= zero ? zero - x : x);
SHARDGRAD_FUNCTOR(Sign, Numeric<1>, (V x), return x > zero ? one : (x < zero ? -one : zero));

SHARDGRAD_FUNCTOR(Floor, Real<1>, (V x), return math::floor(x));
SHARDGRAD_FUNCTOR(Ceil, Real<1>, (V x), return -math::floor(-x));
SHARDGRAD_FUNCTOR(Round, Real<1>, (V x), return math::rint(x));
// C's remainder has the sign of a, and this one that of b.
SHARDGRAD_FUNCTOR(Remainder, Numeric<2>, (V a, V b), const V r = math::fmod(a, b);
                  return r < zero ? (b > zero ? r + b : r)
                                  : (r > zero ? (b < zero ? r + b : r) : r));

// A NaN in either operand comes out.
SHARDGRAD_FUNCTOR(Maximum, Numeric<2>, (V a, V b), return a != a ? a : (a > b ? a : b));
SHARDGRAD_FUNCTOR(Minimum, Numeric<2>, (V a, V b), return a != a ? a : (a < b ? a : b));
SHARDGRAD_FUNCTOR(Where, Numeric<3>, (V condition, V a, V b), return condition != zero ? a : b);

// Truth values are 0 and 1 until they are stored.
SHARDGRAD_FUNCTOR(Equal, Numeric<2>, (V a, V b), return a == b ? one : zero);
SHARDGRAD_FUNCTOR(NotEqual, Numeric<2>, (V a, V b), return a != b ? one : zero);
SHARDGRAD_FUNCTOR(Less, Numeric<2>, (V a, V b), return a < b ? one : zero);
SHARDGRAD_FUNCTOR(LessEqual, Numeric<2>, (V a, V b), return a <= b ? one : zero);
SHARDGRAD_FUNCTOR(IsFinite, Numeric<1>, (V x), return x - x == zero ? one : zero);

SHARDGRAD_FUNCTOR(Relu, Numeric<1>, (V x), return x < zero ? zero : x);
SHARDGRAD_FUNCTOR(ReluBackward, Real<2>, (V g, V y), return y <= zero ? zero : g);
SHARDGRAD_FUNCTOR(Sigmoid, Real<1>, (V x), return one / (one + math::exp(-x)));
// With z = beta x: (max(z, 0) + log(1 + exp(−|z|))) / beta, which cannot overflow.
SHARDGRAD_FUNCTOR(Softplus, Real<2>, (V x, V beta), const V z = beta * x;
                  return (z < zero ? zero : x) + math::log1p(math::exp(z < zero ? z : -z)) / beta);

SHARDGRAD_FUNCTOR(Silu, Real<1>, (V x), return x / (one + math::exp(-x)));
SHARDGRAD_FUNCTOR(Gelu, Real<1>, (V x), return S(0.5) * x * (one + math::erf(x * S(kRsqrt2))));
SHARDGRAD_FUNCTOR(GeluTanh, Real<1>, (V x),
                  const V z = S(kGeluLinear) * x * (one + S(kGeluCubic) * x * x);
                  return x / (one + math::exp(-z)));

#undef SHARDGRAD_FUNCTOR
// NOLINTEND(bugprone-macro-parentheses, misc-redundant-expression)

template <class... Functors>
struct List {
  /// The position of `F`, by which a back end finds its loop or kernel.
  template <class F>
  static constexpr int index_of() {
    static_assert((std::is_same_v<F, Functors> || ...), "add the functor to `All`");
    int index = 0;
    (void)((std::is_same_v<F, Functors> || (++index, false)) || ...);
    return index;
  }
};

using All =
    List<Copy, Add, Sub, Mul, Div, Neg, AddScaled, SubScaled, Lerp, Pow, Monomial, Sqrt, Rsqrt, Exp,
         Expm1, Log, Log1p, Log2, Log10, Sin, Cos, Tan, Asin, Acos, Atan2, Hypot, Sinh, Cosh, Tanh,
         Erf, Abs, Sign, Floor, Ceil, Round, Remainder, Maximum, Minimum, Where, Equal, NotEqual,
         Less, LessEqual, IsFinite, Relu, ReluBackward, Sigmoid, Softplus, Silu, Gelu, GeluTanh>;

}  // namespace shardgrad::detail::functors
