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
#include "shardgrad/autograd/recompute/invocation.h"
#include "shardgrad/autograd/writes/gradients.h"
#include "shardgrad/autograd/writes/undo.h"
#include "shardgrad/kernels/calls/map.h"
#include "shardgrad/nn/optim/line_search.h"
#include "shardgrad/nn/optim/stored_curvature.h"
#include "shardgrad/runtime/numbers/classify.h"
#include "shardgrad/runtime/ranks/membership.h"
#include "shardgrad/runtime/reporting/fail.h"

namespace shardgrad::optim {

using namespace detail;

namespace {

constexpr const char* kLbfgs = "LBFGS";

/// The loss, as a mean over the ranks, and its gradient.
struct Sample {
  Tensor own_loss;
  double loss = 0;
  Parameters gradient;
};

/// Each owner's number, on all of them.
Tensor from_each(Owners& owners, const Tensor& own) {
  const Tensor all = zeros(owners.size(), {.dtype = DType::Float64, .device = own.device()});
  all[owners.rank()].copy_(own.reshape({}));
  return wrap(owners.sum(array_of(kLbfgs, all)));
}

/// The 1-norm, or for p = infinity the largest magnitude.
double norm_of(const Parameters& vector, double p) {
  const std::vector<Tensor> tensors = vector.tensors();
  Owners& owners = meet_on(Meeting("LBFGS norm"), tensors);
  Tensor own = zeros({}, {.dtype = DType::Float64, .device = tensors.front().device()});
  for (const Tensor& tensor : tensors) {
    if (!owners.replica(array_of(kLbfgs, tensor)).first()) continue;
    const Tensor part = wrap(densified(owners.local(array_of(kLbfgs, tensor)))).norm(p);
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
  Owners& owners = common_owners(kLbfgs, tensors);
  owners.all_or_none("the end of the closure of LBFGS", [&] {
    if (floating_array_of(kLbfgs, loss).size() != 1) {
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
  check_trainable_together(kLbfgs, parameters_);
  if (!options_.max_eval) {
    options_.max_eval = static_cast<int>(std::min(1.25 * options.max_iter, double{INT32_MAX}));
  }
  if (!(options.lr > 0) ||
      std::min({options.max_iter, *options_.max_eval, options.history_size}) < 1) {
    fail("LBFGS: lr {}, max_iter {}, max_eval {} and history_size {} must all be positive",
         options.lr, options.max_iter, *options_.max_eval, options.history_size);
  }
}

Parameters LBFGS::trained() const {
  check_trainable_together(kLbfgs, parameters_);
  std::vector<Parameters::Entry> entries;
  for (const auto& [name, tensor] : parameters_) {
    if (!tensor.requires_grad()) continue;
    if (tensor.dtype() == DType::BFloat16) {
      fail("LBFGS: '{}' is bfloat16, too coarse to measure curvature; use float32", name);
    }
    entries.emplace_back(name, tensor);
  }
  if (entries.empty()) fail("LBFGS: all {} parameters are frozen", parameters_.size());
  return Parameters(std::move(entries));
}

Tensor LBFGS::step(const std::function<Tensor()>& closure) {
  const NoGrad unrecorded;
  Parameters moving;
  checked_by_all(kLbfgs, parameters_.tensors(), [&] {
    moving = trained();
    Invocation::require_inside(kLbfgs, moving.tensors());
    if (!moving[0].is_sharded()) refuse_unsharded_step(kLbfgs, text("'{}'", moving.begin()->first));
  });
  const std::vector<Tensor> tensors = moving.tensors();
  Owners& owners = meet_on(Meeting("LBFGS step").with("lr", options_.lr), tensors);
  // What was learned about the curvature with other parameters belongs to another problem.
  const auto same = [](const auto& a, const auto& b) { return a.first == b.first; };
  const bool known =
      curvature_ && std::equal(moving.begin(), moving.end(), curvature_->trained.begin(),
                               curvature_->trained.end(), same);
  const auto next = std::make_shared<Curvature>(known ? *curvature_ : Curvature{moving});
  Tensor loss;
  StoredCurvature::Named added;
  Undo::all_or_none(owners, Meeting("the end of LBFGS step"), [&](Undo& undo) {
    for (const Tensor& tensor : tensors) undo.keep(array_of(kLbfgs, tensor));
    if (stored_) {
      stored_->keep_counts(undo);
      *next = stored_->read(moving);
    }
    const std::int64_t memories = next->memories;
    loss = iterate(*next, closure);
    if (stored_) added = stored_->write(*next, memories);
  });
  if (stored_) stored_->adopt(std::move(added));
  if (!stored_) curvature_ = next;
  return loss;
}

Parameters LBFGS::state_dict() {
  if (stored_) return stored_->state_dict();
  std::shared_ptr<StoredCurvature> store;
  common_owners(kLbfgs, parameters_.tensors()).all_or_none("LBFGS state", [&] {
    store = std::make_shared<StoredCurvature>(parameters_, options_.history_size);
    // The store writes to its tensors, which an earlier copy of this optimizer must not see.
    if (curvature_) store->adopt(store->write(curvature_->clone(), 0));
  });
  stored_ = std::move(store);
  curvature_.reset();
  return stored_->state_dict();
}

Tensor LBFGS::iterate(Curvature& curvature, const std::function<Tensor()>& closure) const {
  const Parameters& moving = curvature.trained;
  Sample here = sample(moving, closure);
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
    const bool first = curvature.last_step.empty();
    if (!first) curvature.remember(here.gradient, options_.history_size);
    const Parameters d = curvature.direction(here.gradient);
    const LinePoint start{.loss = here.loss, .slope = inner(here.gradient, d)};
    double step = options_.lr * (first ? std::min(1.0, 1 / norm_of(here.gradient, 1)) : 1);
    const Parameters gradient = here.gradient;

    const bool descends = start.slope <= -tolerance;
    if (!descends) {
      step = 0;
    } else if (options_.line_search_fn == LineSearch::StrongWolfe) {
      step = search(moving, d, here, start, step, tolerance, calls_left, closure);
    } else {
      moving.add_(d, step);
      if (iteration < options_.max_iter) here = sample(moving, closure);
      --calls_left;
    }
    d.mul_(step);
    curvature.last_step = d;
    curvature.last_gradient = gradient;
    if (calls_left <= 0 || std::abs(here.loss - start.loss) < tolerance) break;
    if (norm_of(curvature.last_step, INFINITY) <= tolerance) break;
  }
  return first_loss;
}

}  // namespace shardgrad::optim
