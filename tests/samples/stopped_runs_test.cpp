// Runs that a released version stopped.

#include "tests/samples/support/workplace.h"

namespace fs = std::filesystem;

TEST_CASE("a run that a release stopped goes on as it would have there") {
  const std::map<std::string, std::string> commands{
      // The first release took JSON lines for plain text.
      {"bytes", "train_gpt --data old/text.jsonl --layers 1 --width 8 --heads 2 --seq-len 8"},
      {"gpt2", "train_gpt --data old/text.txt --model gpt2 --seq-len 8 --dropout 0.1"},
      {"distilbert", "train_classifier --data old/labelled.tsv --model distilbert"},
      {"digests", "train_gpt --data old/text.jsonl --layers 1 --width 8 --heads 2 --seq-len 8"},
      {"pairs",
       "train_gpt --data old/pairs.jsonl --layers 1 --width 8 --heads 2 --seq-len 32 --dropout "
       "0.1"},
      {"adapter", "train_gpt --data old/text.txt --model gpt2 --seq-len 8 --lora-rank 2"}};
  const testing::Workplace place;
  fs::copy(fs::path(SHARDGRAD_TESTS_DIR) / "compatibility" / "stopped-runs", place / "old",
           fs::copy_options::recursive);
  for (const auto& [name, command] : commands) {
    INFO(command);
    place.run(fmt::format("{} --global-batch 5 --steps 6 --warm-up 2 --lr 0.01 --grad-penalty 0.1 "
                          "--out old/{} --resume --metrics {}.metrics",
                          command, name, name),
              2);
    CHECK(place.said("resuming after step 3 of 6"));
    CHECK(testing::distance(place.losses(name + ".metrics"),
                            place.losses("old/" + name + ".metrics").slice(0, 3)) < 1e-5);
  }
}

TEST_CASE("a new model starts with the weights and the batches that version 0.1.0 gave it") {
  const testing::Workplace place;
  fs::create_directory_symlink(fs::path(SHARDGRAD_TESTS_DIR) / "compatibility" / "stopped-runs",
                               place / "old");
  place.run(
      "train_gpt --data old/text.jsonl --data-format text --layers 1 --width 8 --heads 2 "
      "--seq-len 8 --global-batch 5 --steps 6 --warm-up 2 --lr 0.01 --grad-penalty 0.1 --metrics "
      "m");
  CHECK(testing::distance(place.losses("m"), place.losses("old/bytes.metrics")) < 1e-5);
}
