#pragma once

#include <memory>
#include <optional>

#include "shardgrad/nn/module.h"

namespace shardgrad::detail {

/// A stream to which a layer's output is added, after dropout at this rate while it trains.
struct Residual {
  Tensor stream{};
  double dropout = 0;
};

/// A linear layer that can take a low-rank update.
class Projection : public nn::Module {
 public:
  /// The order of the weight's dimensions. GPT-2 has `InOut`.
  enum class Order : std::uint8_t { OutIn, InOut };

  struct Options {
    bool bias = true;
    Order order = Order::OutIn;
    /// Of the weight's initial values. The bias starts at 0.
    double deviation = 0.02;
  };

  Projection(std::int64_t in, std::int64_t out, const Options& options);
  /// With this weight of [out, in], and no bias.
  explicit Projection(Tensor weight);

  void visit(nn::Visitor& visitor) override;
  Tensor operator()(const Tensor& x, const Residual& residual = {}) const;

  /// For a layer of that kind: the two operands of a `linear` that gives its output.
  std::pair<Tensor, Tensor> as_one_product(const Tensor& x) const;

  const Tensor& weight() const { return weight_; }
  /// Gives it another weight of that shape, which unties it from whatever shared the old.
  void set_weight(Tensor weight) { weight_ = std::move(weight); }
  bool is_adapted() const { return update_.has_value(); }
  Order order() const { return order_; }

  /// Adds scale × B A dropout(x) to the output, for new parameters A and B that make this 0.
  void adapt(std::int64_t rank, double scale, double dropout);
  /// Doubles the update's rank, and makes it subtract b a too.
  void subtract(const Tensor& b, const Tensor& a);
  /// Adds the update, if there is one, to the weight, and drops it. A meeting if that is sharded.
  void merge();

 private:
  struct Update {
    Tensor a;  ///< [rank, in].
    Tensor b;  ///< [out, rank].
    double scale;
    double dropout;
  };

  /// What B is applied to.
  Tensor low_rank(const Tensor& x) const;

  Order order_;
  Tensor weight_, bias_;
  std::optional<Update> update_;
};

}  // namespace shardgrad::detail
