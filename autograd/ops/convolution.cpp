// A convolution, its transpose and its filters' gradient each give one of three factors from the
// other two. So the derivatives of each are the others, at every order.

#include "shardgrad/kernels/calls/convolution.h"

#include <algorithm>
#include <string_view>
#include <utility>

#include "shardgrad/autograd/engine/record.h"
#include "shardgrad/autograd/ops/arithmetic.h"
#include "shardgrad/autograd/ops/border.h"
#include "shardgrad/autograd/ops/parts/images.h"
#include "shardgrad/runtime/reporting/fail.h"

namespace shardgrad {

using namespace detail;

namespace {

using Factor = Convolution::Factor;
using Factors = std::array<Tensor, 3>;

std::array<Array, 3> arrays_with(const Factors& factors, Factor wanted, const Array& out) {
  std::array<Array, 3> arrays;
  for (std::size_t i = 0; i < 3; ++i) arrays[i] = i == wanted ? out : optional_array_of(factors[i]);
  return arrays;
}

Factor after(Factor factor, std::size_t steps) { return static_cast<Factor>((factor + steps) % 3); }

/// The factor that is wanted, in this shape. Its node's inputs are the two that follow it.
Tensor third_factor(const Convolution& convolution, Factor wanted, const Factors& factors,
                    const Dims& shape) {
  const Tensor& first = factors[after(wanted, 1)];
  const Tensor& second = factors[after(wanted, 2)];
  const Array out = Array::empty(convolution.op, shape, first.dtype(), first.device());
  convolution.compute(wanted, arrays_with(factors, wanted, out), true);
  const int filters = wanted == Convolution::Pixels ? 0 : 1;  // which input they are
  const bool batched = wanted != Convolution::Filters && first.dim() == second.dim();
  const auto tangents = bilinear(first, second, [&](const Tensor& a, const Tensor& b) {
    Factors others;
    others[after(wanted, 1)] = a;
    others[after(wanted, 2)] = b;
    return third_factor(convolution, wanted, others, shape);
  });

  const auto derivative = [convolution, wanted, batched](NodeContext& c) {
    Convolution part = convolution;
    if (batched) part.window.images = c.cotangent().size(0);
    for (const std::size_t input : {0U, 1U}) {
      if (!c.needs(input)) continue;
      const Factor missing = after(wanted, input + 1);
      Factors known;
      known[wanted] = c.cotangent();
      known[after(wanted, 2 - input)] = c.saved(1 - input);
      if (NodeContext::recording()) {
        c.give(input, third_factor(part, missing, known, c.input(input).shape));
      } else {
        c.write(input, [&](const Array& sum, bool fresh) {
          part.compute(missing, arrays_with(known, missing, sum), fresh);
        });
      }
    }
  };
  return record(convolution.op, out, {first, second},
                {{first, for_input(1)}, {second, for_input(0)}}, derivative,
                {batched ? Footprint::leading(1).with_weights({filters}, {filters}) : Footprint(),
                 {},
                 tangents});
}

/// The number of channels that come out.
std::int64_t checked_filters(const Images& images, const Tensor& x, const Tensor& weight,
                             const Tensor& bias, std::int64_t groups, bool transposed) {
  const char* op = images.op();
  const Dims& shape = floating_array_of(op, weight).shape;
  const std::int64_t in = images.channels();
  if (groups < 1 || groups > Images::kLongestSide || shape.size() != images.sides() + 2 ||
      shape[0] % groups != 0 || in % groups != 0 ||
      (transposed ? shape[0] != in : shape[1] != in / groups)) {
    fail("{}: an input of {} in {} groups does not fit a weight of {}, which is [{} / groups, {}]",
         op, x.shape(), groups, shape, transposed ? "in, out" : "out, in", images.side_names());
  }
  const std::int64_t out = transposed ? checked_count(op, {shape[1], groups}) : shape[0];
  if (bias.defined() && bias.shape() != Dims{out}) {
    fail("{}: a bias of {} does not fit {} output channels", op, bias.shape(), out);
  }
  for (const Tensor& other : {weight, bias}) {
    if (other.defined() && (other.dtype() != x.dtype() || other.device() != x.device())) {
      fail("{}: its operands are {} on {} and {} on {}; convert one with to()", op, x.dtype(),
           x.device(), other.dtype(), other.device());
    }
  }
  return out;
}

Dims kernel_of(const Tensor& weight) { return subshape(weight.shape(), 2, weight.shape().size()); }

Tensor with_bias(const Tensor& y, const Tensor& bias, std::size_t sides) {
  if (!bias.defined()) return y;
  Dims shape = bias.shape();
  for (std::size_t i = 0; i < sides; ++i) shape.push_back(1);
  return y + bias.reshape(shape);
}

Tensor convolved(const char* op, std::size_t sides, const Tensor& x, const Tensor& weight,
                 const Tensor& bias, const ConvOptions& options) {
  const Images images(op, sides, x);
  const std::int64_t out = checked_filters(images, x, weight, bias, options.groups, false);
  if (options.padding.is_same()) {
    // The kernels pad both ends alike, so any odd pixel is added first.
    std::vector<std::int64_t> odd = images.margins(kernel_of(weight), options);
    ConvOptions even{options.stride, Dims(), options.dilation, options.groups};
    for (std::size_t i = 0; i < odd.size(); i += 2) {
      even.padding.insert(0, odd[i]);
      odd[i + 1] -= std::exchange(odd[i], 0);
    }
    const bool pads = std::find(odd.begin(), odd.end(), 1) != odd.end();
    return convolved(op, sides, pads ? pad(x, odd) : x, weight, bias, even);
  }
  const Window window = images.sliding(kernel_of(weight), options);
  const Tensor y =
      third_factor({{window, out, options.groups}, op}, Convolution::Positions, {x, weight, {}},
                   images.shape_with(out, window, &Window::Side::out));
  return with_bias(y, bias, sides);
}

Tensor transposed(const char* op, std::size_t sides, const Tensor& x, const Tensor& weight,
                  const Tensor& bias, const ConvTransposeOptions& options) {
  const Images images(op, sides, x);
  const std::int64_t out = checked_filters(images, x, weight, bias, options.groups, true);
  Window window =
      images.window(kernel_of(weight), {options.stride, options.padding, options.dilation});
  window.channels = out;
  const Dims extra = images.per_side("output padding", options.output_padding, 0);
  for (std::size_t i = 0; i < sides; ++i) {
    Window::Side& side = images.side(window, i);
    if (extra[i] >= std::max(side.stride, side.dilation)) {
      fail("{}: an output padding of {} must be less than the stride, {}, or the dilation, {}", op,
           extra[i], side.stride, side.dilation);
    }
    side.out = side.size;
    side.size = side.start(side.out - 1) + side.reach() + extra[i] - side.padding;
    if (side.size < 1) {
      fail("{}: a padding of {} crops all that images of {} give", op, side.padding, x.shape());
    }
  }
  const Tensor y =
      third_factor({{window, images.channels(), options.groups}, op}, Convolution::Pixels,
                   {Tensor(), weight, x}, images.shape_with(out, window, &Window::Side::size));
  return with_bias(y, bias, sides);
}

}  // namespace

Padding::Padding(const char* word) : Dims(0) {
  const std::string_view name = word == nullptr ? "" : word;
  same_ = name == "same";
  if (!same_ && name != "valid") fail(R"(a padding is numbers, "same" or "valid", not "{}")", name);
}

Tensor conv1d(const Tensor& x, const Tensor& weight, const Tensor& bias,
              const ConvOptions& options) {
  return convolved("conv1d", 1, x, weight, bias, options);
}

Tensor conv2d(const Tensor& x, const Tensor& weight, const Tensor& bias,
              const ConvOptions& options) {
  return convolved("conv2d", 2, x, weight, bias, options);
}

Tensor conv3d(const Tensor& x, const Tensor& weight, const Tensor& bias,
              const ConvOptions& options) {
  return convolved("conv3d", 3, x, weight, bias, options);
}

Tensor conv_transpose1d(const Tensor& x, const Tensor& weight, const Tensor& bias,
                        const ConvTransposeOptions& options) {
  return transposed("conv_transpose1d", 1, x, weight, bias, options);
}

Tensor conv_transpose2d(const Tensor& x, const Tensor& weight, const Tensor& bias,
                        const ConvTransposeOptions& options) {
  return transposed("conv_transpose2d", 2, x, weight, bias, options);
}

Tensor conv_transpose3d(const Tensor& x, const Tensor& weight, const Tensor& bias,
                        const ConvTransposeOptions& options) {
  return transposed("conv_transpose3d", 3, x, weight, bias, options);
}

}  // namespace shardgrad
