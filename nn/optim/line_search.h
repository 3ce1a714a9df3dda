#pragma once

#include "shardgrad/runtime/language/function_ref.h"

namespace shardgrad::detail {

/// The objective at one step along a line.
struct LinePoint {
  double step = 0;
  double loss = 0;
  double slope = 0;
  int evaluation = -1;  ///< Which call gave it; −1 for the start.
};

/// Looks for a step that meets the strong Wolfe conditions, starting with `first_step`, and gives
/// the best that it saw: algorithms 3.5 and 3.6 of Nocedal and Wright's Numerical Optimization.
/// It gives up after `most_retries` further steps, or when they differ by less than `resolution`.
///
/// `evaluate(step, a, b)` is also told which two earlier points may still be the answer.
LinePoint strong_wolfe(FunctionRef<LinePoint(double, const LinePoint&, const LinePoint&)> evaluate,
                       const LinePoint& start, double first_step, int most_retries,
                       double resolution);

}  // namespace shardgrad::detail
