// Every number that steers the iteration is summed over the owners first, and has the same bits
// on each, so all ranks take the same branches.

#include "shardgrad/nn/lbfgs.h"

#include <algorithm>
#include <cmath>
#include <map>

#include "shardgrad/autograd/grad_mode.h"
#include "shardgrad/autograd/ops/arithmetic.h"
#include "shardgrad/autograd/ops/compare.h"
#include "shardgrad/autograd/ops/create.h"
#include "shardgrad/autograd/state/undo.h"
#include "shardgrad/nn/optim/line_search.h"
#include "shardgrad/nn/optim/trainable.h"
#include "shardgrad/runtime/numbers/classify.h"
#include "shardgrad/runtime/reporting/fail.h"
#include "shardgrad/runtime/reporting/warn.h"

namespace shardgrad::optim {

using namespace detail;

namespace {

constexpr const char* kOp = "LBFGS";

/// The loss, as a mean over the ranks, and its gradient.
struct Sample {
  Tensor own_loss;
  double loss = 0;
  Parameters gradient;
};

double inner(const Parameters& a, const Parameters& b) { return a.dot(b).item<double>(); }

Parameters scaled(const Parameters& vector, double factor) {
  Parameters copy = zeros_like(vector);
  copy.add_(vector, factor);
  return copy;
}

/// Each owner's number, on all of them.
Tensor from_each(Owners& owners, const Tensor& own) {
  const Tensor all = zeros(owners.size(), {.dtype = DType::Float64, .device = own.device()});
  all[owners.rank()].copy_(own.reshape({}));
  return wrap(owners.sum(array_of(kOp, all)));
}

/// The 1-norm, or for p = infinity the largest magnitude.
double norm_of(const Parameters& vector, double p) {
  const std::vector<Tensor> tensors = vector.tensors();
  Owners& owners = meet_on(Meeting("LBFGS norm"), tensors);
  Tensor own = zeros({}, {.dtype = DType::Float64, .device = tensors.front().device()});
  for (const Tensor& tensor : tensors) {
    const Tensor part = wrap(owners.local(array_of(kOp, tensor))).norm(p);
    own = p == 1 ? own + part : maximum(own, part);
  }
  return from_each(owners, own).norm(p).item<double>();
}

Sample sample(const Parameters& parameters, const std::function<Tensor()>& closure) {
  parameters.zero_grad();
  const Tensor loss = [&] {
    const EnableGrad recorded;
    return closure();
  }();
  const std::vector<Tensor> tensors = parameters.tensors();
  Owners& owners = common_owners(kOp, tensors);
  owners.all_or_none("the end of the closure of LBFGS", [&] {
    if (floating_array_of(kOp, loss).size() != 1) {
      fail("LBFGS: the closure gave a tensor of shape {}, not a loss of one element", loss.shape());
    }
  });
  const auto mean = from_each(owners, loss).mean().item<double>();
  const Parameters gradients = parameters.grads();
  const auto present = [](const auto& entry) { return entry.second.defined(); };
  if (std::none_of(gradients.begin(), gradients.end(), present)) {
    fail("LBFGS: no parameter got a gradient; call backward() in the closure");
  }
  Parameters gradient = zeros_like(parameters);
  gradient.copy_(gradients);
  return {loss, mean, gradient};
}

/// Moves the parameters along `direction`, which goes downhill from `here`, and updates that.
/// Gives the step, and counts the closure's calls against `calls_left`.
double search(const Parameters& parameters, const Parameters& direction, Sample& here,
              const LinePoint& start, double first_step, double tolerance, int& calls_left,
              const std::function<Tensor()>& closure) {
  const Parameters origin = scaled(parameters, 1);
  const auto move = [&](double step) {
    parameters.copy_(origin);
    parameters.add_(direction, step);
  };
  std::map<int, Sample> candidates{{start.evaluation, here}};
  int calls = 0;
  const LinePoint best = strong_wolfe(
      [&](double step, const LinePoint& a, const LinePoint& b) {
        std::erase_if(candidates, [&](const auto& entry) {
          return entry.first != a.evaluation && entry.first != b.evaluation;
        });
        move(step);
        const Sample& there = candidates[calls] = sample(parameters, closure);
        return LinePoint{step, there.loss, inner(there.gradient, direction), calls++};
      },
      start, first_step, calls_left, tolerance / norm_of(direction, INFINITY));
  move(best.step);
  here = candidates.at(best.evaluation);
  calls_left -= calls;
  return best.step;
}

}  // namespace

LBFGS::LBFGS(Parameters parameters, const LBFGSOptions& options)
    : parameters_(std::move(parameters)), options_(options) {
  if (parameters_.empty()) fail("LBFGS: there are no parameters to optimise");
  check_trainable_together(kOp, parameters_);
  if (!options_.max_eval) {
    options_.max_eval = static_cast<int>(std::min(1.25 * options.max_iter, double{INT32_MAX}));
  }
  if (!(options.lr > 0) ||
      std::min({options.max_iter, *options_.max_eval, options.history_size}) < 1) {
    fail("LBFGS: lr {}, max_iter {}, max_eval {} and history_size {} must all be positive",
         options.lr, options.max_iter, *options_.max_eval, options.history_size);
  }
}

void LBFGS::choose_trained() {
  check_trainable_together(kOp, parameters_);
  std::vector<Parameters::Entry> entries;
  for (const auto& [name, tensor] : parameters_) {
    if (!tensor.requires_grad()) continue;
    if (tensor.dtype() == DType::BFloat16) {
      fail("LBFGS: '{}' is bfloat16, too coarse to measure curvature; use float32", name);
    }
    entries.emplace_back(name, tensor);
  }
  if (entries.empty()) fail("LBFGS: all {} parameters are frozen", parameters_.size());
  const auto same = [](const auto& a, const auto& b) { return a.first == b.first; };
  if (std::equal(entries.begin(), entries.end(), trained_.begin(), trained_.end(), same)) return;
  // What was learned about the curvature belongs to another problem.
  *this = LBFGS(parameters_, options_);
  trained_ = Parameters(std::move(entries));
}

void LBFGS::remember(const Parameters& gradient) {
  const Parameters change = scaled(gradient, 1);
  change.add_(last_gradient_, -1);
  const double curvature = inner(change, last_step_);
  if (!(curvature > 1e-10)) return;  // it would make the estimate indefinite
  if (history_.size() == static_cast<std::size_t>(options_.history_size)) history_.pop_front();
  history_.push_back({last_step_, change, curvature});
  scale_ = curvature / inner(change, change);
}

// Nocedal's two loops, which multiply by the estimate of the inverse Hessian.
Parameters LBFGS::direction(const Parameters& gradient) const {
  Parameters d = scaled(gradient, -1);
  std::vector<double> shares(history_.size());
  for (std::size_t i = history_.size(); i-- > 0;) {
    shares[i] = inner(history_[i].step, d) / history_[i].curvature;
    d.add_(history_[i].change, -shares[i]);
  }
  d.mul_(scale_);
  for (std::size_t i = 0; i < history_.size(); ++i) {
    d.add_(history_[i].step, shares[i] - inner(history_[i].change, d) / history_[i].curvature);
  }
  return d;
}

Tensor LBFGS::step(const std::function<Tensor()>& closure) {
  const NoGrad unrecorded;
  choose_trained();
  const std::vector<Tensor> tensors = trained_.tensors();
  if (!tensors.front().is_sharded()) {
    warn_of_unsharded_step(kOp, text("'{}'", trained_.begin()->first));
  }
  Owners& owners = meet_on(Meeting("LBFGS step").with("lr", options_.lr), tensors);
  LBFGS next = *this;
  Tensor loss;
  Undo::all_or_none(owners, Meeting("the end of LBFGS step"), [&](Undo& undo) {
    for (const Tensor& tensor : tensors) undo.keep(array_of(kOp, tensor));
    loss = next.iterate(closure);
  });
  *this = std::move(next);
  return loss;
}

Tensor LBFGS::iterate(const std::function<Tensor()>& closure) {
  Sample here = sample(trained_, closure);
  Tensor first_loss = here.own_loss;
  int calls_left = *options_.max_eval - 1;
  const double tolerance = options_.tolerance_change;

  for (int iteration = 1; iteration <= options_.max_iter; ++iteration) {
    const double steepest = norm_of(here.gradient, INFINITY);
    if (!is_finite(here.loss + steepest)) {
      fail("LBFGS: the loss is {} and its steepest slope {}; lower lr, or use a line search",
           here.loss, steepest);
    }
    if (steepest <= options_.tolerance_grad) break;
    const bool first = last_step_.empty();
    if (!first) remember(here.gradient);
    const Parameters d = direction(here.gradient);
    const LinePoint start{.loss = here.loss, .slope = inner(here.gradient, d)};
    double step = options_.lr * (first ? std::min(1.0, 1 / norm_of(here.gradient, 1)) : 1);
    const Parameters gradient = here.gradient;

    const bool descends = start.slope <= -tolerance;
    if (!descends) {
      step = 0;
    } else if (options_.line_search_fn == LineSearch::StrongWolfe) {
      step = search(trained_, d, here, start, step, tolerance, calls_left, closure);
    } else {
      trained_.add_(d, step);
      if (iteration < options_.max_iter) here = sample(trained_, closure);
      --calls_left;
    }
    d.mul_(step);
    last_step_ = d;
    last_gradient_ = gradient;
    if (calls_left <= 0 || std::abs(here.loss - start.loss) < tolerance) break;
    if (norm_of(last_step_, INFINITY) <= tolerance) break;
  }
  return first_loss;
}

}  // namespace shardgrad::optim
