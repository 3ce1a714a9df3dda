#pragma once

#include "shardgrad/autograd/engine/record.h"

namespace shardgrad::detail {

/// A function that is a sum of small parts, the tiles, or a derivative of one.
///
/// A tile reads a window of each operand and adds to a window of the result. So does the tile's
/// derivative, which makes the derivative a tiling too. At every order, then, a graph keeps only
/// the operands, and all else lives for one tile.
///
/// A derivative's operands are those of the function and then a cotangent for each of its results.
/// Its results are a gradient for each of the function's operands, in float32 for bfloat16.
/// Any of these may be undefined.
class Tiling {
 public:
  using Tensors = std::vector<Tensor>;
  /// A range along each of the op's axes, such as queries and keys.
  using Tile = std::array<Range, 5>;
  /// For each dimension of a tensor, the axis that cuts it, or `kUncut`. A size of 1 is never cut.
  using Axes = Dims;
  static constexpr std::int64_t kUncut = -1;

  /// Shows each tile. A higher order holds more for a tile, and so may want smaller ones.
  using Cut = std::function<void(std::size_t order, FunctionRef<void(const Tile&)> visit)>;
  /// A tile's part of the result, from its windows, in differentiable ops.
  using Part = std::function<Tensor(const Tile& tile, const Tensors& windows)>;

  /// Shows tiles of nearly equal size along the first axis, each of up to `most` or else of 1.
  static void cut_evenly(std::int64_t length, std::int64_t most,
                         FunctionRef<void(const Tile&)> visit);

  /// The axes of a tensor whose first `dims` dimensions `cut_leading` cuts.
  static Axes leading_axes(std::size_t rank, std::size_t dims);
  /// Cuts the first `dims` dimensions of a shape into tiles of a suitable size.
  static Cut cut_leading(const Dims& shape, std::size_t dims, Device device);

  Tiling(const char* op, std::vector<Axes> operands, const Axes& result, Cut cut, Part part);

  /// The tiling whose results are the gradients of the operands that are wanted.
  Tiling derivative(std::vector<bool> wanted) const;
  /// For a node whose inputs are the operands of this tiling's derivative of some order, which a
  /// kernel has computed: the next derivative, as `differentiate` gives it.
  void differentiate_beyond(NodeContext& c) const;

  /// Adds the value of the function itself to `value`, and the results of this derivative of it to
  /// `gradients`. What is undefined is left out.
  void add_to(const Array& value, const std::vector<Array>& gradients,
              const Tensors& operands) const;
  /// Zeros for `add_to` to add the gradients to.
  std::vector<Array> zero_gradients(const Tensors& operands) const;

  /// Makes tensors of the results, however they were computed, and records them.
  Tensors record(const Tensors& operands, const std::vector<Array>& results,
                 Footprint footprint = {}) const;
  /// The derivative of a node whose inputs and first saved tensors are the operands, for the inputs
  /// that are wanted.
  void differentiate(NodeContext& c, std::vector<bool> wanted) const;

 private:
  void add_tile(const Tile& tile, const Array& value, const std::vector<Array>& gradients,
                const Tensors& operands) const;

  const char* op_;
  std::vector<Axes> operands_;
  std::vector<Axes> results_;
  Axes value_;
  Cut cut_;
  Part part_;
  /// For each order of derivative, the operands so far that it is taken for.
  std::vector<std::vector<bool>> wanted_;
};

}  // namespace shardgrad::detail
