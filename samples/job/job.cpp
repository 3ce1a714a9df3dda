#include "job/job.h"

#include <unistd.h>

#include <array>
#include <cstdlib>
#include <filesystem>

#include "job/limits.h"
#include "job/refuse.h"

namespace samples {

int run_job(int argc, char** argv, Flags& flags, const std::function<void(sg::World&)>& body) {
  std::string device;
  std::int64_t threads = 1;
  flags.choice("--device", device, "Where to run; by default a GPU if every rank has one",
               {"cpu", "cuda"});
  flags.integer("--threads", threads, "CPU threads for each rank", 1, kMostThreads);

  std::optional<sg::World> world;
  std::optional<std::string> help;
  std::exception_ptr at_start;
  try {
    help = flags.parse(argc, argv);
    sg::set_num_threads(static_cast<int>(threads));
    sg::WorldOptions options;
    if (help || device == "cpu") options.device = sg::DeviceType::Cpu;
    if (!help && device == "cuda") options.device = sg::DeviceType::Cuda;
    world.emplace(options);
  } catch (const std::exception&) {
    at_start = std::current_exception();
    // Even a mistake in the flags needs a World, to settle who reports it.
    world.emplace(sg::WorldOptions{.device = sg::DeviceType::Cpu, .timeout_seconds = 60});
  }

  try {
    world->together([&] {
      if (at_start) std::rethrow_exception(at_start);
      if (help) return say(*world, "{}", *help);
      if (world->rank() == 0) {
        fmt::print(stderr, "running on {} with {} rank{}\n",
                   world->device().type == sg::DeviceType::Cpu ? "cpu" : "cuda", world->size(),
                   world->size() == 1 ? "" : "s");
      }
      body(*world);
    });
  } catch (const sg::Error& cause) {
    const std::string program = std::filesystem::path(argv[0]).filename();
    if (world->rank() == 0) fmt::print(stderr, "{}: {}\n", program, cause.what());
    return EXIT_FAILURE;
  }
  return EXIT_SUCCESS;
}

std::string host_name() {
  std::array<char, 256> name{};
  gethostname(name.data(), name.size() - 1);
  return name.data();
}

int ranks_on_host(sg::World& world) {
  const auto hash = static_cast<std::int64_t>(std::hash<std::string_view>()(host_name()));
  const sg::Tensor host = sg::from_vector(std::vector{hash});
  return (world.all_gather(host) == host).sum().item<int>();
}

std::string shortage(const Need& need) {
  if (need.bytes * need.ranks <= need.room) return "";
  const int digits = need.room < 0x1p30 ? 2 : 1;
  return fmt::format("this needs at least {:.{}f} GiB of {}{}, and {} has {:.{}f} GiB; {}",
                     need.bytes * need.ranks / 0x1p30, digits, need.kind,
                     need.ranks > 1 ? fmt::format(" for {} ranks", need.ranks) : "", need.place,
                     need.room / 0x1p30, digits, need.advice);
}

Need device_need(double bytes, std::string advice, sg::World& world) {
  const bool on_cpu = world.device() == sg::Device::cpu();
  return {bytes,
          on_cpu ? ranks_on_host(world) : 1,
          static_cast<double>(sg::memory_capacity(world.device())),
          "memory",
          on_cpu ? "the host" : "the GPU",
          std::move(advice)};
}

void require_memory(double bytes, std::string advice, sg::World& world) {
  const std::string lack = shortage(device_need(bytes, std::move(advice), world));
  if (!lack.empty()) refuse("{}", lack);
}

}  // namespace samples
