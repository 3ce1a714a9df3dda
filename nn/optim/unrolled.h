#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "shardgrad/autograd/recompute/dependencies.h"
#include "shardgrad/autograd/recompute/iteration.h"
#include "shardgrad/autograd/rules/sections.h"
#include "shardgrad/nn/optimizer.h"

namespace shardgrad::detail {

/// An optimizer's steps as a function of its state, which changes nothing.
///
/// The state lists, for each parameter, the parameter, its master and its moments. The last two are
/// undefined until they are needed.
class Unrolled final : public Iterated {
 public:
  using Hyperparameters = std::vector<std::pair<std::string, Tensor>>;

  static Parameters run(const optim::Optimizer& optimizer, std::int64_t steps,
                        optim::Optimizer::StepLoss loss, const Hyperparameters& hyperparameters);

  std::vector<Tensor> step(std::int64_t step, const std::vector<Tensor>& state,
                           FunctionRef<void(const Tensor&)> depends_on) override;

 private:
  struct Member {
    std::size_t position;  ///< Among the optimizer's parameters.
    std::size_t group, first, moments;
    /// The steps that it had taken before, and those of this run in which it had no gradient.
    std::int64_t taken;
    std::vector<std::int64_t> skipped{};
  };
  struct Hyperparameter {
    std::size_t group;
    std::string name;
    Tensor tensor;
    std::vector<double> values;
  };
  /// What a step found when it was first taken.
  struct Taken {
    Transcript transcript;
    double loss = 0;
  };

  Unrolled(const optim::Optimizer& optimizer, optim::Optimizer::StepLoss loss);
  void set(const std::string& name, const Tensor& tensor, std::int64_t steps);
  std::vector<Tensor> first_state();
  void note_reads(const std::vector<Dependency>& reads, const Transcript& transcript);
  void check_reads() const;
  Tensor loss_at(std::int64_t step, const Parameters& parameters);
  std::vector<Bundle> moved(std::int64_t step, const std::vector<Tensor>& state,
                            const std::vector<Tensor>& gradients,
                            FunctionRef<void(const Tensor&)> depends_on) const;

  const optim::Optimizer& optimizer_;
  std::weak_ptr<char> alive_;
  optim::Optimizer::StepLoss loss_;
  Parameters parameters_;
  /// Each group's learning rate and then its other options, as they were at the start.
  std::vector<std::vector<std::pair<std::string, Number>>> options_;
  std::vector<Member> members_;
  std::vector<Hyperparameter> hyperparameters_;
  /// The options that the rule has asked for.
  std::shared_ptr<std::set<std::string>> read_ = std::make_shared<std::set<std::string>>();
  std::uint64_t seed_ = 0;
  std::vector<Taken> taken_;
  /// What the losses have read, by the storage's serial number.
  std::map<std::uint64_t, Dependency> reads_;
};

}  // namespace shardgrad::detail
