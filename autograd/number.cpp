#include "shardgrad/autograd/number.h"

#include <cmath>

#include "shardgrad/autograd/ops/arithmetic.h"
#include "shardgrad/runtime/reporting/fail.h"

namespace shardgrad {
namespace {

template <class T>
auto arithmetic(char op, const T& a, const T& b) {
  using std::pow;
  switch (op) {
    case '+':
      return a + b;
    case '-':
      return a - b;
    case '*':
      return a * b;
    case '/':
      return a / b;
    default:
      return pow(a, b);
  }
}

}  // namespace

Number::operator double() const {
  if (!tensor_.defined()) return value_;
  detail::fail(
      "the rule uses a hyperparameter as a double, but it is a tensor that is differentiated; keep "
      "it an sg::Number, and write pow and sqrt without std::");
}

Number Number::combined(char op, const Number& a, const Number& b) {
  if (!a.tensor_.defined() && !b.tensor_.defined()) return arithmetic(op, a.value_, b.value_);
  return Number(arithmetic<Operand>(op, a, b));
}

Tensor Number::add_times(const Operand& other, const Tensor& target) const {
  return tensor_.defined() ? target.add_(tensor_ * other) : target.add_(other, value_);
}

Tensor Number::move_towards(const Tensor& end, const Tensor& target) const {
  return tensor_.defined() ? target.add_(tensor_ * (end - target)) : target.lerp_(end, value_);
}

}  // namespace shardgrad
