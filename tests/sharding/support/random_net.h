#pragma once

#include <random>

#include "tests/sharding/support/stage.h"

namespace testing {

/// Random choices that are the same with every standard library.
class Dice {
 public:
  explicit Dice(std::uint64_t seed) : engine_(seed) {}

  std::uint64_t seed() { return engine_(); }
  int below(std::size_t count) { return static_cast<int>(engine_() % count); }
  bool one_in(int count) { return below(count) == 0; }
  template <class T>
  T among(const std::vector<T>& choices) {
    return choices[below(choices.size())];
  }

 private:
  std::mt19937_64 engine_;
};

/// A bag of layers, some tied and some frozen, through which each call takes a random path.
class RandomNet {
 public:
  RandomNet(Dice& dice, std::int64_t width);

  const sg::Parameters& parameters() const { return parameters_; }
  /// The same net on other parameters.
  RandomNet with(const sg::Parameters& others) const;
  /// Two random rows.
  sg::Tensor input(Dice& dice) const;
  /// With `trips`, a backward pass throws somewhere along the path.
  sg::Tensor forward(Dice& dice, sg::Tensor x, bool trips = false) const;
  /// A loss, which may hold a tangent, and first or second derivatives with respect to the input.
  sg::Tensor loss(Dice& dice, bool trips = false) const;

 private:
  struct Layer {
    sg::Tensor weight, bias, gain, tall;
  };
  using Step = std::function<sg::Tensor(const sg::Tensor&)>;
  static sg::Tensor apply(const Layer& layer, int form, const sg::Tensor& x);
  /// A use of the layer, or a checkpoint around that and perhaps another, up to `nesting` deep.
  Step step(Dice& dice, const Layer& layer, int nesting) const;

  std::int64_t width_;
  std::vector<Layer> layers_;
  sg::Parameters parameters_;
};

}  // namespace testing
