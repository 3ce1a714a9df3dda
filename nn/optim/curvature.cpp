#include "shardgrad/nn/optim/curvature.h"

namespace shardgrad::detail {

Parameters scaled(const Parameters& vector, double factor) {
  Parameters copy = zeros_like(vector);
  copy.add_(vector, factor);
  return copy;
}

void Curvature::remember(const Parameters& gradient, std::size_t most) {
  const Parameters change = scaled(gradient, 1);
  change.add_(last_gradient, -1);
  const double curvature = inner(change, last_step);
  if (!(curvature > 1e-10)) return;  // it would make the estimate indefinite
  if (history.size() == most) history.pop_front();
  history.push_back({last_step, change, curvature});
  ++memories;
  scale = curvature / inner(change, change);
}

Curvature Curvature::clone() const {
  Curvature copy = *this;
  for (Memory& memory : copy.history) {
    memory = {memory.step.clone(), memory.change.clone(), memory.curvature};
  }
  copy.last_gradient = last_gradient.clone();
  copy.last_step = last_step.clone();
  return copy;
}

// Nocedal's two loops.
Parameters Curvature::direction(const Parameters& gradient) const {
  Parameters d = scaled(gradient, -1);
  std::vector<double> shares(history.size());
  for (std::size_t i = history.size(); i-- > 0;) {
    shares[i] = inner(history[i].step, d) / history[i].curvature;
    d.add_(history[i].change, -shares[i]);
  }
  d.mul_(scale);
  for (std::size_t i = 0; i < history.size(); ++i) {
    d.add_(history[i].step, shares[i] - inner(history[i].change, d) / history[i].curvature);
  }
  return d;
}

}  // namespace shardgrad::detail
