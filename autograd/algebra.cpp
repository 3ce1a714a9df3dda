// Parameters as one long vector.

#include "shardgrad/autograd/ops/arithmetic.h"
#include "shardgrad/autograd/ops/parts/pointwise.h"
#include "shardgrad/autograd/parameters.h"
#include "shardgrad/autograd/state/keys.h"
#include "shardgrad/autograd/state/leaves.h"
#include "shardgrad/kernels/calls/launch.h"
#include "shardgrad/runtime/reporting/fail.h"

namespace shardgrad {

using namespace detail;

namespace {

void check_alike(const char* op, const Parameters& a, const Parameters& b) {
  if (a.size() != b.size()) {
    fail("{}: one side has {} tensors, the other {}", op, a.size(), b.size());
  }
  for (auto left = a.begin(), right = b.begin(); left != a.end(); ++left, ++right) {
    if (left->first != right->first) {
      fail("{}: one side has '{}' where the other has '{}'", op, left->first, right->first);
    }
    if (left->second.defined() && right->second.defined() &&
        left->second.shape() != right->second.shape()) {
      fail("{}: '{}' has shape {} on one side and {} on the other", op, left->first,
           left->second.shape(), right->second.shape());
    }
  }
}

void check_floating(const char* op, const Parameters& targets) {
  for (const auto& [name, target] : targets) {
    if (!target.defined() || is_floating(target.dtype())) continue;
    fail("{}: '{}' is {}, not floating; leave it out, as parameters() leaves out buffers", op, name,
         target.dtype());
  }
}

/// `kernel(out, operand)` on each target, where an undefined operand is the number 0.
template <class Kernel>
void write_each(const Meeting& meeting, const Parameters& targets, const Parameters* operands,
                Kernel kernel) {
  const char* op = meeting.kind();
  if (operands != nullptr) check_alike(op, targets, *operands);
  std::vector<Tensor> outs;
  std::vector<Tensor> ins;
  for (std::size_t i = 0; i < targets.size(); ++i) {
    const auto& [name, target] = targets.begin()[i];
    const Tensor operand = operands != nullptr ? operands->begin()[i].second : Tensor();
    if (!target.defined() && !operand.defined()) continue;
    if (!target.defined()) fail("{}: '{}' is undefined; start from sg::zeros_like", op, name);
    if (is_grad_enabled() && (!target.is_leaf() || (operand.defined() && !operand.is_leaf()))) {
      fail(
          "{}: '{}' has a graph, and an in-place write cannot be recorded; compute new tensors, "
          "such as `w - lr * g`, or hold an sg::NoGrad",
          op, name);
    }
    outs.push_back(target);
    ins.push_back(operand);
  }
  update(meeting, outs, ins, [&](const Array& out, const Array& operand) {
    kernel(out, operand.defined() ? Input(operand) : Input(Scalar(0)));
  });
}

Parameters made_like(const char* op, const Parameters& models, std::optional<DType> dtype) {
  const std::vector<Tensor> tensors = models.tensors();
  meet_on(Meeting(op).with("dtype", dtype ? static_cast<int>(*dtype) : -1), tensors);
  return models.with_tensors(allocate_like(tensors, dtype));
}

std::vector<Tensor> defined_tensors(const Parameters& parameters) {
  std::vector<Tensor> tensors = parameters.tensors();
  std::erase_if(tensors, [](const Tensor& tensor) { return !tensor.defined(); });
  return tensors;
}

void add_dot(const Array& a, const Array& b, const Array& total) {
  if (a.size() == 0) return;
  const DType dtype = widened(promote(a.dtype(), b.dtype()));
  const Array left = densified(a, dtype);
  const Array right = densified(b, dtype);
  launch("dot", {reading(left), reading(right), writing(total)}, [&](const Launch& call) {
    call.backend.add_dot(call.stream, a.size(), call[0], call[1], call[2]);
  });
}

/// The sum of products of tensors 2i and 2i + 1, in float64.
Array sum_of_products(const char* op, const std::vector<Tensor>& factors) {
  const Device device = factors.empty() ? default_device() : factors.front().device();
  std::vector<Tensor> in_shards;
  std::vector<Tensor> whole;
  for (std::size_t i = 0; i < factors.size(); i += 2) {
    const Array& a = floating_array_of(op, factors[i]);
    const Array& b = floating_array_of(op, factors[i + 1]);
    std::vector<Tensor>& group = sharded_alike(a, b) ? in_shards : whole;
    group.insert(group.end(), {factors[i], factors[i + 1]});
  }
  Owners& owners = meet_on(Meeting(op), in_shards);
  Array total = filled({}, 0, DType::Float64, device);
  for (std::size_t i = 0; i < in_shards.size(); i += 2) {
    add_dot(owners.local(array_of(op, in_shards[i])), owners.local(array_of(op, in_shards[i + 1])),
            total);
  }
  total = owners.sum(total);
  for (std::size_t i = 0; i < whole.size(); i += 2) {
    add_dot(array_of(op, whole[i]), array_of(op, whole[i + 1]), total);
  }
  return total;
}

/// The inner product in float64, and the type that suits its operands.
std::pair<Tensor, DType> inner_product(const char* op, const Parameters& a, const Parameters& b) {
  check_alike(op, a, b);
  std::vector<Tensor> factors;
  DType dtype = DType::Float32;
  for (auto left = a.begin(), right = b.begin(); left != a.end(); ++left, ++right) {
    if (!left->second.defined() || !right->second.defined()) continue;
    factors.insert(factors.end(), {left->second, right->second});
    dtype = promote(dtype, promote(left->second.dtype(), right->second.dtype()));
  }
  Tensor product = wrap(sum_of_products(op, factors));
  if (const std::shared_ptr<Node> node = begin_node(op, factors)) {
    Node::attach(node, product);
    for (std::uint32_t i = 0; i < factors.size(); ++i) node->save(factors[i ^ 1], for_input(i));
    node->derivative = [](Step& s) {
      for (std::size_t i = 0; i < s.node().inputs.size(); ++i) {
        s.give(i, [&] { return s.saved(i) * s.cotangent(); });
      }
    };
  }
  return {product, dtype};
}

}  // namespace

Parameters Parameters::clone() const {
  const NoGrad unrecorded;
  Parameters copies = made_like("clone", *this, {});
  const std::vector<Tensor> from = defined_tensors(*this);
  const std::vector<Tensor> to = defined_tensors(copies);
  update(Meeting("clone"), to, from, [](const Array& out, const Array& in) { assign(out, in); });
  for (std::size_t i = 0; i < to.size(); ++i) {
    to[i].requires_grad_(from[i].is_leaf() && from[i].requires_grad());
  }
  return copies;
}

void Parameters::set_grads(const Parameters& gradients) const {
  check_alike("set_grads", *this, gradients);
  for (auto given = gradients.begin(); const auto& [name, tensor] : *this) {
    const Tensor& gradient = given++->second;
    if (!gradient.defined()) continue;
    const TensorImpl& leaf = impl_of("set_grads", tensor);
    if (!leaf.requires_grad || !is_own_leaf(leaf)) {
      fail("set_grads: '{}' is frozen, a view or computed, and so keeps no gradient", name);
    }
    if (!is_floating(gradient.dtype()) || gradient.device() != tensor.device()) {
      fail("set_grads: the gradient of '{}' is {} on {}, and must be floating and on {}", name,
           gradient.dtype(), gradient.device(), tensor.device());
    }
  }
  set_gradients(tensors(), gradients.tensors());
}

void Parameters::copy_(const Parameters& source) const {
  write_each(Meeting("copy_"), *this, &source, assign);
}

void Parameters::add_(const Parameters& other, double alpha) const {
  check_floating("add_", *this);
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

Tensor Parameters::dot(const Parameters& other) const {
  const auto [product, dtype] = inner_product("dot", *this, other);
  return product.to(dtype);
}

Tensor Parameters::norm() const {
  const auto [product, dtype] = inner_product("norm", *this, *this);
  return power_or_zero(product, 0.5).to(dtype);
}

Parameters zeros_like(const Parameters& parameters, std::optional<DType> dtype) {
  Parameters zeros = made_like("zeros_like", parameters, dtype);
  const std::vector<Tensor> tensors = defined_tensors(zeros);
  initialise("zeros_like", tensors, std::vector<Recipe>(tensors.size()));
  return zeros;
}

Parameters randn_like(const Parameters& parameters) {
  Parameters values = made_like("randn_like", parameters, {});
  const std::vector<Tensor> tensors = defined_tensors(values);
  std::vector<Recipe> recipes;
  for (const Tensor& tensor : tensors) {
    floating_array_of("randn_like", tensor);
    recipes.push_back({.kind = Recipe::Kind::Normal, .key = next_common_key(), .b = 1});
  }
  initialise("randn_like", tensors, recipes);
  return values;
}

}  // namespace shardgrad
