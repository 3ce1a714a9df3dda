#include "shardgrad/nn/recurrent.h"

#include <cmath>

#include "shardgrad/autograd/engine/tensor_impl.h"
#include "shardgrad/autograd/ops/activation.h"
#include "shardgrad/autograd/ops/arithmetic.h"
#include "shardgrad/autograd/ops/create.h"
#include "shardgrad/autograd/ops/join.h"
#include "shardgrad/autograd/ops/matmul.h"
#include "shardgrad/autograd/ops/parts/pointwise.h"
#include "shardgrad/autograd/ops/random.h"
#include "shardgrad/autograd/ops/rearrange.h"
#include "shardgrad/autograd/ops/view.h"
#include "shardgrad/nn/init.h"
#include "shardgrad/runtime/reporting/fail.h"

namespace shardgrad::nn {

using detail::fail;
using detail::widened;

Recurrent::Recurrent(const char* name, std::int64_t gates, std::int64_t input_size,
                     std::int64_t hidden_size, const RecurrentOptions& options)
    : name_(name), input_size_(input_size), hidden_size_(hidden_size), options_(options) {
  constexpr std::int64_t kMostLayers = 1 << 16;
  if (input_size < 1 || hidden_size < 1 || options.num_layers < 1 ||
      options.num_layers > kMostLayers) {
    fail("{}: it needs positive sizes and 1 to {} layers, not {}, {} and {}", name, kMostLayers,
         input_size, hidden_size, options.num_layers);
  }
  if (!(options.dropout >= 0 && options.dropout <= 1)) {
    fail("{}: the dropout probability {} is not between 0 and 1", name, options.dropout);
  }
  const std::int64_t rows = detail::checked_count(name, {gates, hidden_size});
  const double bound = 1 / std::sqrt(static_cast<double>(hidden_size));
  const auto drawn = [&](const Dims& shape) {
    return init::uniform_(parameter(shape), -bound, bound);
  };
  for (std::int64_t i = 0; i < options.num_layers * directions(); ++i) {
    cells.push_back({drawn({rows, i < directions() ? input_size : directions() * hidden_size}),
                     drawn({rows, hidden_size}), options.bias ? drawn(rows) : Tensor(),
                     options.bias ? drawn(rows) : Tensor()});
  }
}

void Recurrent::visit(Visitor& visitor) {
  for (std::int64_t i = 0; i < std::ssize(cells); ++i) {
    const std::string ending =
        "_l" + std::to_string(i / directions()) + (i % directions() == 1 ? "_reverse" : "");
    visitor("weight_ih" + ending, cells[i].weight_ih);
    visitor("weight_hh" + ending, cells[i].weight_hh);
    visitor("bias_ih" + ending, cells[i].bias_ih);
    visitor("bias_hh" + ending, cells[i].bias_hh);
  }
}

Recurrent::Tensors Recurrent::run(const Tensor& x, const Tensors& first, Step step) const {
  const std::size_t rank = detail::floating_array_of(name_, x).rank();
  const std::int64_t time = rank == 3 && options_.batch_first ? 1 : 0;
  if (rank < 2 || rank > 3 || x.size(-1) != input_size_ || x.size(time) == 0) {
    fail("{}: {} is not [{}, {}], with or without the batch, and with at least one step", name_,
         x.shape(), options_.batch_first ? "batch, steps" : "steps, batch", input_size_);
  }
  Dims of_state{std::ssize(cells), hidden_size_};
  if (rank == 3) of_state.insert(1, x.size(1 - time));
  std::vector<Tensors> states;  // for each part, each cell's
  for (const Tensor& part : first) {
    if (part.defined() && (part.shape() != of_state || part.dtype() != x.dtype())) {
      fail("{}: a first state is {} of {}, and must be {} of {}", name_, part.dtype(), part.shape(),
           x.dtype(), of_state);
    }
    states.push_back(
        unbind(widened(name_, part.defined() ? part : zeros(of_state, {x.dtype(), x.device()}))));
  }

  // In bfloat16 only the products round, since a state would lose its small steps.
  const auto project = [&](const Tensor& v, const Tensor& weight, const Tensor& bias) {
    return widened(name_, linear(v.to(x.dtype()), weight, bias));
  };
  const auto sweep = [&](const Tensor& input, std::size_t index, bool reversed) {
    const Cell& cell = cells[index];
    Tensors outputs = unbind(project(input, cell.weight_ih, cell.bias_ih), time);
    Tensors state;
    for (const Tensors& part : states) state.push_back(part[index]);
    for (std::size_t i = 0; i < outputs.size(); ++i) {
      Tensor& now = outputs[reversed ? outputs.size() - 1 - i : i];
      state = step(now, project(state[0], cell.weight_hh, cell.bias_hh), state);
      now = state[0];
    }
    for (std::size_t i = 0; i < state.size(); ++i) states[i][index] = state[i];
    return stack(outputs, time);
  };
  Tensor y = x;
  for (std::size_t i = 0; i + directions() <= cells.size(); i += directions()) {
    if (i > 0) y = dropout(y, options_.dropout, is_training());
    y = options_.bidirectional ? cat({sweep(y, i, false), sweep(y, i + 1, true)}, -1)
                               : sweep(y, i, false);
  }
  Tensors results{y.to(x.dtype())};
  for (const Tensors& part : states) results.push_back(stack(part).to(x.dtype()));
  return results;
}

LSTM::Result LSTM::operator()(const Tensor& x, const Tensor& h_0, const Tensor& c_0) const {
  const Tensors all =
      run(x, {h_0, c_0}, [](const Tensor& of_input, const Tensor& of_hidden, const Tensors& state) {
        const Tensors gates = chunk(of_input + of_hidden, 4, -1);  // input, forget, cell and output
        const Tensor c = sigmoid(gates[1]) * state[1] + sigmoid(gates[0]) * tanh(gates[2]);
        return Tensors{sigmoid(gates[3]) * tanh(c), c};
      });
  return {all[0], all[1], all[2]};
}

GRU::Result GRU::operator()(const Tensor& x, const Tensor& h_0) const {
  const Tensors all =
      run(x, {h_0}, [](const Tensor& of_input, const Tensor& of_hidden, const Tensors& state) {
        const Tensors a = chunk(of_input, 3, -1),
                      b = chunk(of_hidden, 3, -1);  // reset, update and new
        return Tensors{
            lerp(tanh(a[2] + sigmoid(a[0] + b[0]) * b[2]), state[0], sigmoid(a[1] + b[1]))};
      });
  return {all[0], all[1]};
}

}  // namespace shardgrad::nn
