// --overwrite, when the disk fills or the job is killed.

#include "trainers/run_folder.h"

#include <fstream>

#include "tests/support/limit.h"
#include "tests/support/scratch.h"
#include "tests/support/testing.h"

namespace {

namespace fs = std::filesystem;
using samples::Files;
using samples::IfTaken;
using testing::SharedScratch;
using testing::world;

const Files kOld{{"config.json", "old"}, {"vocab.txt", "old"}};
const Files kNew{{"config.json", "new"}, {"tokenizer.json", "new"}};

/// Saves a step of a model whose weights are its largest file.
void overwrite(const fs::path& folder, const Files& files, std::int64_t step) {
  const sg::Parameters weights{{"w", sg::nn::parameter(4096)}};
  sg::shard(weights, world());
  sg::optim::SGD optimizer(weights, {.lr = 0.1});
  samples::RunFolder(folder, IfTaken::Overwrite, files, {}, world()).save(step, weights, optimizer);
}

Files contents(const fs::path& folder) {
  Files files;
  world().together([&] {
    for (const fs::path& file : fs::directory_iterator(folder)) {
      std::ifstream bytes(file);
      files[file.filename()].assign(std::istreambuf_iterator<char>(bytes), {});
    }
  });
  return files;
}

void on_rank_0(const std::function<void()>& change) {
  world().together([&] {
    if (world().rank() == 0) change();
  });
}

}  // namespace

TEST_CASE("a model stays whole if there is no room for the one that overwrites it", "[ranks]") {
  const SharedScratch scratch;
  const std::string folder = scratch / "run";
  overwrite(folder, kOld, 1);
  const Files before = contents(folder);
  const Files files = GENERATE(kOld, kNew);
  // These stop the configuration, the optimizer's state and the weights.
  for (const rlim_t room : {1, 10, 10'000}) {
    const std::string error = testing::error_of([&] {
      const testing::Limit limit(RLIMIT_FSIZE, room);
      overwrite(folder, files, 2);
    });
    INFO(room << ": " << error);
    CHECK(error.ends_with("the model that was in " + folder + " is intact"));
    CHECK((contents(folder) == before));
  }
  overwrite(scratch / "fresh", files, 2);
  overwrite(folder, files, 2);
  CHECK((contents(folder) == contents(scratch / "fresh")));
}

TEST_CASE("the next run finds one whole model, wherever a kill stopped a replacement", "[ranks]") {
  const SharedScratch scratch;
  const fs::path folder = scratch / "run";
  const fs::path stored = folder / "new-model.partial";
  overwrite(folder, kOld, 1);
  const Files old_model = contents(folder);
  overwrite(stored, kNew, 2);
  const Files new_model = contents(stored);
  const auto check_resumes = [&](const Files& files, std::int64_t step, const Files& model) {
    CHECK(samples::saved_identity(folder).at("step") == std::to_string(step));
    CHECK(samples::RunFolder(folder, IfTaken::Resume, files, {}, world()).saved_step() == step);
    CHECK((contents(folder) == model));
  };

  SECTION("before the new weights are stored") {
    on_rank_0([&] { fs::remove(stored / "model.safetensors"); });
    check_resumes(kOld, 1, old_model);
  }
  SECTION("while the old files are removed") {
    on_rank_0([&] { fs::remove(folder / "model.safetensors"); });
    check_resumes(kNew, 2, new_model);
  }
  SECTION("while the new files are moved") {
    on_rank_0([&] {
      for (const char* name : {"model.safetensors", "config.json", "vocab.txt"}) {
        fs::remove(folder / name);
      }
      fs::rename(stored / "tokenizer.json", folder / "tokenizer.json");
      fs::rename(stored, folder / "new-model.moving");
    });
    check_resumes(kNew, 2, new_model);
  }
}
