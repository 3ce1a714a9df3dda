// Parameters as one long vector: the ops that give new ones, and are recorded.

#include "shardgrad/autograd/ops/arithmetic.h"

#include <algorithm>

#include "shardgrad/autograd/elementwise.h"
#include "shardgrad/autograd/engine/record.h"
#include "shardgrad/autograd/ops/create.h"
#include "shardgrad/autograd/ops/view.h"
#include "shardgrad/autograd/parameters.h"
#include "shardgrad/autograd/parameters/names.h"
#include "shardgrad/autograd/random/keys.h"
#include "shardgrad/autograd/rules/users_rule.h"
#include "shardgrad/autograd/writes/update.h"
#include "shardgrad/runtime/reporting/fail.h"

namespace shardgrad {

using namespace detail;

namespace {

using Binary = Tensor (*)(const Operand&, const Operand&);

/// The tensors of each name together, and the numbers with no dimensions.
std::vector<Bundle> bundles_of(const char* op, const std::vector<Parameters>& sets,
                               std::vector<Tensor>& numbers) {
  checked_by_all(op, sets.front().tensors(), [&] {
    for (const Parameters& set : sets) check_alike(op, sets.front(), set);
    for (Tensor& number : numbers) {
      if (array_of(op, number).size() != 1) {
        fail("{}: a tensor of {} is no number; Parameters take one of one element", op,
             number.shape());
      }
      number = number.is_sharded() ? reshape(clone(number), {}) : reshape(number, {});
    }
  });
  std::vector<Bundle> bundles(sets.front().size());
  for (const Parameters& set : sets) {
    for (std::size_t i = 0; i < bundles.size(); ++i) bundles[i].push_back(set[i]);
  }
  return bundles;
}

/// Result `which` of each bundle, under the names. It is undefined for one with no results.
Parameters named_results(const Parameters& names, const std::vector<Bundle>& results,
                         std::size_t which) {
  std::vector<Tensor> tensors;
  tensors.reserve(results.size());
  for (const Bundle& bundle : results) tensors.push_back(bundle.empty() ? Tensor() : bundle[which]);
  return names.with_tensors(std::move(tensors));
}

bool is_frozen_parameter(const Tensor& tensor) {
  return tensor.defined() && !tensor.requires_grad() && TensorAccess::impl(tensor)->parameter;
}

Parameters added(const char* op, Binary binary, const Parameters& a, const Parameters& b) {
  std::vector<Tensor> none;
  std::vector<Bundle> bundles = bundles_of(op, {a, b}, none);
  const auto stays = [&](std::size_t i) { return is_frozen_parameter(a[i]) && !b[i].defined(); };
  for (std::size_t i = 0; i < bundles.size(); ++i) {
    if (stays(i)) bundles[i].clear();
  }
  const auto apply = [binary](SectionRule::Place /*place*/, const Bundle& x) {
    const auto or_zero = [](const Tensor& t) { return t.defined() ? Operand(t) : Operand(0); };
    return Bundle{binary(or_zero(x[0]), or_zero(x[1]))};
  };
  bundles = map_sections(Meeting(op), {apply, true}, bundles);
  for (std::size_t i = 0; i < bundles.size(); ++i) {
    if (stays(i)) bundles[i] = {a[i]};
  }
  return named_results(a, bundles, 0);
}

/// `binary(p, number)`, or the other way round. With `shifts`, zeros do not stay zeros.
Parameters with_number(const char* op, Binary binary, const Parameters& p, const Operand& number,
                       bool number_first, bool shifts) {
  const std::optional<Scalar> plain = TensorAccess::number(number);
  std::vector<Tensor> numbers;
  Meeting meeting(op);
  plain ? void(meeting.with("number", plain->as<double>()))
        : numbers.push_back(TensorAccess::tensor(number));
  const std::vector<Bundle> bundles = bundles_of(op, {p}, numbers);
  for (const auto& [name, tensor] : p) {
    if (shifts && !tensor.defined()) {
      fail("{}: '{}' is undefined, and so has no shape; add it to sg::zeros_like first", op, name);
    }
  }
  const auto apply = [=](SectionRule::Place /*place*/, const Bundle& x) {
    const Operand other = plain ? Operand(*plain) : Operand(x[1]);
    return Bundle{number_first ? binary(other, x[0]) : binary(x[0], other)};
  };
  return named_results(p, map_sections(meeting, {apply, plain.has_value()}, bundles, numbers), 0);
}

}  // namespace

Parameters operator+(const Parameters& a, const Parameters& b) {
  return added("add", operator+, a, b);
}
Parameters operator-(const Parameters& a, const Parameters& b) {
  return added("sub", operator-, a, b);
}

Parameters operator*(const Parameters& a, const Parameters& b) {
  std::vector<Tensor> none;
  std::vector<Bundle> bundles = bundles_of("mul", {a, b}, none);
  for (Bundle& bundle : bundles) {
    if (!bundle[0].defined() || !bundle[1].defined()) bundle.clear();
  }
  const auto apply = [](SectionRule::Place /*place*/, const Bundle& x) {
    return Bundle{x[0] * x[1]};
  };
  return named_results(a, map_sections(Meeting("mul"), {apply}, bundles), 0);
}

Parameters operator+(const Parameters& a, const Operand& b) {
  return with_number("add", operator+, a, b, false, true);
}
Parameters operator+(const Operand& a, const Parameters& b) { return b + a; }
Parameters operator-(const Parameters& a, const Operand& b) {
  return with_number("sub", operator-, a, b, false, true);
}
Parameters operator-(const Operand& a, const Parameters& b) {
  return with_number("sub from", operator-, b, a, true, true);
}
Parameters operator*(const Parameters& a, const Operand& b) {
  return with_number("mul", operator*, a, b, false, false);
}
Parameters operator*(const Operand& a, const Parameters& b) { return b * a; }
Parameters operator/(const Parameters& a, const Operand& b) {
  return with_number("div", operator/, a, b, false, false);
}
Parameters operator-(const Parameters& a) { return a * -1; }

std::vector<Parameters> map_elementwise(const std::vector<Parameters>& operands,
                                        const std::vector<Tensor>& numbers, ElementwiseRule rule) {
  constexpr const char* op = "map_elementwise";
  if (operands.empty() || !rule) fail("{}: it needs a rule, and a set of operands", op);
  std::vector<Tensor> scalars = numbers;
  std::vector<Bundle> bundles = bundles_of(op, operands, scalars);
  // An undefined operand is left out, and the rule gets zeros in its place.
  std::vector<std::vector<std::size_t>> absent(bundles.size());
  for (std::size_t i = 0; i < bundles.size(); ++i) {
    for (std::size_t k = 0; k < operands.size(); ++k) {
      if (!bundles[i][k].defined()) absent[i].push_back(k);
    }
    std::erase_if(bundles[i], std::not_fn(std::mem_fn(&Tensor::defined)));
  }
  const auto complete = [absent, rule = std::move(rule)](std::size_t i, Bundle x) {
    for (const std::size_t k : absent[i]) {
      x.insert(x.begin() + static_cast<std::ptrdiff_t>(k), zeros_like(x.front()));
    }
    return rule(x);
  };
  const RandomKey key = next_common_key();
  bundles = map_users_rule(Meeting(op), Digest().add(key.seed).add(key.sequence).value(), complete,
                           bundles, scalars);
  std::size_t count = 0;
  for (const Bundle& bundle : bundles) count = std::max(count, bundle.size());
  for (const Bundle& bundle : bundles) {
    if (!bundle.empty() && bundle.size() != count) {
      fail("{}: the rule gave {} results for one tensor, and {} for another", op, count,
           bundle.size());
    }
  }
  if (count == 0) fail("{}: the rule gave no result, or all operands are undefined", op);
  std::vector<Parameters> results;
  results.reserve(count);
  for (std::size_t k = 0; k < count; ++k) {
    results.push_back(named_results(operands.front(), bundles, k));
  }
  return results;
}

}  // namespace shardgrad
