#include "cudnn_convolution.h"

#include <bit>
#include <numeric>

#include "machine.h"
#include "shardgrad/runtime/numbers/bfloat16.h"

namespace mocks {
namespace {

std::int64_t product_from(const Convolution::Numbers& shape, std::ptrdiff_t first) {
  return std::reduce(shape.begin() + first, shape.end(), std::int64_t{1}, std::multiplies());
}

/// Within one plane of each tensor, the indices that meet.
std::vector<std::array<std::int64_t, 3>> meetings_of(const Convolution& c) {
  std::vector<std::array<std::int64_t, 3>> all(1);
  for (std::size_t side = 0; side < c.strides.size(); ++side) {
    const auto size = [&](std::size_t tensor) { return c.shapes[tensor][side + 2]; };
    for (const auto& [x, w, y] : std::exchange(all, {})) {
      for (std::int64_t tap = 0; tap < size(1); ++tap) {
        for (std::int64_t out = 0; out < size(2); ++out) {
          const std::int64_t in =
              out * c.strides[side] + tap * c.dilations[side] - c.paddings[side];
          if (in < 0 || in >= size(0)) continue;
          all.push_back({x * size(0) + in, w * size(1) + tap, y * size(2) + out});
        }
      }
    }
  }
  return all;
}

/// Adds to `values[c.wanted]`.
void add_products(const Convolution& c, std::array<std::vector<double>, 3>& values) {
  const auto meetings = meetings_of(c);
  const std::int64_t channels = c.shapes[0][1];
  const std::int64_t filters = c.shapes[1][0];
  const std::int64_t seen = c.shapes[1][1];
  const std::size_t first = (c.wanted + 1) % 3;
  const std::size_t second = (c.wanted + 2) % 3;
  for (std::int64_t image = 0; image < c.shapes[0][0]; ++image) {
    for (std::int64_t filter = 0; filter < filters; ++filter) {
      const std::int64_t group = filter / (filters / (channels / seen));
      for (std::int64_t i = 0; i < seen; ++i) {
        const std::array planes{image * channels + group * seen + i, filter * seen + i,
                                image * filters + filter};
        const auto plane = [&](std::size_t t) {
          return values[t].data() + planes[t] * product_from(c.shapes[t], 2);
        };
        double* out = plane(c.wanted);
        const double* a = plane(first);
        const double* b = plane(second);
        for (const auto& at : meetings) out[at[c.wanted]] += a[at[first]] * b[at[second]];
      }
    }
  }
}

}  // namespace

bool Convolution::is_valid() const {
  const auto& [x, w, y] = shapes;
  const std::size_t sides = strides.size();
  bool valid = (sides == 2 || sides == 3) && paddings.size() == sides && dilations.size() == sides;
  for (const Numbers& shape : shapes) {
    valid = valid && shape.size() == sides + 2 && product_from(shape, 0) > 0;
  }
  valid = valid && x[0] == y[0] && w[0] == y[1] && x[1] % w[1] == 0 && w[0] % (x[1] / w[1]) == 0;
  for (std::size_t i = 0; valid && i < sides; ++i) {
    const std::int64_t room = x[i + 2] + 2 * paddings[i] - dilations[i] * (w[i + 2] - 1) - 1;
    valid = paddings[i] >= 0 && room >= 0 && y[i + 2] == room / strides[i] + 1;
  }
  return valid;
}

std::int64_t Convolution::bytes(std::size_t tensor) const {
  return product_from(shapes[tensor], 0) * (type == CUDNN_DATA_DOUBLE  ? 8
                                            : type == CUDNN_DATA_FLOAT ? 4
                                                                       : 2);
}

std::int64_t Convolution::operations() const {
  return 2 * product_from(shapes[2], 0) * product_from(shapes[1], 1);
}

void Convolution::compute(int device, const std::array<void*, 3>& data, int bits) const {
  using shardgrad::detail::convert;
  const auto run = [&]<class T>(T) {
    const auto elements = [&](std::size_t t) {
      return std::span(reinterpret_cast<T*>(resolve(data[t], bytes(t), device)),
                       bytes(t) / sizeof(T));
    };
    std::array<std::vector<double>, 3> values;
    for (std::size_t t = 0; t < 3; ++t) {
      for (const T element : elements(t)) {
        const auto cut =
            std::bit_cast<std::uint64_t>(convert<double>(element)) >> (52 - bits) << (52 - bits);
        values[t].push_back(t == wanted ? 0 : std::bit_cast<double>(cut));
      }
    }
    add_products(*this, values);
    for (std::size_t i = 0; T & element : elements(wanted)) {
      element = convert<T>(alpha * values[wanted][i++] +
                           (beta != 0 ? beta * convert<double>(element) : 0));
    }
  };
  if (type == CUDNN_DATA_DOUBLE) return run(double{});
  type == CUDNN_DATA_FLOAT ? run(float{}) : run(shardgrad::detail::BFloat16{});
}

}  // namespace mocks
