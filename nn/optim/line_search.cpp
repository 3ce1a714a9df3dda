#include "shardgrad/nn/optim/line_search.h"

#include <algorithm>
#include <cmath>

#include "shardgrad/runtime/numbers/classify.h"

namespace shardgrad::detail {
namespace {

constexpr double kSufficientDecrease = 1e-4;
constexpr double kCurvature = 0.9;

/// The minimum of the cubic through both points, within the bounds; their middle if it has none.
double cubic_minimum(LinePoint a, LinePoint b, double least, double most) {
  if (a.step > b.step) std::swap(a, b);
  const double d1 = a.slope + b.slope - 3 * (a.loss - b.loss) / (a.step - b.step);
  const double d2 = std::sqrt(d1 * d1 - a.slope * b.slope);
  const double step =
      b.step - (b.step - a.step) * (b.slope + d2 - d1) / (b.slope - a.slope + 2 * d2);
  return is_nan(step) ? (least + most) / 2 : std::clamp(step, least, most);
}

}  // namespace

LinePoint strong_wolfe(FunctionRef<LinePoint(double, const LinePoint&, const LinePoint&)> evaluate,
                       const LinePoint& start, double first_step, int most_retries,
                       double resolution) {
  // A NaN fails this, so a step out of the objective's domain is shortened like any bad one.
  const auto decreases = [&](const LinePoint& p) {
    return p.loss <= start.loss + kSufficientDecrease * p.step * start.slope;
  };
  const auto flat = [&](const LinePoint& p) {
    return std::abs(p.slope) <= -kCurvature * start.slope;
  };

  // Lengthen the step until an acceptable one lies between the last two.
  int retries = 0;
  LinePoint low = start;
  LinePoint high = evaluate(first_step, start, start);
  while (decreases(high) && (retries < 2 || high.loss < low.loss)) {
    if (flat(high) || retries >= most_retries) return high;
    if (high.slope >= 0) break;
    const double step =
        cubic_minimum(low, high, high.step + 0.01 * (high.step - low.step), 10 * high.step);
    low = high;
    high = evaluate(step, low, low);
    ++retries;
  }

  // Narrow that bracket. A step near one of its ends gains little, and is not taken twice running.
  for (bool crept = false;; ++retries) {
    if (high.loss < low.loss) std::swap(low, high);
    const auto [least, most] = std::minmax({low.step, high.step});
    if (retries >= most_retries || most - least < resolution) return low;
    const double margin = 0.1 * (most - least);
    double step = cubic_minimum(low, high, least, most);
    const bool creeps = std::min(most - step, step - least) < margin;
    crept = creeps && !crept && step > least && step < most;
    if (!crept) step = std::clamp(step, least + margin, most - margin);

    const LinePoint point = evaluate(step, low, high);
    if (!decreases(point) || point.loss >= low.loss) {
      high = point;
      continue;
    }
    if (flat(point)) return point;
    if (point.slope * (high.step - low.step) >= 0) high = low;
    low = point;
  }
}

}  // namespace shardgrad::detail
