#pragma once

#include <shardgrad/shardgrad.h>

#include <string>

namespace testing {

using Tensors = std::vector<shardgrad::Tensor>;

/// One row of the op table, at one choice of shapes.
struct OpCase {
  using Op = shardgrad::Tensor (*)(const shardgrad::Tensor&, const shardgrad::Tensor&,
                                   const shardgrad::Tensor&);

  const char* torch;  ///< The same in PyTorch, as an expression in x, y and z.
  Op op;
  std::vector<shardgrad::Dims> shapes;
  bool meets = false;      ///< Whether all ranks must run it together on sharded operands.
  bool quadratic = false;  ///< Whether its time grows faster than its operands and its result.

  /// The expression and the shapes.
  std::string name() const;
  /// New float64 leaves that require a gradient, with the same values at every call.
  Tensors inputs() const;
  shardgrad::Tensor operator()(const Tensors& inputs) const;
};

const std::vector<OpCase>& op_cases();

/// The result, or an undefined tensor if the op refuses its operands.
shardgrad::Tensor unless_refused(const OpCase& op, const Tensors& inputs);

}  // namespace testing
