// What forward mode, Laplacians, per-sample clipping and unrolled steps cost, each beside the plain
// way. pytorch_laplacian.py has the Laplacian in PyTorch.

#include <algorithm>
#include <chrono>
#include <cmath>

#include "job/job.h"
#include "language_models.h"
#include "trainers/gpt2_shape.h"

namespace sg = shardgrad;
using sg::Parameters;
using sg::Tensor;
using sg::models::CausalLM;

namespace {

struct Way {
  std::string name;
  std::function<void()> run;
};

/// Runs the ways in turn, again and again. It prints each one's least time, its ratio to the
/// first's, and the allocator's peak beyond what was in use.
void compare(const sg::World& world, const std::vector<Way>& ways, std::int64_t repeats) {
  std::vector<double> times(ways.size(), INFINITY);
  std::vector<std::size_t> peaks(ways.size());
  for (std::int64_t repeat = 0; repeat < repeats; ++repeat) {
    for (std::size_t i = 0; i < ways.size(); ++i) {
      ways[i].run();  // so that the allocator has blocks of its sizes, as it has in a loop
      const std::size_t before = sg::memory_stats().allocated_bytes;
      sg::reset_peak_memory();
      const auto start = std::chrono::steady_clock::now();
      ways[i].run();
      sg::synchronize();
      const std::chrono::duration<double, std::milli> time =
          std::chrono::steady_clock::now() - start;
      times[i] = std::min(times[i], time.count());
      peaks[i] = sg::memory_stats().peak_allocated_bytes - before;
    }
  }
  for (std::size_t i = 0; i < ways.size(); ++i) {
    samples::say(world, "| {} | {:.0f} ms | {:.2f} | {:.0f} MiB |", ways[i].name, times[i],
                 times[i] / times[0], static_cast<double>(peaks[i]) / 0x1p20);
  }
}

std::vector<Way> tangents(std::int64_t layers) {
  const CausalLM model = CausalLM::from_config(samples::llama_config(layers));
  const Tensor ids = sg::randint(0, model.config().vocab_size, {1, 513});
  const Parameters direction = sg::randn_like(model.parameters());
  const auto loss = [=](const Parameters& p) {
    return sg::with_parameters(model, p).loss(ids, ids);
  };
  return {{fmt::format("a forward pass of {} layers", layers),
           [=] {
             const sg::NoGrad unrecorded;
             model.loss(ids, ids);
           }},
          {"its `jvp` for all parameters", [=] {
             const sg::NoGrad unrecorded;
             sg::jvp(loss, model.parameters(), direction);
           }}};
}

std::vector<Way> laplacians(std::int64_t layers, std::int64_t width, std::int64_t rows) {
  std::vector<sg::nn::Linear> hidden;
  hidden.reserve(layers);
  for (std::int64_t i = 0; i < layers; ++i) hidden.emplace_back(i == 0 ? 100 : width, width);
  const auto net = [hidden, last = sg::nn::Linear(width, 1)](Tensor h) {
    for (const sg::nn::Linear& layer : hidden) h = sg::tanh(layer(h));
    return last(h);
  };
  const Tensor points = sg::randn({rows, 100});
  const auto by_loop = [=] {
    const Tensor x = points.detach().requires_grad_();
    const Tensor slope = sg::grad(net(x).sum(), {x}, {.create_graph = true})[0];
    Tensor sum = sg::zeros(x.size(0));
    for (std::int64_t k = 0; k < x.size(1); ++k) {
      sum = sum + sg::grad(slope.select(1, k).sum(), {x}, {.create_graph = true})[0].select(1, k);
    }
    sum.square().mean().backward();
  };
  return {
      {"a `grad` for each of 100 dimensions", by_loop},
      {"`laplacian`", [=] { sg::laplacian(net, points).laplacian.square().mean().backward(); }}};
}

std::vector<Way> clipping(sg::World& world) {
  const samples::Gpt2Shape small{
      .vocabulary = 256, .context = 256, .layers = 6, .width = 384, .heads = 6};
  const CausalLM model = CausalLM::from_config(small.json(), {.dropout = 0});
  const Parameters p = model.parameters();
  sg::shard(p, world);
  const auto optimizer = std::make_shared<sg::optim::AdamW>(p);
  const Tensor ids = sg::randint(0, 256, {4, 257});
  return {{"a step of `gpt-small`",
           [=] {
             model.loss(ids, ids).backward();
             optimizer->step();
             optimizer->zero_grad();
           }},
          {"with `clipped_grad_sum`", [=] {
             const Tensor losses = model.loss(ids, ids, {.reduction = sg::Reduction::None}).mean(1);
             p.set_grads(sg::clipped_grad_sum(losses, p, 1));
             optimizer->step();
             optimizer->zero_grad();
           }}};
}

/// Each run makes its own model of 64 MiB, so that the peak counts that too.
std::vector<Way> unrolling(sg::World& world) {
  const auto run = [&world](bool by_hand) {
    Parameters p;
    for (int i = 0; i < 16; ++i) p.add(std::to_string(i), sg::nn::Linear(1024, 1024).parameters());
    sg::shard(p, world, {.unit_bytes = 0});
    const auto loss = [](const Parameters& at, std::int64_t /*step*/) {
      Tensor h = sg::randn({4, 1024});
      for (std::size_t i = 0; i < at.size(); i += 2) {
        h = h + sg::tanh(sg::linear(h, at[i], at[i + 1]));
      }
      return h.square().mean();
    };
    const Tensor lr = sg::full({}, 1e-3).requires_grad_();
    const sg::optim::AdamW optimizer(p);
    Parameters trained = by_hand ? p : optimizer.unroll(20, loss, {{"lr", lr}});
    for (int step = 0; by_hand && step < 20; ++step) {
      trained = trained - lr * sg::grad(loss(trained, step), trained, {.create_graph = true});
    }
    sg::grad(loss(trained, 0), {lr});
  };
  return {{"20 steps of `p - lr * g`", [=] { run(true); }},
          {"20 steps of AdamW by `unroll`", [=] { run(false); }}};
}

}  // namespace

int main(int argc, char** argv) {
  std::string what;
  std::int64_t repeats = 7;
  std::int64_t layers = 0;
  std::int64_t width = 128;
  std::int64_t points = 256;
  samples::Flags flags("Compares ways to take derivatives.");
  flags.choice("what", what, "The comparison", {"jvp", "laplacian", "clipping", "unroll"}, true);
  flags.integer("--repeats", repeats, "How often each way is timed");
  flags.integer("--layers", layers, "The depth: by default 30 for jvp, and 4 for laplacian", 0,
                1000);
  flags.integer("--width", width, "That of the Laplacian's hidden layers");
  flags.integer("--points", points, "How many points the Laplacian has");
  return samples::run_job(argc, argv, flags, [&](sg::World& world) {
    compare(world,
            what == "jvp"         ? tangents(layers > 0 ? layers : 30)
            : what == "laplacian" ? laplacians(layers > 0 ? layers : 4, width, points)
            : what == "clipping"  ? clipping(world)
                                  : unrolling(world),
            repeats);
  });
}
