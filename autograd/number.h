#pragma once

#include <type_traits>
#include <utility>

#include "shardgrad/autograd/tensor.h"

namespace shardgrad {

/// A hyperparameter, as an optimizer's rule sees it. It is a `double` in an ordinary step, and may
/// be a tensor of one element when the steps are differentiated.
///
/// Arithmetic on it gives a `Number`, and ops take it where they take an `Operand`, as do the
/// factors of `add_` and `lerp_`. So one rule serves both. Using a tensor as a `double` throws,
/// since that would lose its derivative.
class Number {
 public:
  /// A plain number.
  Number(double value = 0) : value_(value) {}
  /// A tensor of no dimensions.
  explicit Number(Tensor tensor) : tensor_(std::move(tensor)) {}

  /// Whether it is a plain 0, so that a term which it multiplies can be left out.
  bool is_zero() const { return !tensor_.defined() && value_ == 0; }
  /// Its value. Throws for a tensor.
  operator double() const;
  /// The same.
  operator Scalar() const { return static_cast<double>(*this); }
  /// The number or the tensor.
  operator Operand() const { return tensor_.defined() ? Operand(tensor_) : Operand(value_); }

  /// Its negative.
  Number operator-() const { return combined('*', -1, *this); }
  /// \name Arithmetic on a variable
  /// @{

  /// `x += y` is `x = x + y`.
  Number& operator+=(const Number& other) { return *this = combined('+', *this, other); }
  Number& operator-=(const Number& other) { return *this = combined('-', *this, other); }
  Number& operator*=(const Number& other) { return *this = combined('*', *this, other); }
  Number& operator/=(const Number& other) { return *this = combined('/', *this, other); }
  /// @}
  /// Its square root.
  friend Number sqrt(const Number& x) { return combined('^', x, 0.5); }

 private:
  friend class Tensor;
  template <class T>
  static constexpr bool kPlain = std::is_arithmetic_v<T> || std::is_same_v<T, Number>;
  template <class A, class B>
  using From = std::enable_if_t<kPlain<A> && kPlain<B>, Number>;
  template <class T>
  static Number of(const T& x) {
    if constexpr (std::is_same_v<T, Number>) {
      return x;
    } else {
      return static_cast<double>(x);
    }
  }

  static Number combined(char op, const Number& a, const Number& b);
  Tensor add_times(const Operand& other, const Tensor& target) const;
  Tensor move_towards(const Tensor& end, const Tensor& target) const;

 public:
  /// \name Arithmetic with another, or with a plain number
  /// @{

  /// The result is a tensor if either is.
  template <class A, class B>
  friend From<A, B> operator+(const A& a, const B& b) {
    return combined('+', of(a), of(b));
  }
  template <class A, class B>
  friend From<A, B> operator-(const A& a, const B& b) {
    return combined('-', of(a), of(b));
  }
  template <class A, class B>
  friend From<A, B> operator*(const A& a, const B& b) {
    return combined('*', of(a), of(b));
  }
  template <class A, class B>
  friend From<A, B> operator/(const A& a, const B& b) {
    return combined('/', of(a), of(b));
  }
  template <class A, class B>
  friend From<A, B> pow(const A& a, const B& b) {
    return combined('^', of(a), of(b));
  }
  /// @}

 private:
  double value_ = 0;
  Tensor tensor_;
};

}  // namespace shardgrad
