// The names for several hosts: group_size, and the stats of traffic and waiting.

#include "expect.h"

void use_later_names() {
  sg::World world({.device = sg::DeviceType::Cpu});
  const sg::Parameters parameters{{"w", counting(3)}};
  EXPECT(sg::resolve_shard_options(parameters, world).group_size == std::optional<int>(1));
  EXPECT(throws([&] { sg::shard(parameters, world, {.group_size = 2}); }));
  sg::shard(parameters, world, {.group_size = 1});
  world.barrier();

  const sg::WorldStats stats = world.stats();
  const std::uint64_t counts = stats.background_rounds + stats.sent_bytes;
  const double seconds = stats.round_wait_seconds + stats.transfer_wait_seconds;
  EXPECT(counts == 0 && seconds > 0);
}
