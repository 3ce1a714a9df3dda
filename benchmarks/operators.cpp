// Prints the milliseconds of transforms and scatters, forward and backward, as one JSON line.
// operators.py has the same cases in PyTorch.

#include <chrono>
#include <numeric>

#include "job/job.h"
#include "median.h"

namespace {

namespace sg = shardgrad;
namespace fft = sg::fft;

double milliseconds(const sg::Dims& shape, const sg::TensorFunction& f) {
  const sg::Tensor x = sg::randn(shape).requires_grad_(), g = sg::randn_like(f(x));
  std::vector<double> times;
  while (std::accumulate(times.begin(), times.end(), 0.0) < 200 || times.size() < 5) {
    const auto start = std::chrono::steady_clock::now();
    sg::grad(f(x), {x}, {.grad_outputs = {g}});
    sg::synchronize();
    times.push_back(
        std::chrono::duration<double, std::milli>(std::chrono::steady_clock::now() - start)
            .count());
  }
  return samples::median(times);
}

}  // namespace

int main(int argc, char** argv) {
  samples::Flags flags("Times transforms and scatters. Run it through operators.py.");
  return samples::run_job(argc, argv, flags, [](sg::World& world) {
    std::string line;
    const auto time = [&](const std::string& name, const sg::Dims& shape,
                          const sg::TensorFunction& f) {
      line += fmt::format(R"({}"{}": {})", line.empty() ? "" : ", ", name, milliseconds(shape, f));
    };
    const auto rfft = [](const sg::Tensor& x) { return fft::rfft(x); };
    time("rfft, 4,096", 4096, rfft);
    time("rfft, 64 × 4,096", {64, 4096}, rfft);
    time("rfft, 1,024 × 256", {1024, 256}, rfft);
    time("rfft, 256 × 1,000", {256, 1000}, rfft);
    time("irfft, 1,024 × 256", {1024, 129, 2}, [](const sg::Tensor& x) { return fft::irfft(x); });
    time("fft, 256 × 1,024", {256, 1024, 2}, [](const sg::Tensor& x) { return fft::fft(x); });
    time("fft, 256 × 1,009", {256, 1009, 2}, [](const sg::Tensor& x) { return fft::fft(x); });
    time("rfftn, 64 of 128 × 128", {64, 128, 128}, [](const sg::Tensor& x) {
      return fft::rfftn(x, {.dim = {1, 2}});
    });
    time("rfftn, 64 × 64 × 64", {64, 64, 64}, [](const sg::Tensor& x) { return fft::rfftn(x); });

    const sg::Tensor nodes = sg::randn({10'000, 64});
    const sg::Dims edges{100'000, 64};
    for (const bool rows : {true, false}) {
      const sg::Tensor index =
          sg::randint(0, nodes.size(0), {edges[0], rows ? 1 : edges[1]}).expand(edges);
      const std::string kind = rows ? "rows" : "elements";
      time("scatter_add, " + kind, edges,
           [&](const sg::Tensor& x) { return sg::scatter_add(nodes, 0, index, x); });
      using enum sg::ScatterReduction;
      for (const auto& named : {std::pair("mean", Mean), {"amax", Max}, {"prod", Prod}}) {
        time(fmt::format("scatter_reduce {}, {}", named.first, kind), edges,
             [&](const sg::Tensor& x) {
               return sg::scatter_reduce(nodes, 0, index, x, named.second);
             });
      }
    }
    samples::say(world, "{{{}}}", line);
  });
}
