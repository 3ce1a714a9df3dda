#include "job/job.h"

#include <algorithm>
#include <cstdlib>
#include <filesystem>

namespace samples {
namespace {

/// Brings all ranks together after the body, and prints the error that came first.
///
/// If only some ranks threw, their meeting here makes the rest throw a mismatch and follow. So the
/// cause lies with those that needed the most attempts.
int conclude(sg::World& world, const std::string& program,
             const std::optional<std::string>& error) {
  constexpr int most_attempts = 4;
  for (int attempt = 1; attempt <= most_attempts; ++attempt) {
    std::vector<std::int64_t> attempts(world.size());
    attempts[world.rank()] = error ? attempt : 0;
    try {
      // No sample has a collective of this shape, so this one cannot be taken for another.
      const sg::Tensor own = sg::from_vector(attempts, {1, 1, 1, 1, 1, world.size()});
      attempts = world.all_reduce(own).to_vector<std::int64_t>();
    } catch (const sg::Error&) {
      continue;
    }
    const auto [fewest, most] = std::minmax_element(attempts.begin(), attempts.end());
    if (*most == 0 && attempt == 1) return EXIT_SUCCESS;
    if (std::find(attempts.begin(), attempts.end(), *most) - attempts.begin() == world.rank()) {
      fmt::print(stderr, "{}: {}{}\n", program,
                 *fewest == *most ? "" : fmt::format("on rank {}: ", world.rank()),
                 error.value_or("the ranks ended at different points"));
    }
    return EXIT_FAILURE;
  }
  fmt::print(stderr, "{}: on rank {}: {}\n", program, world.rank(),
             error.value_or("lost the others"));
  return EXIT_FAILURE;
}

}  // namespace

int run_job(int argc, char** argv, Flags& flags, const std::function<void(sg::World&)>& body) {
  std::string device;
  std::int64_t threads = 1;
  flags.choice("--device", device, "Where to run; by default a GPU if every rank has one",
               {"cpu", "cuda"});
  flags.integer("--threads", threads, "CPU threads for each rank");

  std::optional<sg::World> world;
  std::optional<std::string> error;
  try {
    const std::optional<std::string> help = flags.parse(argc, argv);
    sg::set_num_threads(static_cast<int>(std::min<std::int64_t>(threads, INT32_MAX)));
    sg::WorldOptions options;
    if (help || device == "cpu") options.device = sg::DeviceType::Cpu;
    if (!help && device == "cuda") options.device = sg::DeviceType::Cuda;
    world.emplace(options);
    if (help) {
      say(*world, "{}", *help);
    } else {
      if (world->rank() == 0) {
        fmt::print(stderr, "running on {} with {} rank{}\n",
                   world->device().type == sg::DeviceType::Cpu ? "cpu" : "cuda", world->size(),
                   world->size() == 1 ? "" : "s");
      }
      body(*world);
    }
  } catch (const std::exception& cause) {
    error = cause.what();
  }
  // Even a mistake in the flags needs a World, to settle who reports it.
  if (!world) world.emplace(sg::WorldOptions{.device = sg::DeviceType::Cpu, .timeout_seconds = 60});
  return conclude(*world, std::filesystem::path(argv[0]).filename(), error);
}

}  // namespace samples
