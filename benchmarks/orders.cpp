// Prints what each order of derivative costs in memory and time, as a table. Each way that saves
// memory stands beside the plain ops that it replaces.

#include <fmt/format.h>
#include <shardgrad/shardgrad.h>

#include <algorithm>
#include <chrono>
#include <functional>

namespace sg = shardgrad;

namespace {

using Tensors = std::vector<sg::Tensor>;
using Computation = std::function<sg::Tensor(const Tensors&)>;

constexpr std::int64_t kLength = 2048;

/// As in a gradient penalty: every order but the last is taken for the first `inputs` of x, and
/// its squares join the loss. The last is taken for all of x.
void differentiate(const Computation& f, const Tensors& x, std::ptrdiff_t inputs, int order) {
  sg::Tensor loss = f(x).square().mean();
  for (int done = 1; done < order; ++done) {
    const Tensors wanted(x.begin(), x.begin() + inputs);
    for (const sg::Tensor& slope : sg::grad(loss, wanted, {.create_graph = true})) {
      loss = loss + slope.square().mean();
    }
  }
  sg::grad(loss, x);
}

/// The allocator's peak beyond x, and the least of three times.
void print_row(const char* name, const Computation& f, const Tensors& x, std::ptrdiff_t inputs) {
  using Clock = std::chrono::steady_clock;
  fmt::print("| {} |", name);
  for (const int order : {1, 2, 3}) {
    Clock::duration least = Clock::duration::max();
    std::size_t peak = 0;
    for (int repeat = 0; repeat < 3; ++repeat) {
      const std::size_t before = sg::memory_stats().allocated_bytes;
      sg::reset_peak_memory();
      const Clock::time_point start = Clock::now();
      differentiate(f, x, inputs, order);
      sg::synchronize();
      least = std::min(least, Clock::now() - start);
      peak = sg::memory_stats().peak_allocated_bytes - before;
    }
    fmt::print(" {:.0f} MiB, {:.2f} s |", static_cast<double>(peak) / 0x1p20,
               std::chrono::duration<double>(least).count());
  }
  fmt::print("\n");
}

sg::Tensor leaf(const sg::Dims& shape) { return sg::randn(shape).requires_grad_(); }

void attention() {
  const Tensors qkv{leaf({1, 4, kLength, 32}), leaf({1, 4, kLength, 32}),
                    leaf({1, 4, kLength, 32})};
  const sg::Tensor future = sg::arange(kLength).unsqueeze(1) < sg::arange(kLength);
  const auto formula = [&](const Tensors& x) {
    const sg::Tensor scores = (x[0] / std::sqrt(32)).matmul(x[1].transpose(2, 3));
    return scores.masked_fill(future, -INFINITY).softmax(-1).matmul(x[2]);
  };
  const auto fused = [](const Tensors& x) {
    return sg::scaled_dot_product_attention(
        x[0], x[1], x[2], {.attn_mask = x.size() > 3 ? x[3] : sg::Tensor(), .is_causal = true});
  };
  print_row("attention in plain ops", formula, qkv, 3);
  print_row("`scaled_dot_product_attention`", fused, qkv, 3);
  print_row("the same with a learned mask", fused, {qkv[0], qkv[1], qkv[2], leaf(kLength)}, 3);
}

void blocks() {
  std::vector<sg::nn::Sequential> layers;
  Tensors x{leaf({kLength, 32})};
  for (int i = 0; i < 32; ++i) {
    layers.emplace_back(sg::nn::LayerNorm(32), sg::nn::Linear(32, 256), sg::gelu,
                        sg::nn::Linear(256, 32));
    for (const auto& [name, parameter] : layers.back().parameters()) x.push_back(parameter);
  }
  for (const bool recomputed : {false, true}) {
    const auto model = [&](const Tensors& in) {
      sg::Tensor h = in[0];
      for (const sg::nn::Sequential& layer : layers) {
        const auto block = [&layer](const sg::Tensor& t) { return t + layer(t); };
        h = recomputed ? sg::checkpoint(block, h) : block(h);
      }
      return h;
    };
    print_row(recomputed ? "the same, each a `checkpoint`" : "32 blocks", model, x, 1);
  }
}

void losses() {
  const Tensors x{leaf({kLength, 128}), leaf({32768, 128})};
  const sg::Tensor labels = sg::randint(0, 32768, kLength);
  print_row(
      "`cross_entropy` of `linear`",
      [&](const Tensors& in) { return sg::cross_entropy(sg::linear(in[0], in[1]), labels); }, x, 1);
  print_row(
      "`linear_cross_entropy`",
      [&](const Tensors& in) { return sg::linear_cross_entropy(in[0], in[1], labels); }, x, 1);
}

}  // namespace

int main() {
  fmt::print("| | first order | second | third |\n|---|---|---|---|\n");
  attention();
  blocks();
  losses();
}
