// Unsharded graphs on several threads, which share a frozen layer that none has used before, and
// drop each other's tensors. Each must get exactly what it gets alone.

#include <shardgrad/shardgrad.h>

#include <cstdio>
#include <mutex>
#include <thread>

namespace sg = shardgrad;

namespace {

std::mutex mutex;
sg::Tensor handed_over;

std::vector<float> train(const sg::nn::Linear& shared, std::uint64_t seed) {
  sg::Generator generator{seed};
  const sg::Tensor weight = sg::randn({3, 192}, {.requires_grad = true, .generator = &generator});
  sg::optim::AdamW optimizer({{"weight", weight}}, {.lr = 0.01});
  for (int step = 0; step < 10; ++step) {
    const sg::Tensor x = sg::randn({200, 5}, {.requires_grad = true, .generator = &generator});
    const sg::Tensor y = sg::linear(sg::gelu(sg::layer_norm(shared(x), 192)), weight);
    const sg::Tensor dx = sg::grad(y.square().sum(), {x}, {.create_graph = true})[0];
    optimizer.zero_grad();
    dx.norm().backward({.retain_graph = true});
    optimizer.step();
    const std::lock_guard lock(mutex);
    handed_over = dx;
  }
  return weight.to_vector<float>();
}

}  // namespace

int main() {
  const sg::nn::Linear shared(5, 192);
  shared.parameters().requires_grad_(false);
  std::vector<std::vector<float>> results(4);
  std::vector<std::thread> threads;
  threads.reserve(results.size());
  for (std::size_t i = 0; i < results.size(); ++i) {
    threads.emplace_back([&, i] { results[i] = train(shared, i); });
  }
  for (std::thread& thread : threads) thread.join();

  for (std::size_t i = 0; i < results.size(); ++i) {
    if (results[i] == train(shared, i) && results[i] != results[(i + 1) % results.size()]) continue;
    std::printf("thread %zu got other weights than it gets alone\n", i);
    return 1;
  }
  std::puts("every thread got what it gets alone");
}
