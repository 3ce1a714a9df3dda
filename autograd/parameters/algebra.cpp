// Parameters as one long vector: copies and writes. Inner products are in inner_product.cpp.

#include <random>

#include "shardgrad/autograd/engine/origin.h"
#include "shardgrad/autograd/grad_mode.h"
#include "shardgrad/autograd/parameters.h"
#include "shardgrad/autograd/parameters/names.h"
#include "shardgrad/autograd/random/keys.h"
#include "shardgrad/autograd/recompute/invocation.h"
#include "shardgrad/autograd/writes/gradients.h"
#include "shardgrad/kernels/calls/elementwise.h"
#include "shardgrad/runtime/reporting/fail.h"

namespace shardgrad {

using namespace detail;

namespace {

void check_floating(const char* op, const Parameters& targets) {
  for (const auto& [name, target] : targets) {
    if (!target.defined() || is_floating(target.dtype())) continue;
    fail("{}: '{}' is {}, not floating; leave it out, as parameters() leaves out buffers", op, name,
         target.dtype());
  }
}

void check_gradient_fits(const std::string& name, const Tensor& tensor, const Tensor& gradient) {
  if (!gradient.defined()) return;
  const TensorImpl& leaf = impl_of("set_grads", tensor);
  if (!leaf.requires_grad || !is_own_leaf(leaf)) {
    fail("set_grads: '{}' is frozen, a view or computed, and so keeps no gradient", name);
  }
  if (!is_floating(gradient.dtype()) || gradient.device() != tensor.device()) {
    fail("set_grads: the gradient of '{}' is {} on {}, and must be floating and on {}", name,
         gradient.dtype(), gradient.device(), tensor.device());
  }
}

/// `kernel(out, operand)` on each target, where an undefined operand is the number 0.
template <class Kernel>
void write_each(const Meeting& meeting, const Parameters& targets, const Parameters* operands,
                Kernel kernel) {
  const char* op = meeting.kind();
  std::vector<Tensor> outs;
  std::vector<Tensor> ins;
  checked_by_all(op, targets.tensors(), [&] {
    if (operands != nullptr) check_alike(op, targets, *operands);
    for (std::size_t i = 0; i < targets.size(); ++i) {
      const auto& [name, target] = targets.begin()[i];
      const Tensor operand = operands != nullptr ? operands->begin()[i].second : Tensor();
      if (!target.defined() && !operand.defined()) continue;
      if (!target.defined()) fail("{}: '{}' is undefined; start from sg::zeros_like", op, name);
      if (loses_derivative(target) || loses_derivative(operand)) {
        fail(
            "{}: '{}' has a graph, and an in-place write cannot be recorded; compute new tensors, "
            "such as `w - lr * g`, or hold an sg::NoGrad",
            op, name);
      }
      outs.push_back(target);
      ins.push_back(operand);
    }
  });
  update(meeting, outs, ins, [&](const Array& out, const Array& operand) {
    kernel(out, operand.defined() ? Input(operand) : Input(Scalar(0)));
  });
}

Parameters normal_like(const char* op, const Parameters& parameters,
                       FunctionRef<RandomKey(std::size_t)> key) {
  std::vector<Recipe> recipes(parameters.size());
  for (std::size_t i = 0; i < recipes.size(); ++i) {
    if (!parameters[i].defined()) continue;
    floating_array_of(op, parameters[i]);
    recipes[i] = {.kind = Recipe::Kind::Normal, .key = key(i), .b = 1};
  }
  return parameters.with_tensors(generate_like(op, parameters.tensors(), {}, recipes));
}

}  // namespace

Parameters Parameters::clone() const {
  const std::vector<Tensor> from = tensors();
  std::vector<Tensor> copies;
  Owners& owners = meet_on(Meeting("clone"), from);
  owners.all_or_none("the end of clone", [&] {
    copies = allocate_like(from, {});
    for (std::size_t i = 0; i < from.size(); ++i) {
      if (!from[i].defined()) continue;
      const Array& source = array_of("clone", from[i]);
      const Array& copy = array_of("clone", copies[i]);
      // A view of a sharded tensor is gathered, and its copy is plain.
      assign(owners.local(copy), copy.storage->sharded() ? owners.local(source) : source);
      impl_of("clone", copies[i]).parameter = impl_of("clone", from[i]).parameter.load();
      if (!copy.storage->sharded()) copy.storage->set_origin(origin_of(source));
      pass_on_statistic(from[i], copies[i]);

      copies[i].requires_grad_(from[i].is_leaf() && from[i].requires_grad());
    }
  });
  return with_tensors(std::move(copies));
}

void Parameters::set_grads(const Parameters& gradients) const {
  checked_by_all("set_grads", tensors(), [&] {
    check_alike("set_grads", *this, gradients);
    for (auto given = gradients.begin(); const auto& [name, tensor] : *this) {
      check_gradient_fits(name, tensor, given++->second);
    }
  });
  set_gradients(tensors(), gradients.tensors());
}

void Parameters::copy_(const Parameters& source) const {
  write_each(Meeting("copy_"), *this, &source, assign);
}

void Parameters::add_(const Parameters& other, double alpha) const {
  check_floating("add_", *this);
  checked_by_all("add_", tensors(), [&] { refuse_unsharded_steps("add_", *this); });
  write_each(Meeting("add_").with("alpha", alpha), *this, &other, [&](const Array& out, Input x) {
    map<functors::AddScaled>("add_", out, {out, x, Scalar(alpha)});
  });
}

void Parameters::mul_(double factor) const {
  check_floating("mul_", *this);
  write_each(Meeting("mul_").with("factor", factor), *this, nullptr, [&](const Array& out, Input) {
    map<functors::Mul>("mul_", out, {out, Scalar(factor)});
  });
}

void Parameters::lerp_(const Parameters& end, double weight) const {
  check_floating("lerp_", *this);
  write_each(Meeting("lerp_").with("weight", weight), *this, &end, [&](const Array& out, Input x) {
    map<functors::Lerp>("lerp_", out, {out, x, Scalar(weight)});
  });
}

Parameters zeros_like(const Parameters& parameters, std::optional<DType> dtype) {
  return parameters.with_tensors(generate_like("zeros_like", parameters.tensors(), dtype,
                                               std::vector<Recipe>(parameters.size())));
}

Parameters randn_like(const Parameters& parameters) {
  return normal_like("randn_like", parameters, [](std::size_t /*i*/) { return next_common_key(); });
}

Parameters unseeded_randn_like(const Parameters& parameters) {
  constexpr const char* op = "unseeded_randn_like";
  std::random_device entropy;
  std::vector<std::uint64_t> words(2 * parameters.size());
  for (std::uint64_t& word : words) word = std::uniform_int_distribution<std::uint64_t>()(entropy);
  // Replicas must draw alike.
  words = sum_words(meet_on(Meeting(op), parameters.tensors()), std::move(words));
  return normal_like(op, parameters, [&](std::size_t i) {
    return Invocation::draw([&] { return RandomKey{words[2 * i], words[2 * i + 1]}; });
  });
}

}  // namespace shardgrad
