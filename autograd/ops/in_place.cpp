#include "shardgrad/autograd/forward/level.h"
#include "shardgrad/autograd/grad_mode.h"
#include "shardgrad/autograd/ops/arithmetic.h"
#include "shardgrad/autograd/ops/create.h"
#include "shardgrad/autograd/rules/rewriter.h"
#include "shardgrad/autograd/writes/update.h"
#include "shardgrad/kernels/calls/elementwise.h"
#include "shardgrad/runtime/reporting/fail.h"

namespace shardgrad {

using namespace detail;
using namespace detail::functors;

namespace {

/// `kernel(out, operand)` on the target. `instead` is the op to use in a recorded program, and
/// `recorded()` is its result.
template <class Kernel>
Tensor write(Meeting meeting, const char* instead, FunctionRef<Tensor()> recorded,
             const Tensor& target, const Operand& operand, Kernel kernel) {
  const char* op = meeting.kind();
  if (this_thread.rewriter != nullptr) return this_thread.rewriter->write(op, target, recorded());
  const std::optional<Scalar>& number = TensorAccess::number(operand);
  const Tensor& other = TensorAccess::tensor(operand);
  checked_by_all(op, {&target, 1}, [&] {
    array_of(op, target);
    if (!number) array_of(op, other);
    if (!is_differentiated(target) && !(is_differentiated(other) && is_floating(target.dtype()))) {
      return;
    }
    fail(
        "{}: an in-place write to {} cannot be recorded; to change a parameter hold an "
        "sg::NoGrad, and inside a computation write `{}`",
        op, describe(array_of(op, target)), instead);
  });
  if (number) meeting.with("value", number->as<double>());
  update(meeting, {&target, 1}, {&other, 1}, [&](const Array& out, const Array& values) {
    kernel(out, number ? Input(*number) : Input(values));
  });
  return target;
}

/// Refuses arithmetic whose result the target's type would truncate.
void check_fits(const char* op, const Tensor& target, const Operand& operand) {
  const std::optional<Scalar>& number = TensorAccess::number(operand);
  checked_by_all(op, {&target, 1}, [&] {
    const DType from =
        number ? number->dtype() : array_of(op, TensorAccess::tensor(operand)).dtype();
    const DType to = array_of(op, target).dtype();
    if (is_floating(to) || promote(from, to) == to) return;
    fail("{}: a {} result does not fit the {} tensor; use the out-of-place op", op, from, to);
  });
}

template <class F>
Tensor combine(const char* op, const char* instead,
               Tensor (*recorded)(const Operand&, const Operand&), const Tensor& target,
               const Operand& other) {
  check_fits(op, target, other);
  return write(
      Meeting(op), instead, [&] { return recorded(target, other); }, target, other,
      [op](const Array& out, Input value) {
        map<F>(op, out, {out, value});
      });
}

}  // namespace

Tensor Tensor::copy_(const Tensor& source) const {
  Tensor values = source;
  checked_by_all("copy_", {this, 1}, [&] {
    const Device own = array_of("copy_", *this).device();
    if (array_of("copy_", source).device() != own) values = source.to(own);
  });
  return write(
      Meeting("copy_"), "t = source.clone()", [&] { return values; }, *this, values, assign);
}

Tensor Tensor::fill_(Scalar value) const {
  return write(
      Meeting("fill_"), "t = sg::full_like(t, value)", [&] { return full_like(*this, value); },
      *this, value, assign);
}

Tensor Tensor::zero_() const {
  return write(
      Meeting("zero_"), "t = sg::zeros_like(t)", [&] { return zeros_like(*this); }, *this, false,
      assign);
}

Tensor Tensor::add_(const Operand& other, Scalar alpha) const {
  check_fits("add_", *this, other);
  const bool scales = alpha.as<double>() != 1;
  if (scales) check_fits("add_", *this, alpha);
  const char* instead = scales ? "t = t + alpha * other" : "t = t + other";
  return write(
      Meeting("add_").with("alpha", alpha.as<double>()), instead,
      [&] { return *this + (scales ? Operand(Operand(alpha) * other) : other); }, *this, other,
      [&](const Array& out, Input value) {
        map<AddScaled>("add_", out, {out, value, alpha});
      });
}

Tensor Tensor::sub_(const Operand& other) const {
  return combine<Sub>("sub_", "t = t - other", operator-, *this, other);
}

Tensor Tensor::mul_(const Operand& other) const {
  return combine<Mul>("mul_", "t = t * other", operator*, *this, other);
}

Tensor Tensor::div_(const Operand& other) const {
  floating_array_of("div_", *this);
  return combine<Div>("div_", "t = t / other", operator/, *this, other);
}

Tensor Tensor::lerp_(const Tensor& end, double weight) const {
  floating_array_of("lerp_", *this);
  return write(
      Meeting("lerp_").with("weight", weight), "t = t + weight * (end - t)",
      [&] { return *this + weight * (end - *this); }, *this, end,
      [&](const Array& out, Input value) {
        map<Lerp>("lerp_", out, {out, value, Scalar(weight)});
      });
}

Tensor Tensor::clamp_(std::optional<Scalar> min, std::optional<Scalar> max) const {
  if (!min && !max) fail("clamp_: give a minimum, a maximum or both");
  Meeting meeting("clamp_");
  for (const auto& [name, bound] : {std::pair("min", min), std::pair("max", max)}) {
    if (!bound) continue;
    check_fits("clamp_", *this, *bound);
    meeting.with(name, bound->as<double>());
  }
  return write(
      meeting, "t = sg::clamp(t, min, max)", [&] { return clamp(min, max); }, *this, 0,
      [&](const Array& out, Input) {
        if (min) map<Maximum>("clamp_", out, {out, *min});
        if (max) map<Minimum>("clamp_", out, {out, *max});
      });
}

}  // namespace shardgrad
