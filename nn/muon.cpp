#include "shardgrad/nn/muon.h"

#include <algorithm>

#include "shardgrad/autograd/grad_mode.h"
#include "shardgrad/autograd/ops/arithmetic.h"
#include "shardgrad/autograd/writes/update.h"
#include "shardgrad/kernels/calls/elementwise.h"
#include "shardgrad/nn/optim/divided.h"
#include "shardgrad/nn/optim/hyperparameter.h"
#include "shardgrad/nn/optim/stepper.h"

namespace shardgrad::optim {

using namespace detail;

namespace {

constexpr const char* kMuon = "Muon";

/// Newton and Schulz's iteration, which takes the singular values near 1, and then the scale.
Tensor orthogonalised(const Tensor& weights, const MuonOptions& options) {
  const Tensor matrix = weights.flatten(1);
  const auto rows = static_cast<double>(matrix.size(0));
  const auto columns = static_cast<double>(matrix.size(1));
  const auto [a, b, c] = options.ns_coefficients;
  Tensor x = (rows > columns ? matrix.t() : matrix) / matrix.norm().clamp(options.eps);
  for (int step = 0; step < options.ns_steps; ++step) {
    const Tensor gram = x.matmul(x.t());
    x = gram.matmul(gram).mul_(c).add_(gram, b).matmul(x).add_(x, a);
  }
  x.mul_(options.adjust_lr_fn == MuonScale::Original ? std::sqrt(std::max(1.0, rows / columns))
                                                     : 0.2 * std::sqrt(std::max(rows, columns)));
  return (rows > columns ? x.t() : x).reshape(weights.shape()).contiguous();
}

/// Roughly the multiplications that this takes.
double cost_of(const Array& weights) {
  const Axis axis = axis_of(weights.shape, 0);
  return static_cast<double>(weights.size()) *
         static_cast<double>(std::min(axis.length, axis.inner));
}

void add_directions(std::span<Move> moves, std::span<const MuonOptions> groups) {
  if (moves.empty()) return;
  const NoGrad unrecorded;
  std::vector<Tensor> means;
  std::vector<Array> parameters;
  std::vector<double> costs;
  for (const Move& move : moves) {
    means.push_back(move.state->moments[0]);
    costs.push_back(cost_of(parameters.emplace_back(array_of(kMuon, move.state->parameter))));
  }
  // The means as this step will leave them, or one step further.
  Owners& owners = common_owners(kMuon, means);
  std::vector<Tensor> ahead;
  owners.all_or_none("the momentum of Muon", [&] {
    ahead = allocate_like(means, {});
    for (std::size_t i = 0; i < moves.size(); ++i) {
      const MuonOptions& options = groups[moves[i].state->group];
      const Scalar share = 1 - options.momentum * (options.nesterov ? options.momentum : 1);
      map<functors::Lerp>(
          kMuon, owners.local(array_of(kMuon, ahead[i])),
          {owners.local(array_of(kMuon, means[i])), owners.local(moves[i].gradient), share});
    }
  });
  const std::vector<Tensor> directions = compute_divided(
      kMuon, std::move(ahead), parameters, costs, [&](std::size_t i, const Tensor& whole) {
        return orthogonalised(whole, groups[moves[i].state->group]);
      });
  for (std::size_t i = 0; i < moves.size(); ++i) {
    moves[i].direction = array_of(kMuon, directions[i]);
  }
}

class MuonStepper final : public Stepper {
 public:
  bool elementwise() const override { return false; }
  explicit MuonStepper(std::span<const MuonOptions> groups) : groups_(groups) {}

 private:
  void prepare(Owners& owners, std::span<Move> moves, Rule rule) override {
    add_directions(moves, groups_);
    Stepper::prepare(owners, moves, rule);
  }

  std::span<const MuonOptions> groups_;
};

}  // namespace

Muon::Muon(const Parameters& parameters, const MuonOptions& options) { add(parameters, options); }

void Muon::add_param_group(const Parameters& parameters, const MuonGroupOptions& options) {
  const MuonOptions first = options_.front();
  add(parameters,
      {options.lr.value_or(base_lr(0)), options.weight_decay.value_or(first.weight_decay),
       options.momentum.value_or(first.momentum), options.nesterov.value_or(first.nesterov),
       options.ns_coefficients.value_or(first.ns_coefficients), options.eps.value_or(first.eps),
       options.ns_steps.value_or(first.ns_steps),
       options.adjust_lr_fn.value_or(first.adjust_lr_fn)});
}

void Muon::add(const Parameters& parameters, const MuonOptions& options) {
  check_hyperparameter("weight_decay", options.weight_decay);
  check_hyperparameter("momentum", options.momentum, 1);
  check_hyperparameter("eps", options.eps);
  check_hyperparameter("ns_steps", options.ns_steps, 100);
  for (const auto& [name, tensor] : parameters) {
    if (array_of(kMuon, tensor).rank() >= 2) continue;
    fail("Muon: '{}' has shape {}, and is no matrix; give it to another optimizer", name,
         tensor.shape());
  }
  Group group{options.lr,
              {"momentum_buffer"},
              {{"weight_decay", options.weight_decay},
               {"momentum", options.momentum},
               {"nesterov", options.nesterov ? 1 : 0},
               {"eps", options.eps},
               {"ns_steps", options.ns_steps},
               {"adjust_lr_fn", static_cast<int>(options.adjust_lr_fn)}}};
  for (const double coefficient : options.ns_coefficients) {
    check_hyperparameter("the size of one of ns_coefficients", std::abs(coefficient));
    group.options.emplace_back("coefficient", coefficient);
  }
  add_group(parameters, std::move(group));
  options_.push_back(options);
}

std::unique_ptr<Stepper> Muon::stepper() const { return std::make_unique<MuonStepper>(options_); }

void Muon::apply(const Update& update) const {
  const MuonOptions& options = options_[update.group];
  update.state[0].lerp_(update.gradient, 1 - options.momentum);
  update.weight.mul_(1 - update.lr * options.weight_decay).add_(update.state[1], -update.lr);
}

}  // namespace shardgrad::optim
