#include "shardgrad/autograd/rules/users_rule.h"

#include <algorithm>
#include <map>

#include "shardgrad/autograd/engine/record.h"
#include "shardgrad/autograd/ops/view.h"
#include "shardgrad/autograd/rules/blocks.h"
#include "shardgrad/autograd/rules/rewriter.h"
#include "shardgrad/autograd/rules/rule_watcher.h"
#include "shardgrad/kernels/calls/fingerprint.h"
#include "shardgrad/kernels/calls/map.h"
#include "shardgrad/runtime/ranks/owners.h"
#include "shardgrad/runtime/reporting/fail.h"

namespace shardgrad::detail {
namespace {

class UsersRule {
 public:
  using Function = std::function<Bundle(std::size_t bundle, const Bundle&)>;

  UsersRule(const char* op, std::uint64_t seed, Function function,
            const std::vector<Bundle>& bundles, std::size_t numbers)
      : op_(op), seed_(seed), function_(std::move(function)), numbers_(numbers) {
    for (const Bundle& bundle : bundles) {
      const Array& array = optional_array_of(bundle.empty() ? Tensor() : bundle.front());
      firsts_.push_back(array.defined() ? owners_of(array).range(array).begin : 0);
    }
  }

  Bundle operator()(SectionRule::Place place, const Bundle& operands) {
    const bool whole = place.block == SectionRule::kWhole;
    const Digest position = Digest().add(seed_).add(place.bundle).add(place.block);
    Generator generator{Digest(position).add(whole ? 0 : firsts_[place.bundle]).value()};
    const Scoped drawing(this_thread.generator, &generator);
    if (whole) return call(place.bundle, operands);
    // Only the first call of a block finds the thread with no graph and no tangents to compute.
    const bool first = !NodeContext::recording();
    Bundle results = first ? watched(place.bundle, operands) : call(place.bundle, operands);
    if (place.block == 0) compare(place.bundle, results);
    return results;
  }

 private:
  /// How many of a block's elements stand for all in a check.
  static constexpr std::int64_t kSample = 32;

  Bundle call(std::size_t bundle, Bundle operands) const {
    const Dims shape = operands.front().shape();
    for (std::size_t i = 0; i < operands.size(); ++i) {
      operands[i] = alias(i + numbers_ < operands.size() ? flatten(operands[i]) : operands[i]);
    }
    Bundle results = [&] {
      Rewriter rewriter(op_, operands);
      return function_(bundle, operands);
    }();
    for (Tensor& result : results) {
      if (array_of(op_, result).shape != Dims{count(shape)}) {
        fail("{}: the rule gave a result of {} for vectors of {}", op_, result.shape(),
             count(shape));
      }
      result = reshape(result, shape);
    }
    return results;
  }

  Bundle watched(std::size_t bundle, Bundle operands) {
    std::vector<Array> block;
    for (std::size_t i = 0; i + numbers_ < operands.size(); ++i) {
      operands[i] = clone(operands[i]);
      block.push_back(array_of(op_, operands[i]));
    }
    Bundle results;
    {
      const EnableGrad recorded;
      RuleWatcher watcher(op_, block);
      results = call(bundle, operands);
      watcher.finish();
      if (differentiated_ && std::any_of(results.begin(), results.end(), is_differentiated)) {
        fail(
            "{}: the rule captures a tensor that is differentiated, which the op would not know "
            "of; give it to the call, among its numbers or hyperparameters",
            op_);
      }
    }
    if (block.front().size() > 1 && !std::exchange(lengths_compared_, true)) {
      compare_lengths(bundle, operands, results);
    }
    for (Tensor& result : results) result = result.detach();
    return results;
  }

  void compare_lengths(std::size_t bundle, Bundle operands, const Bundle& results) const {
    Blocks::Rows rows{{}, results.size()};
    for (const Bundle* tensors : {&results, &std::as_const(operands)}) {
      for (const Tensor& tensor : *tensors) {
        if (tensor.dim() == 1) rows.arrays.push_back(array_of(op_, slice(tensor, 0, 0, kSample)));
      }
    }
    Blocks(op_).rehearse(rows, [&](std::span<const Array> block) {
      std::transform(block.begin() + std::ssize(results), block.end(), operands.begin(), wrap);
      for (std::size_t i = 0; const Tensor& result : call(bundle, operands)) {
        assign(block[i++], array_of(op_, result));
      }
    });
  }

  void compare(std::size_t bundle, const Bundle& results) {
    std::vector<Array> samples;
    for (const Tensor& result : results) {
      samples.push_back(array_of(op_, result).sliced(0, 0, std::min(kSample, result.numel())));
    }
    const std::vector<Fingerprint> now = start_fingerprints(samples);
    const auto [before, is_new] = fingerprints_.try_emplace(bundle, now);
    if (is_new) return;
    const auto differ = [op = op_](std::size_t /*result*/) {
      fail(
          "{}: the rule computed other values when a derivative called it again; what it captured "
          "has changed since, so capture by value",
          op);
    };
    if (now.size() != before->second.size()) differ(0);
    std::vector<std::pair<Fingerprint, Fingerprint>> pairs;
    pairs.reserve(now.size());
    for (std::size_t i = 0; i < now.size(); ++i) pairs.emplace_back(before->second[i], now[i]);
    require_equal(std::move(pairs), differ);
  }

  const char* op_;
  std::uint64_t seed_;
  Function function_;
  std::size_t numbers_;
  bool differentiated_ = NodeContext::recording();
  /// The position of this rank's first element of each bundle.
  std::vector<std::int64_t> firsts_;
  bool lengths_compared_ = false;
  std::map<std::size_t, std::vector<Fingerprint>> fingerprints_;
};

}  // namespace

std::vector<Bundle> map_users_rule(const Meeting& meeting, std::uint64_t seed,
                                   std::function<Bundle(std::size_t bundle, const Bundle&)> rule,
                                   const std::vector<Bundle>& bundles,
                                   const std::vector<Tensor>& numbers) {
  const auto checked =
      std::make_shared<UsersRule>(meeting.kind(), seed, std::move(rule), bundles, numbers.size());
  const auto apply = [checked](SectionRule::Place place, const Bundle& operands) {
    return (*checked)(place, operands);
  };
  return map_sections(meeting, {apply}, bundles, numbers);
}

}  // namespace shardgrad::detail
