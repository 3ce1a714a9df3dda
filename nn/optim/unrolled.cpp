#include "shardgrad/nn/optim/unrolled.h"

#include <algorithm>
#include <cmath>

#include "shardgrad/autograd/grad.h"
#include "shardgrad/autograd/grad_mode.h"
#include "shardgrad/autograd/ops/arithmetic.h"
#include "shardgrad/autograd/ops/compare.h"
#include "shardgrad/autograd/ops/create.h"
#include "shardgrad/autograd/random/keys.h"
#include "shardgrad/autograd/rules/users_rule.h"
#include "shardgrad/autograd/writes/gradients.h"
#include "shardgrad/autograd/writes/update.h"
#include "shardgrad/nn/optim/hyperparameter.h"
#include "shardgrad/nn/optim/stepper.h"
#include "shardgrad/runtime/numbers/classify.h"
#include "shardgrad/runtime/ranks/membership.h"
#include "shardgrad/runtime/reporting/fail.h"

namespace shardgrad {
namespace detail {
namespace {

constexpr const char* kUnroll = "unroll";

/// The weight in its wide type. Where the master still rounds to the parameter, it has finer
/// digits, but the derivative is the parameter's.
Tensor starting_weight(const Tensor& parameter, const Tensor& master) {
  const Tensor wide = parameter.to(master.dtype());
  const Tensor finer = where(master.to(parameter.dtype()) == parameter, master - wide, 0);
  return wide + finer.detach();
}

}  // namespace

Unrolled::Unrolled(const optim::Optimizer& optimizer, optim::Optimizer::StepLoss loss)
    : optimizer_(optimizer),
      alive_(optimizer.lifeline_.token),
      loss_(std::move(loss)),
      parameters_(optimizer.parameters_) {
  for (const optim::Optimizer::Group& group : optimizer.groups_) {
    auto& options = options_.emplace_back(group.options.begin(), group.options.end());
    options.insert(options.begin(), {"lr", group.lr});
  }
}

void Unrolled::set(const std::string& name, const Tensor& tensor, std::int64_t steps) {
  const Array& array = floating_array_of(kUnroll, tensor);
  if (array.size() != 1 && array.shape != Dims{steps}) {
    fail("{}: '{}' has shape {}; give one element, or one for each of the {} steps", kUnroll, name,
         array.shape, steps);
  }
  const std::size_t before = hyperparameters_.size();
  std::string known;
  for (std::size_t group = 0; group < options_.size(); ++group) {
    for (const auto& [option, value] : options_[group]) {
      if (group == 0) known += text("{}'{}'", known.empty() ? "" : ", ", option);
      if (name != option && name != text("{}.{}", group, option)) continue;
      const auto same = [&, wanted = option](const Hyperparameter& other) {
        return other.group == group && other.name == wanted;
      };
      if (std::any_of(hyperparameters_.begin(), hyperparameters_.end(), same)) {
        fail("{}: '{}' of group {} is given twice", kUnroll, option, group);
      }
      hyperparameters_.push_back({group, option, tensor, tensor.to_vector<double>()});
    }
  }
  if (hyperparameters_.size() == before) {
    fail("{}: the optimizer has no option '{}'; its first group has {}", kUnroll, name, known);
  }
  for (const double value : hyperparameters_.back().values) {
    if (!is_finite(value)) fail("{}: '{}' is {}", kUnroll, name, value);
  }
}

std::vector<Tensor> Unrolled::first_state() {
  std::vector<Tensor> state;
  const std::vector<ParameterState>& all = optimizer_.state_->all;
  for (std::size_t i = 0; i < all.size(); ++i) {
    const ParameterState& own = all[i];
    if (!own.parameter.requires_grad()) continue;
    if (!own.parameter.is_sharded()) refuse_unsharded_step(kUnroll, text("'{}'", own.name));
    members_.push_back({i, own.group, state.size(), own.moment_names.size(),
                        own.made() ? own.steps.item<std::int64_t>() : 0});
    state.insert(state.end(), {own.parameter, own.master});
    state.insert(state.end(), own.moments.begin(), own.moments.end());
    state.resize(members_.back().first + 2 + own.moment_names.size());
  }
  if (state.empty()) fail("{}: no parameter requires a gradient", kUnroll);
  return state;
}

void Unrolled::note_reads(const std::vector<Dependency>& reads, const Transcript& transcript) {
  std::erase_if(reads_, [](const auto& entry) { return entry.second.storage.expired(); });
  for (const Dependency& read : reads) reads_.try_emplace(read.storage.lock()->serial(), read);
  for (const Overwritten& state : transcript.overwritten) {
    reads_.erase(state.target.storage->serial());
  }
}

void Unrolled::check_reads() const {
  for (const auto& [serial, read] : reads_) {
    const StoragePtr storage = read.storage.lock();
    if (!storage || storage->version() == read.version) continue;
    fail("{}: {}, which the loss read, has since been written, so the steps cannot be taken again",
         kUnroll, describe({storage, read.shape, {}, 0}));
  }
}

Tensor Unrolled::loss_at(std::int64_t step, const Parameters& parameters) {
  const bool again = step < std::ssize(taken_);
  if (again) check_reads();
  Taken& taken = again ? taken_[step] : taken_.emplace_back();
  const Scoped recorded(this_thread.records, true);
  const auto ignore = [](const std::shared_ptr<Node>& /*node*/) {};
  const Invocation call(again ? Invocation::Kind::Replay : Invocation::Kind::First,
                        taken.transcript, ignore);
  Tensor loss;
  {
    DependencyFinder finder(call);
    loss = loss_(parameters, step);
    if (!again) note_reads(finder.finish(taken.transcript), taken.transcript);
  }
  if (floating_array_of(kUnroll, loss).size() != 1) {
    fail("{}: the loss has shape {}, not one element", kUnroll, loss.shape());
  }
  const auto value = loss.item<double>();
  if (!again) taken.loss = value;
  // The ranks' terms of a gradient may be added in another order the second time.
  const double rounding = loss.dtype() == DType::Float64   ? 1e-7
                          : loss.dtype() == DType::Float32 ? 1e-4
                                                           : 1e-2;
  if (std::abs(value - taken.loss) > rounding * std::max(std::abs(taken.loss), rounding)) {
    fail(
        "{}: the loss of step {} was {}, and is {} now that a backward pass takes it again; choose "
        "each batch by its step, and change nothing that the loss reads, such as a model's mode",
        kUnroll, step, taken.loss, value);
  }
  return loss;
}

std::vector<Bundle> Unrolled::moved(std::int64_t step, const std::vector<Tensor>& state,
                                    const std::vector<Tensor>& gradients,
                                    FunctionRef<void(const Tensor&)> depends_on) const {
  // What the rule must know of a bundle: [parameter, gradient, master?, moments?].
  struct Shape {
    std::size_t group, moments;
    std::int64_t step;
    bool has_master, has_moments, starts;
  };
  std::vector<Shape> shapes;
  std::vector<Bundle> bundles;
  for (const Member& member : members_) {
    const auto skipped = std::lower_bound(member.skipped.begin(), member.skipped.end(), step);
    const std::int64_t own = step - (skipped - member.skipped.begin());
    const auto tensors = std::span(state).subspan(member.first, 2 + member.moments);
    shapes.push_back({member.group, member.moments, member.taken + own + 1, tensors[1].defined(),
                      member.moments > 0 && tensors[2].defined(), own == 0});
    Bundle& bundle = bundles.emplace_back();
    if (!gradients[member.position].defined()) continue;
    bundle = {tensors[0], gradients[member.position]};
    std::copy_if(tensors.begin() + 1, tensors.end(), std::back_inserter(bundle),
                 std::mem_fn(&Tensor::defined));
  }

  Meeting meeting(kUnroll);
  auto options = options_;
  std::vector<Tensor> numbers;
  std::vector<std::pair<std::size_t, std::size_t>> places;
  for (const auto& [group, name, tensor, values] : hyperparameters_) {
    const std::size_t i = position_of_option(options[group], name);
    const std::int64_t now = values.size() == 1 ? 0 : step;
    options[group][i].second = values[now];
    if (!tensor.requires_grad() && !has_tangent(tensor)) continue;
    depends_on(tensor);
    numbers.push_back(tensor.flatten()[now].to(DType::Float64).clone());
    places.emplace_back(group, i);
  }
  for (std::size_t group = 0; group < options.size(); ++group) {
    for (std::size_t i = 0; i < options[group].size(); ++i) {
      meeting.with(options_[group][i].first.c_str(), options[group][i].second);
    }
  }

  const auto rule = [shapes, options, places, optimizer = &optimizer_, alive = alive_,
                     read = read_](std::size_t bundle, const Bundle& x) {
    if (alive.expired()) {
      fail("{}: the optimizer must outlive the graph, and not be moved", kUnroll);
    }
    const Shape& shape = shapes[bundle];
    auto own = options[shape.group];
    for (std::size_t i = 0; i < places.size(); ++i) {
      if (places[i].first == shape.group) {
        own[places[i].second].second = Number(x[x.size() - places.size() + i]);
      }
    }
    const DType wide = widened(x[0].dtype());
    const Tensor weight = !shape.has_master ? x[0].to(wide)
                          : shape.starts    ? starting_weight(x[0], x[2])
                                            : x[2];
    optim::Optimizer::Update update{shape.group, own[0].second, shape.step,
                                    weight,      x[1].to(wide), {}};
    update.option = [&](std::string_view name) {
      read->emplace(name);
      return own[position_of_option(own, name)].second;
    };
    for (std::size_t m = 0; m < shape.moments; ++m) {
      update.state.push_back(shape.has_moments ? x[(shape.has_master ? 3 : 2) + m]
                                               : zeros_like(weight));
    }
    optimizer->apply(update);
    Bundle results{weight.to(x[0].dtype())};
    if (wide != x[0].dtype()) results.push_back(weight);
    results.insert(results.end(), update.state.begin(), update.state.end());
    return results;
  };
  return map_users_rule(meeting, Digest().add(seed_).add(step).value(), rule, bundles, numbers);
}

std::vector<Tensor> Unrolled::step(std::int64_t step, const std::vector<Tensor>& state,
                                   FunctionRef<void(const Tensor&)> depends_on) {
  const bool first = step == std::ssize(taken_);
  std::vector<Tensor> tensors = parameters_.tensors();

  for (const Member& member : members_) tensors[member.position] = state[member.first];
  std::vector<Tensor> gradients;
  {
    const Parameters parameters = parameters_.with_tensors(std::move(tensors));
    const Tensor loss = loss_at(step, parameters);
    depends_on(loss);
    gradients =
        grad(loss, parameters, {.create_graph = is_grad_enabled(), .allow_unused = true}).tensors();
  }
  std::vector<Tensor> next = state;
  for (std::size_t i = 0; const Bundle& results : moved(step, state, gradients, depends_on)) {
    Member& member = members_[i++];
    if (results.empty()) {
      if (first) member.skipped.push_back(step);
      continue;
    }
    const std::size_t weights = results.size() - member.moments;
    for (std::size_t k = 0; k < results.size(); ++k) {
      next[member.first + (k < weights ? k : k + 2 - weights)] = results[k];
    }
  }
  return next;
}

Parameters Unrolled::run(const optim::Optimizer& optimizer, std::int64_t steps,
                         optim::Optimizer::StepLoss loss, const Hyperparameters& hyperparameters) {
  const std::shared_ptr<Unrolled> run(new Unrolled(optimizer, std::move(loss)));
  std::vector<Tensor> tensors = run->parameters_.tensors();
  std::vector<Tensor> state;
  checked_by_all(kUnroll, tensors, [&] {
    if (steps < 0) fail("{}: there cannot be {} steps", kUnroll, steps);
    if (!run->loss_) fail("{}: the loss is empty", kUnroll);
    if (!optimizer.stepper()->elementwise()) {
      fail("{}: this optimizer's step is not elementwise; write it in ops on Parameters", kUnroll);
    }
    check_trainable_together(kUnroll, run->parameters_);
    for (const auto& [name, tensor] : hyperparameters) run->set(name, tensor, steps);
    state = run->first_state();
  });
  const RandomKey key = next_common_key();
  run->seed_ = Digest().add(key.seed).add(key.sequence).value();
  std::vector<std::size_t> wanted;
  wanted.reserve(run->members_.size());
  for (const Member& member : run->members_) wanted.push_back(member.first);
  const std::vector<Tensor> trained = iterate(kUnroll, run, steps, state, wanted);
  for (const Hyperparameter& given : run->hyperparameters_) {
    if (steps == 0 || given.name == "lr" || run->read_->contains(given.name)) continue;
    fail("{}: the rule never reads '{}' by u.option, so that would have no effect", kUnroll,
         given.name);
  }
  for (std::size_t i = 0; i < trained.size(); ++i) tensors[run->members_[i].position] = trained[i];
  return run->parameters_.with_tensors(std::move(tensors));
}

}  // namespace detail

Parameters optim::Optimizer::unroll(
    std::int64_t steps, StepLoss loss,
    const std::vector<std::pair<std::string, Tensor>>& hyperparameters) const {
  return detail::Unrolled::run(*this, steps, std::move(loss), hyperparameters);
}

}  // namespace shardgrad
