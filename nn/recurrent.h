#pragma once

#include "shardgrad/nn/module.h"

/// \file
/// Recurrent layers, with PyTorch's names, gates and initial values.
namespace shardgrad::nn {

/// Options of `LSTM` and `GRU`.
struct RecurrentOptions {
  std::int64_t num_layers = 1;  ///< How many are stacked.
  bool bias = true;             ///< Whether there are biases.
  bool batch_first = false;     ///< Whether the input and the output start with the batch.
  double dropout = 0;  ///< The probability of dropping what passes between layers in training.
  bool bidirectional = false;  ///< Whether each layer also runs from the end.
};

/// What `LSTM` and `GRU` have.
class Recurrent : public Module {
 public:
  void visit(Visitor& visitor) override;

  /// The parameters of one layer in one direction.
  struct Cell {
    Tensor weight_ih;  ///< [gates × hidden_size, inputs].
    Tensor weight_hh;  ///< [gates × hidden_size, hidden_size].
    Tensor bias_ih;    ///< [gates × hidden_size], or undefined.
    Tensor bias_hh;    ///< The same.
  };
  /// Each layer's, with the forward direction first.
  std::vector<Cell> cells;

 private:
  friend class LSTM;
  friend class GRU;
  using Tensors = std::vector<Tensor>;
  /// The next state, from the input's and the hidden state's parts of the gates.
  using Step = Tensors (*)(const Tensor& of_input, const Tensor& of_hidden, const Tensors& state);

  Recurrent(const char* name, std::int64_t gates, std::int64_t input_size, std::int64_t hidden_size,
            const RecurrentOptions& options);
  /// The output, and then each part of the last state.
  Tensors run(const Tensor& x, const Tensors& first, Step step) const;
  std::int64_t directions() const { return options_.bidirectional ? 2 : 1; }

  const char* name_;
  std::int64_t input_size_, hidden_size_;
  RecurrentOptions options_;
};

/// Long short-term memory.
class LSTM : public Recurrent {
 public:
  /// What it gives.
  struct Result {
    Tensor output;  ///< The last layer's hidden states: [steps, batch, directions × hidden_size].
    Tensor h_n;     ///< The last hidden states: [layers × directions, batch, hidden_size].
    Tensor c_n;     ///< The last cell states, in the same shape.
  };

  /// All parameters start uniform within ±1 / √hidden_size.
  LSTM(std::int64_t input_size, std::int64_t hidden_size, const RecurrentOptions& options = {})
      : Recurrent("LSTM", 4, input_size, hidden_size, options) {}

  /// Runs over x of [steps, batch, input_size], from these states or else from zeros. All may lack
  /// the batch.
  Result operator()(const Tensor& x, const Tensor& h_0 = {}, const Tensor& c_0 = {}) const;
};

/// Gated recurrent units.
class GRU : public Recurrent {
 public:
  /// What it gives.
  struct Result {
    Tensor output;  ///< As that of `LSTM`.
    Tensor h_n;     ///< As that of `LSTM`.
  };

  /// All parameters start uniform within ±1 / √hidden_size.
  GRU(std::int64_t input_size, std::int64_t hidden_size, const RecurrentOptions& options = {})
      : Recurrent("GRU", 3, input_size, hidden_size, options) {}

  /// Runs as `LSTM` does.
  Result operator()(const Tensor& x, const Tensor& h_0 = {}) const;
};

}  // namespace shardgrad::nn
