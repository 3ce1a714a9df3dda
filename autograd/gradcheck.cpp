// Each order is reduced to the first. With random weights w, s₁ = w·f(x), and sₖ₊₁ = w′·∇sₖ; the
// gradient of sₖ holds the kth derivatives. The weights are variables too, since a derivative must
// also be differentiable in its cotangent.

#include "shardgrad/autograd/gradcheck.h"

#include <cmath>

#include "shardgrad/autograd/engine/tensor_impl.h"
#include "shardgrad/autograd/grad.h"
#include "shardgrad/autograd/grad_mode.h"
#include "shardgrad/autograd/ops/arithmetic.h"
#include "shardgrad/autograd/ops/create.h"
#include "shardgrad/autograd/ops/random.h"
#include "shardgrad/runtime/reporting/fail.h"

namespace shardgrad {

using namespace detail;

namespace {

using Tensors = std::vector<Tensor>;

class Checker {
 public:
  Checker(const std::function<Tensor(const Tensors&)>& f, const Tensors& inputs,
          const GradcheckOptions& options)
      : f_(f), inputs_(inputs), options_(options) {
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      if (!inputs[i].defined() || !inputs[i].requires_grad()) continue;
      if (inputs[i].dtype() != DType::Float64) {
        fail("gradcheck: input {} is {}, too coarse for finite differences; use float64", i,
             inputs[i].dtype());
      }
      checked_.push_back(i);
      variables_.push_back(inputs[i].detach().requires_grad_());
      plain_.push_back(inputs[i].detach().clone().requires_grad_());
    }
    if (checked_.empty()) fail("gradcheck: no input requires a gradient; call requires_grad_()");
    variables_.push_back(random_like(call(variables_)).requires_grad_());
  }

  /// Checks the next order.
  void check() {
    if (++order_ > 1) {
      for (const Tensor& x : Tensors(variables_)) {
        variables_.push_back(random_like(x).requires_grad_());
      }
    }
    // A fused op has another derivative for a recorded pass, on which the next order builds.
    const Tensor s = projection(variables_);
    std::vector<Tensors> gradients(order_ < options_.order ? 2 : 1);
    for (std::size_t i = 0; i < gradients.size(); ++i) {
      gradients[i] = gradient(s, variables_, i == 1);
    }
    for (std::size_t i = 0; i < variables_.size(); ++i) {
      Tensors slopes;
      for (const Tensors& pass : gradients) slopes.push_back(pass[i].detach());
      if (i >= checked_.size()) {
        compare(i, random_like(variables_[i]), slopes, "a cotangent");
        continue;
      }
      for (std::int64_t element = 0; element < variables_[i].numel(); ++element) {
        const Tensor direction = zeros_like(variables_[i]);
        direction.flatten()[element].fill_(1);
        compare(i, direction, slopes, text("element {} of input {}", element, checked_[i]));
      }
    }
  }

 private:
  Tensor random_like(const Tensor& x) {
    return randn_like(x, {.dtype = DType::Float64, .generator = &generator_});
  }

  Tensor call(const Tensors& variables) const {
    Tensors inputs = inputs_;
    for (std::size_t i = 0; i < checked_.size(); ++i) inputs[checked_[i]] = variables[i];
    set_rng_state(rng_);
    Tensor y = f_(inputs);
    floating_array_of("gradcheck", y);
    return y;
  }

  static Tensors gradient(const Tensor& s, const Tensors& variables, bool recorded) {
    Tensors slopes = grad(
        s, variables,
        {.retain_graph = true, .create_graph = recorded, .allow_unused = true, .reduce = false});
    for (std::size_t i = 0; i < slopes.size(); ++i) {
      if (!slopes[i].defined()) slopes[i] = zeros_like(variables[i]);
    }
    return slopes;
  }

  Tensor projection(const Tensors& variables) const {
    Tensor s = (call(variables) * variables[checked_.size()]).sum();
    for (std::size_t known = checked_.size() + 1; known < variables.size(); known *= 2) {
      const Tensors slopes = gradient(s, {variables.begin(), variables.begin() + known}, true);
      s = zeros_like(s);
      for (std::size_t i = 0; i < known; ++i) s = s + (slopes[i] * variables[known + i]).sum();
    }
    return s;
  }

  void compare(std::size_t i, const Tensor& direction, const Tensors& slopes,
               const std::string& what) const {
    const auto moved = [&](double step) {
      Tensors variables = variables_;
      std::copy(plain_.begin(), plain_.end(), variables.begin());
      variables[i] = (variables[i].detach() + step * direction).requires_grad_();
      return projection(variables).item<double>();
    };
    const double expected = (moved(options_.eps) - moved(-options_.eps)) / (2 * options_.eps);
    for (std::size_t pass = 0; pass < slopes.size(); ++pass) {
      const auto got = (slopes[pass] * direction).sum().item<double>();
      if (std::abs(got - expected) <= options_.atol + options_.rtol * std::abs(expected)) continue;
      fail("gradcheck: at order {}, the slope in {} is {}{}, but finite differences give {}",
           order_, what, got, pass > 0 ? " with create_graph" : "", expected);
    }
  }

  const std::function<Tensor(const Tensors&)>& f_;
  const Tensors& inputs_;
  GradcheckOptions options_;
  RngState rng_ = get_rng_state();
  Generator generator_{.seed = 0x6772616463686b};  // unlike any seed that made the inputs
  std::vector<std::size_t> checked_;
  Tensors variables_;  // the checked inputs, then the weights of each order
  Tensors plain_;      // copies of those inputs, so that the differences gather nothing
  int order_ = 0;
};

}  // namespace

void gradcheck(const std::function<Tensor(const Tensors&)>& f, const Tensors& inputs,
               const GradcheckOptions& options) {
  if (options.order < 1 || !(options.eps > 0 && options.atol >= 0 && options.rtol >= 0)) {
    fail("gradcheck: order {} and eps {} must be positive, and atol {} and rtol {} not negative",
         options.order, options.eps, options.atol, options.rtol);
  }
  const EnableGrad recorded;
  Checker checker(f, inputs, options);
  for (int order = 1; order <= options.order; ++order) checker.check();
}

}  // namespace shardgrad
