// The names that a whole job needs: together, resolve_shard_options and save_bytes.

#include <filesystem>
#include <fstream>

#include "expect.h"

void use_later_names() {
  sg::World world({.device = sg::DeviceType::Cpu});
  int calls = 0;
  world.together([&] { ++calls; });
  EXPECT(calls == 1);
  EXPECT(throws([&] { world.together([] { throw 1; }); }));

  const sg::ShardOptions options =
      sg::resolve_shard_options({{"w", counting(3)}}, world, {.unit_bytes = 8});
  EXPECT(options.unit_bytes == 8U && options.gather_budget && options.gradient_budget);

  const std::string path = "saved-bytes.txt";
  sg::save_bytes("word", path);
  std::string read;
  std::ifstream(path) >> read;
  EXPECT(read == "word");
  std::filesystem::remove(path);
}
