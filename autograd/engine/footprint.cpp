#include "shardgrad/autograd/engine/footprint.h"

namespace shardgrad::detail {

std::optional<std::size_t> Samples::dim_in(const Dims& shape) const {
  for (std::size_t dim = 0; dim < shape.size(); ++dim) {
    const Axis axis = axis_of(shape, dim);
    if (axis.inner * axis.length == 0) break;
    if (stride % axis.inner == 0 && axis.inner * axis.length % (stride * count) == 0) return dim;
  }
  return {};
}

std::optional<Samples> Samples::before(const Footprint& op, const Dims& result,
                                       const Dims& operand) const {
  using Kind = Footprint::Kind;
  if (op.kind == Kind::Regrouped || (op.kind == Kind::Elementwise && operand == result)) {
    return *this;
  }
  const std::optional<std::size_t> dim = dim_in(result);
  if (!dim || op.kind == Kind::Unknown || (op.kind == Kind::Leading && *dim >= op.dims)) return {};
  std::size_t from = *dim;
  if (op.kind != Kind::Leading) {
    const std::size_t back = result.size() - *dim;
    const std::size_t source = op.kind == Kind::Mapped ? op.source[back - 1] : back;
    if (source == 0) return {};
    from = operand.size() - source;  // which wraps round if the operand lacks it
  }
  if (from >= operand.size() || operand[from] == 1) return Samples{count, 0};
  if (operand[from] != result[*dim]) return {};
  return Samples{count, stride / axis_of(result, *dim).inner * axis_of(operand, from).inner};
}

std::optional<Samples> Samples::after(const Footprint& op, const Dims& operand,
                                      const Dims& result) const {
  if (op.kind == Footprint::Kind::Regrouped) return *this;
  const std::int64_t within = stride / axis_of(operand, dim_in(operand).value_or(0)).inner;
  for (std::size_t dim = 0; dim < result.size() && detail::count(result) > 0; ++dim) {
    const Samples there{count, within * axis_of(result, dim).inner};
    if (there.dim_in(result) == dim && there.before(op, result, operand) == *this) return there;
  }
  return {};
}

}  // namespace shardgrad::detail
