#include "shardgrad/sharding/world.h"

#include <algorithm>
#include <cstdlib>
#include <exception>

#include "shardgrad/autograd/random/keys.h"
#include "shardgrad/runtime/reporting/fail.h"
#include "shardgrad/sharding/process/device_choice.h"
#include "shardgrad/sharding/process/exits.h"
#include "shardgrad/sharding/tensors/shards.h"

namespace shardgrad {

using namespace detail;

namespace {

std::string_view variable(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

std::optional<double> positive_variable(const char* name) {
  const std::string value(variable(name));
  if (value.empty()) return std::nullopt;
  char* end = nullptr;
  const double number = std::strtod(value.c_str(), &end);
  if (*end != '\0' || !(number > 0)) fail("World: {} is '{}', not a positive number", name, value);
  return number;
}

Communicator::Options communicator_options(const WorldOptions& options) {
  Communicator::Options chosen;
  if (options.communicator) chosen.handle = options.communicator->fortran_handle;
  if (const auto seconds = options.timeout_seconds ? options.timeout_seconds
                                                   : positive_variable("SHARDGRAD_TIMEOUT")) {
    if (!(*seconds > 0)) fail("World: the timeout is {} s, and must be positive", *seconds);
    chosen.timeout = std::chrono::duration<double>(*seconds);
  }
  if (const auto bytes = positive_variable("SHARDGRAD_MESSAGE_BYTES")) {
    chosen.message_bytes = static_cast<std::size_t>(
        std::clamp(*bytes, 8.0, static_cast<double>(chosen.message_bytes)));
  }
  return chosen;
}

std::optional<DeviceType> wanted_device(const WorldOptions& options) {
  const std::string_view name = variable("SHARDGRAD_DEVICE");
  if (options.device || name.empty()) return options.device;
  if (name != "cpu" && name != "cuda") {
    fail("World: SHARDGRAD_DEVICE is '{}', not cpu or cuda", name);
  }
  return name == "cpu" ? DeviceType::Cpu : DeviceType::Cuda;
}

}  // namespace

World::World(const WorldOptions& options) : outer_device_(default_device()) {
  const std::optional<DeviceType> wanted = wanted_device(options);
  std::unique_ptr<Communicator> ranks = Communicator::open(communicator_options(options));
  const Device device = choose_device(*ranks, wanted, options.gpu);
  const int process = ranks->process();
  shards_ =
      std::make_shared<Shards>(std::move(ranks), device, std::string(variable("SHARDGRAD_TRACE")));
  set_default_device(device);
  set_random_rank(process);  // the ranks of sibling Worlds must draw different data too
  watch_exits(shards_->coordinator());
}

World::~World() {
  Coordinator& coordinator = shards_->coordinator();
  // A destructor cannot throw, and the World's own thread may be inside MPI just now.
  if (!coordinator.on_own_thread()) {
    coordinator.ranks().end_job("its World was destroyed by a thread that did not make it");
  }
  // If the others are elsewhere they all throw, naming this rank, so it has nothing to report.
  coordinator.shut_down(std::uncaught_exceptions() > 0 ? "an exception" : nullptr);
  unwatch_exits(coordinator);
  coordinator.disconnect();
  set_default_device(outer_device_);
  if (!Membership::any()) set_random_rank(0);
}

int World::rank() const { return shards_->rank(); }

int World::size() const { return shards_->size(); }

Device World::device() const { return shards_->coordinator().everyone().device; }

WorldStats World::stats() const { return shards_->coordinator().stats(); }

void World::reset_stats() { shards_->coordinator().reset_stats(); }

}  // namespace shardgrad
