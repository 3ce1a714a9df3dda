// What a whole job needs: groups, guards against mistakes, other files, and a GPU host's names.

#include <array>
#include <filesystem>
#include <fstream>

#include "expect.h"

namespace {

void use_together(sg::World& world) {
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

void use_groups(sg::World& world) {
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

void use_guards() {
  const sg::WarningHandler before =
      sg::set_warning_handler([](const std::string& message) { throw sg::Error(message); });
  EXPECT(!before && sg::set_warning_handler({}));
  const sg::PerRank meant;

  const sg::Parameters p{{"w", counting(2).requires_grad_()}};
  (p["w"] / 0).sum().backward();
  const sg::nn::ClipOptions options{.error_if_nonfinite = true};
  EXPECT(throws([&] { sg::nn::clip_grad_norm_(p, 1, options); }));

  const std::string path = "guards.safetensors";
  sg::save({{"w", reals({3, 4})}}, path);
  sg::load(p, path, {.verify = false});
  EXPECT(is(p["w"], {3, 4}));
  std::filesystem::remove(path);
}

void use_dlpack_1() {
  const std::array<float, 2> values{1, 2};
  DLManagedTensorVersioned* exported =
      sg::to_dlpack_versioned(sg::borrow_buffer(values.data(), {2}));
  const sg::Tensor again = sg::from_dlpack_versioned(exported);
  EXPECT(again.sum().item<double>() == 3);
  EXPECT(throws([&] { again.zero_(); }));
}

void use_pending_items() {
  const sg::Tensor x = sg::full({}, 3.0);
  const sg::PendingItem pending(x);
  x.zero_();
  EXPECT(pending.get() == 3);
  EXPECT(throws([] { sg::PendingItem(sg::ones(2)).get(); }));
}

void use_folder_updates() {
  {
    sg::FolderUpdate update("updated");
    update.begin({{"config.json", "{}"}});
    sg::save({{"w", reals({3})}}, sg::FolderUpdate::staging("updated") + "/w",
             {.permissions_of = "updated/w"});
    update.commit({"older"});
  }
  sg::FolderUpdate::finish("updated");
  EXPECT(is(sg::read_tensors("updated/w")["w"], {3}) &&
         std::filesystem::exists("updated/config.json"));
  std::filesystem::remove_all("updated");
}

}  // namespace

void use_jobs() {
  sg::World world({.device = sg::DeviceType::Cpu, .gpu = 0});
  if (world.size() > 1) return;
  use_groups(world);
  use_together(world);
  use_guards();
  use_dlpack_1();
  use_pending_items();
  use_folder_updates();
}
