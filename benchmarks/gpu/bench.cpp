// Times a step on a GPU, or prices it on the mocks. pytorch_bench.py times the same in PyTorch.

#include <cxxabi.h>
#include <dlfcn.h>

#include <chrono>
#include <map>
#include <regex>

#include "../../tests/cuda/mocks/controls.h"
#include "../median.h"
#include "job/job.h"
#include "workloads.h"

namespace samples::gpu {
namespace {

struct Settings {
  std::string workload;
  std::int64_t steps = 11;
  bool small = false;
  std::string list = "none";
};

using LogTo = decltype(&mocks_log_to);

/// Null unless the World runs on the mocks.
LogTo find_mocks(const sg::World& world) {
  const char* path = std::getenv("SHARDGRAD_CUDA_MODULE");
  if (path == nullptr || world.device().type == sg::DeviceType::Cpu) return nullptr;
  void* module = dlopen(path, RTLD_NOW | RTLD_NOLOAD);
  return module != nullptr ? reinterpret_cast<LogTo>(dlsym(module, "mocks_log_to")) : nullptr;
}

void step(const Workload& work) {
  work.gradients();
  work.update();
  sg::synchronize();
}

std::size_t peak_mib() { return sg::memory_stats().peak_allocated_bytes >> 20; }

void time(const Settings& s, const Workload& work, const sg::World& world) {
  std::vector<double> times;
  for (std::int64_t i = 0; i < s.steps; ++i) {
    const auto start = std::chrono::steady_clock::now();
    step(work);
    const std::chrono::duration<double, std::milli> time = std::chrono::steady_clock::now() - start;
    times.push_back(time.count());
  }
  say(world, "{:20} {:17} {:8.1f} ms {:6} MiB, measured on {}", s.workload, "shardgrad",
      median(times), peak_mib(), world.device().type == sg::DeviceType::Cpu ? "the CPU" : "a GPU");
}

double milliseconds(const std::vector<MockLaunch>& launches) {
  double sum = 0;
  for (const MockLaunch& launch : launches) sum += 1e3 * launch.seconds_on_paper;
  return sum;
}

/// A kernel's type without its namespaces, or a library's name.
std::string name_of(const MockLaunch& launch) {
  static const std::regex scopes(R"((\w+|\(anonymous namespace\))::)");
  const std::unique_ptr<char, decltype(&std::free)> type(
      abi::__cxa_demangle(launch.name, nullptr, nullptr, nullptr), std::free);
  return type ? std::regex_replace(type.get(), scopes, "") : launch.name;
}

void list_kernels(const std::vector<MockLaunch>& launches, const sg::World& world) {
  std::map<std::string, std::vector<MockLaunch>> kernels;
  for (const MockLaunch& launch : launches) kernels[name_of(launch)].push_back(launch);
  std::multimap<double, std::string, std::greater<>> dearest;
  for (const auto& [name, some] : kernels) dearest.emplace(milliseconds(some), name);
  for (const auto& [price, name] : dearest) {
    say(world, "{:9.3f} ms on paper {:6} launches  {}", price, kernels[name].size(), name);
  }
}

void list_launches(const std::vector<MockLaunch>& launches, const sg::World& world) {
  for (const MockLaunch& launch : launches) {
    say(world, "{:9.3f} ms on paper {:12} bytes {:14} operations  {}", milliseconds({launch}),
        launch.bytes, launch.operations, name_of(launch));
  }
}

void price(const Settings& s, const Workload& work, LogTo log_to, const sg::World& world) {
  const auto launches_of = [&](const std::function<void()>& part) {
    struct Log {
      LogTo log_to;
      std::vector<MockLaunch> launches{};
      ~Log() { log_to(nullptr); }
    } log{log_to};
    log_to(&log.launches);
    part();
    return log.launches;
  };
  const std::vector<MockLaunch> gradients = launches_of(work.gradients);
  const std::vector<MockLaunch> update = launches_of(work.update);
  if (s.list == "kernels") list_kernels(gradients, world);
  if (s.list == "launches") list_launches(gradients, world);
  say(world,
      "{:20} {:6} launches {:6} MiB {:8.2f} ms on paper and {:.2f} for the optimizer, estimated on "
      "the mocks",
      s.workload, gradients.size() + update.size(), peak_mib(), milliseconds(gradients),
      milliseconds(update));
}

void run(const Settings& s, sg::World& world) {
  sg::set_allow_tf32(true);
  const Workload work = make_workload(s.workload, s.small, world);
  const LogTo mocks = find_mocks(world);
  if (mocks == nullptr && s.list != "none") {
    throw sg::Error("--list needs the mocks; on a GPU, use a profiler such as nsys");
  }
  // The first step makes the optimizer's state, and a real GPU loads its kernels.
  for (int i = 0; i < (mocks != nullptr ? 1 : 3); ++i) step(work);
  sg::reset_peak_memory();
  mocks != nullptr ? price(s, work, mocks, world) : time(s, work, world);
}

}  // namespace
}  // namespace samples::gpu

int main(int argc, char** argv) {
  samples::gpu::Settings s;
  samples::Flags flags(
      "Prints a training step's median time, and the peak of memory in use. On the mocks of CUDA "
      "it prints the step's launches and their price on paper, which is no measurement.");
  flags.choice("workload", s.workload, "What to train", samples::gpu::workload_names(), true);
  flags.integer("--steps", s.steps, "Timed steps");
  flags.toggle("--small", s.small, "A small model and batch, to try the program out");
  flags.choice("--list", s.list, "On the mocks, also price each of these",
               {"none", "kernels", "launches"});
  return samples::run_job(argc, argv, flags, [&](auto& world) { samples::gpu::run(s, world); });
}
