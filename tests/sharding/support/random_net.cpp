#include "tests/sharding/support/random_net.h"

#include "tests/sharding/support/models.h"

namespace testing {
namespace {

constexpr int kForms = 7;

sg::Tensor random_parameter(Dice& dice, const sg::Dims& shape) {
  // Some are recipes and some are data, which `shard` treats differently.
  const sg::Tensor tensor = dice.one_in(4)
                                ? 0.3 * seeded(shape, dice.seed())
                                : sg::nn::init::normal_(sg::nn::parameter(shape), 0, 0.3);
  return tensor.requires_grad_(!dice.one_in(8));
}

}  // namespace

RandomNet::RandomNet(Dice& dice, std::int64_t width) : width_(width) {
  for (int depth = 2 + dice.below(3), i = 0; i < depth; ++i) {
    Layer layer{random_parameter(dice, {width, width}), random_parameter(dice, width),
                random_parameter(dice, {}), random_parameter(dice, {2 * width, width})};
    if (i > 0 && dice.one_in(4)) layer.weight = dice.among(layers_).weight;
    layers_.push_back(layer);
    parameters_.add(std::to_string(i), {{"weight", layer.weight},
                                        {"bias", layer.bias},
                                        {"gain", layer.gain},
                                        {"tall", layer.tall}});
  }
}

RandomNet RandomNet::with(const sg::Parameters& others) const {
  RandomNet copy = *this;
  copy.parameters_ = others;
  for (Layer& layer : copy.layers_) {
    for (sg::Tensor* tensor : {&layer.weight, &layer.bias, &layer.gain, &layer.tall}) {
      for (std::size_t i = 0; i < others.size(); ++i) {
        if (tensor->is_same(parameters_[i])) *tensor = others[i];
      }
    }
  }
  return copy;
}

sg::Tensor RandomNet::input(Dice& dice) const { return seeded({2, width_}, dice.seed()); }

sg::Tensor RandomNet::apply(const Layer& layer, int form, const sg::Tensor& x) {
  const std::int64_t width = x.size(1);
  switch (form) {
    case 0:
      return sg::tanh(sg::linear(x, layer.weight, layer.bias));
    case 1:
      return sg::sin(x.matmul(layer.weight.t()) * layer.gain);
    case 2:
      return sg::tanh(sg::linear(x, layer.tall.slice(0, 1, INT64_MAX, 2)));
    case 3:
      return sg::layer_norm(x, width, layer.tall[0], layer.bias, 0.1);
    case 4:
      return x + sg::embedding(sg::from_vector<std::int64_t>({1, 2 * width - 1}), layer.tall);
    case 5:
      return sg::tanh(x.matmul(layer.weight * layer.tall.reshape({2, width, width})[1]));
    default:
      return sg::tanh(sg::dropout(sg::linear(x, layer.weight), 0.2) + layer.bias.detach());
  }
}

RandomNet::Step RandomNet::step(Dice& dice, const Layer& layer, int nesting) const {
  if (nesting == 0 || !dice.one_in(nesting == 2 ? 4 : 2)) {
    return std::bind_front(apply, layer, dice.below(kForms));
  }
  Step inner = step(dice, layer, nesting - 1);
  if (dice.one_in(2)) {
    inner = [first = inner, second = step(dice, dice.among(layers_), nesting - 1)](
                const sg::Tensor& h) { return h + second(first(h)); };
  }
  return [inner](const sg::Tensor& h) { return sg::checkpoint(inner, h); };
}

sg::Tensor RandomNet::forward(Dice& dice, sg::Tensor x, bool trips) const {
  const int length = 1 + dice.below(5);
  const int trap = trips ? dice.below(length) : -1;
  const bool in_order = dice.one_in(2);
  for (int i = 0; i < length; ++i) {
    if (i == trap) x = tripwire(x);
    if (dice.one_in(6)) continue;
    const Layer& layer = layers_[in_order ? i % layers_.size() : dice.below(layers_.size())];
    const sg::Tensor y = step(dice, layer, 2)(x);
    x = dice.one_in(4) ? x + y : y;
  }
  return x;
}

sg::Tensor RandomNet::loss(Dice& dice, bool trips) const {
  const sg::Tensor x = input(dice).requires_grad_();
  const auto path = [&](const sg::Tensor& t) { return forward(dice, t, trips); };
  sg::Tensor total;
  if (!trips && dice.one_in(4)) {
    const auto [y, tangent] = sg::jvp(path, x, input(dice), {.create_graph = !dice.one_in(3)});
    total = mean_square(y) + mean_square(sg::tanh(tangent));
  } else {
    total = mean_square(path(x));
  }
  for (int order = trips ? 0 : dice.among<int>({0, 0, 1, 1, 2}); order > 0; --order) {
    total = total + mean_square(sg::tanh(sg::grad(total, {x}, {.create_graph = true})[0]));
  }
  return total;
}

}  // namespace testing
