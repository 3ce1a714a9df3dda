#pragma once

#include <algorithm>
#include <cstring>

#include "tests/sharding/support/models.h"
#include "tests/sharding/support/random_net.h"
#include "tests/sharding/support/stage.h"
#include "tests/support/testing.h"

namespace testing {

/// The actions of a random program in which all ranks take a derivative together.
class RandomDerivatives {
 public:
  virtual ~RandomDerivatives() = default;

  /// A function that gives each rank dice of its own.
  auto deal() {
    return [seed = dice_.seed()](int rank) { return Dice(seed + rank); };
  }

  void reducing_grad() {
    const int form = dice_.below(3);
    const sg::Tensor loss = objective();
    if (form == 0) {
      return stage_.note("H v", sg::hvp(loss, parameters(), sg::randn_like(parameters())));
    }
    const sg::Parameters slopes =
        sg::grad(loss, parameters(), {.create_graph = form == 1, .allow_unused = true});
    stage_.note("mean gradient", slopes);
    if (form != 1) return;
    // Each rank gives the mean a cotangent of its own.
    const sg::Tensor square = slopes.dot(slopes);
    const sg::Tensor again = stage_.objective([&](int rank) { return sg::sin(square + rank); });
    if (again.requires_grad()) again.backward();
  }

  /// Unrolled steps on two weights, and the metagradient through them.
  void fast_weights() {
    std::vector<sg::Tensor> fast{dice_.among(parameters().tensors()),
                                 dice_.among(parameters().tensors())};
    if (!fast[0].requires_grad() || !fast[1].requires_grad()) return;
    const auto loss = [&] {
      return stage_.objective([&, dealt = deal()](int rank) {
        Dice dice = dealt(rank);
        const sg::Tensor first = probe(dice, fast[0]);
        return dice.one_in(3) ? first : sg::sin(first + probe(dice, fast[1]));
      });
    };
    for (int left = 1 + dice_.below(3); left > 0; --left) {
      const auto slopes = sg::grad(loss(), fast, {.create_graph = true, .allow_unused = true});
      for (std::size_t i = 0; i < fast.size(); ++i) {
        stage_.note("fast gradient", slopes[i]);
        if (slopes[i].defined()) fast[i] = fast[i] - 0.1 * slopes[i];
      }
    }
    loss().backward();
  }

  /// A loss on each rank, which always uses one of the parameters.
  sg::Tensor objective_at(const sg::Parameters& at, std::uint64_t seed) {
    return stage_.objective([&](int rank) {
      Dice dice(seed + rank);
      return net().with(at).loss(dice) + mean_square(sg::sin(at["0.tall"]));
    });
  }

  /// Steps in ops on Parameters, and the metagradient through them.
  void unrolled_steps() {
    if (!parameters()["0.tall"].requires_grad()) return;
    const sg::Tensor lr = sg::full({}, 0.05).requires_grad_();
    sg::Parameters p = parameters();
    for (int left = 1 + dice_.below(2); left > 0; --left) {
      p = p - lr * sg::grad(objective_at(p, dice_.seed()), p,
                            {.create_graph = true, .allow_unused = true});
    }
    objective_at(p, dice_.seed()).backward();
    stage_.note("the slope for the learning rate", lr.grad());
  }

  /// A tangent for the parameters, through each rank's loss and the mean of their gradients.
  void push_tangents() {
    const auto slopes = [&](const sg::Parameters& at) {
      return sg::grad(objective_at(at, dice_.seed()), at, {.allow_unused = true});
    };
    stage_.note("H v by a tangent",
                sg::jvp(slopes, parameters(), sg::randn_like(parameters())).second);
  }

  void grad_of_view() {
    const sg::Tensor w = dice_.among(parameters().tensors());
    if (!w.requires_grad() || w.dim() == 0) return;
    const auto view = dice_.among<sg::Tensor>(
        {w[1], w.transpose(0, -1), w.slice(-1, 1), w.flatten(), w.detach().requires_grad_()});
    const sg::Tensor loss = stage_.objective([&, dealt = deal()](int rank) {
      Dice dice = dealt(rank);
      return rank > 0 && dice.one_in(3) ? sg::zeros({}) : probe(dice, view);
    });
    const bool again = dice_.one_in(2) && !view.is_leaf();
    const sg::Tensor slope = sg::grad(loss, {view}, {.create_graph = again})[0];
    stage_.note("gradient of a view", slope);
    if (again) {
      stage_.objective([&](int rank) { return sg::sin(mean_square(slope) + rank); }).backward();
    }
  }

  void failing_grad() {
    const int failing = dice_.below(world().size());
    const sg::Tensor loss = stage_.objective([&, dealt = deal()](int rank) {
      Dice dice = dealt(rank);
      return net().loss(dice, rank == failing);
    });
    attempt({"tripped"}, [&] { sg::grad(loss, parameters(), {.allow_unused = true}); });
  }

  void all_reduce() {
    const auto dealt = deal();
    const sg::Tensor total = stage_.all_reduce([&](int rank) {
      Dice dice = dealt(rank);
      return net().forward(dice, net().input(dice).requires_grad_());
    });
    stage_.note("sum", total);
    const auto loss = [&](int rank) {
      Dice dice = dealt(rank + world().size());
      return mean_square(net().forward(dice, total));
    };
    stage_.objective(loss).backward();
  }

  /// Attention over the rows of a team's ranks, which each come by a path of their own, and a
  /// penalty.
  void share_sequence() {
    const int size = dice_.among(group_sizes());
    const bool recomputes = dice_.one_in(2);
    const sg::AttentionOptions options{
        .is_causal = dice_.one_in(2),
        .across = stage_.sharded() ? world().team(size) : sg::Ranks()};
    const auto attend = [options](const sg::Tensor& h) {
      return sg::scaled_dot_product_attention(h, sg::sin(h), h, options);
    };
    std::vector<sg::Tensor> inputs, rows;
    stage_.each_rank([&, dealt = deal()](int rank) {
      Dice dice = dealt(rank);
      const sg::Tensor h =
          net().forward(dice, inputs.emplace_back(net().input(dice).requires_grad_()));
      rows.push_back(sg::tanh(h.slice(0, 0, dice.below(3))));
    });
    // One process plays a team at a time.
    const std::ptrdiff_t played = stage_.sharded() ? 1 : size;
    sg::Tensor loss = sg::zeros({});
    for (auto first = rows.begin(); first != rows.end(); first += played) {
      const sg::Tensor h = sg::cat(std::vector(first, first + played));
      loss = loss + sg::sin(recomputes ? sg::checkpoint(attend, h) : attend(h)).sum();
    }
    for (const sg::Tensor& slope :
         sg::grad(loss, inputs, {.create_graph = true, .allow_unused = true})) {
      if (slope.defined()) loss = loss + mean_square(slope);
    }
    stage_.backward(loss);
  }

 protected:
  RandomDerivatives(std::uint64_t seed, Sharding sharding)
      : dice_(seed), stage_(std::move(sharding)) {}

  virtual const RandomNet& net() const = 0;
  const sg::Parameters& parameters() const { return net().parameters(); }

  /// A loss of a weight and of random numbers.
  static sg::Tensor probe(Dice& dice, const sg::Tensor& w) {
    return mean_square(sg::tanh(w * seeded(w.shape(), dice.seed())) - 1);
  }

  /// Notes whether `work` throws an error that has one of these words, and passes on any other.
  void attempt(std::initializer_list<const char*> words, const std::function<void()>& work) {
    try {
      work();
      stage_.note("no error", sg::Tensor());
    } catch (const sg::Error& error) {
      const auto found = [&](const char* word) { return std::strstr(error.what(), word); };
      if (std::none_of(words.begin(), words.end(), found)) throw;
      stage_.note("an error", sg::Tensor());
    }
  }

  /// A loss on each rank, except that some have nothing to differentiate.
  sg::Tensor objective() {
    return stage_.objective([this, dealt = deal()](int rank) {
      Dice dice = dealt(rank);
      return dice.one_in(5) ? sg::zeros({}) : net().loss(dice);
    });
  }

  Dice dice_;
  Stage stage_;
};

}  // namespace testing
