// The trainers, run as a user would run them: on any number of ranks, and with bad input.

#include <zlib.h>

#include <map>

#include "tests/samples/support/workplace.h"

namespace {

using samples::Json;
using testing::Workplace;

// Seven sequences divide evenly among neither 2 nor 3 ranks.
const std::string kTrainGpt =
    "train_gpt --data text --layers 2 --width 16 --heads 2 --seq-len 8 --global-batch 7 --steps 20 "
    "--lr 0.1 ";

std::size_t occurrences(const std::string& text, const std::string& part) {
  std::size_t count = 0;
  for (auto at = text.find(part); at != std::string::npos; at = text.find(part, at + 1)) ++count;
  return count;
}

/// IDX files of 3 × 3 images, whose class is the row that is bright. One of each pair is gzipped.
void write_images(const Workplace& place) {
  constexpr char count = 60;
  std::string images{0, 0, 8, 3, 0, 0, 0, count, 0, 0, 0, 3, 0, 0, 0, 3};
  std::string labels{0, 0, 8, 1, 0, 0, 0, count};
  for (int i = 0; i < count; ++i) {
    labels += static_cast<char>(i % 3);
    for (int pixel = 0; pixel < 9; ++pixel) {
      images += static_cast<char>((pixel / 3 == i % 3 ? 150 : 0) + (i * 31 + pixel * 17) % 100);
    }
  }
  for (const std::string part : {"train", "t10k"}) {
    place.write(part + "-labels-idx1-ubyte", labels);
    gzFile file = gzopen((place / (part + "-images-idx3-ubyte.gz")).c_str(), "wb");
    gzwrite(file, images.data(), images.size());
    gzclose(file);
  }
}

}  // namespace

TEST_CASE("train_gpt's losses stay as they are when it offloads, or shares its sequences") {
  const Workplace place;
  std::string lines;
  for (int i = 0; i < 30; ++i) {
    lines +=
        Json{{"prompt", std::string(1 + i % 5, 'a')}, {"completion", std::to_string(i * i * i)}}
            .dump() +
        "\n";
  }
  place.write("pairs.jsonl", lines);
  const auto losses = [&](const std::string& flags, int ranks) {
    place.run(kTrainGpt +
                  "--data pairs.jsonl --seq-len 16 --steps 4 --global-batch 3 --grad-penalty 5 "
                  "--metrics metrics " +
                  flags,
              ranks);
    return place.losses("metrics");
  };
  const sg::Tensor plain = losses("", 1);
  CHECK(testing::distance(losses("--offload .", 1), plain) == 0);
  // One team has no rows for its second micro-batch.
  CHECK(testing::distance(
            losses("--context-ranks 2 --accum 2 --recompute --group-size 2 --offload .", 4),
            plain) < 1e-4);
  CHECK(testing::distance(losses("--context-ranks 3 --packing off", 3), plain) < 1e-4);

  place.check_refused(kTrainGpt + "--context-ranks 2", "--context-ranks 2 does not divide");
  place.check_refused(kTrainGpt + "--offload cpu", "there is no folder 'cpu'");
  const std::string vast = kTrainGpt + "--layers 4000 --width 8192 ";
  place.check_refused(vast, "add --offload FOLDER");
  place.run(vast + "--offload . --dry-run");
  CHECK((place.said("and on disk, in .:") && place.said("it does not fit")));
}

TEST_CASE("train_gpt's losses depend on neither the ranks, the micro-batches nor the budget") {
  const Workplace place;
  const auto losses = [&](const std::string& flags, int ranks) {
    place.run(kTrainGpt + flags + " --metrics metrics", ranks);
    return place.losses("metrics");
  };
  const sg::Tensor plain = losses("", 1);
  REQUIRE(plain.numel() == 21);
  CHECK(plain[19].item<double>() < plain[0].item<double>() - 1);
  CHECK((losses("--accum 3", 2) - plain).abs().amax().item<double>() < 1e-4);

  const sg::Tensor penalised = losses("--grad-penalty 0.5", 1);
  // The held-out loss has no penalty in it, so it differs only if the weights do.
  CHECK(std::abs((penalised - plain)[20].item<double>()) > 0.01);
  const sg::Tensor on_three = losses("--grad-penalty 0.5 --accum 2 --gather-budget 0", 3);
  CHECK((on_three - penalised).abs().amax().item<double>() < 1e-4);
  CHECK(testing::distance(losses("--grad-penalty 0.5 --accum 2 --gather-budget 0", 3), on_three) ==
        0);

  const std::string dropping = "--grad-penalty 0.5 --dropout 0.1 ";
  CHECK(testing::distance(losses(dropping + "--recompute", 2), losses(dropping, 2)) < 1e-4);
}

TEST_CASE("a rank may get no sequence at all") {
  const Workplace place;
  place.run(kTrainGpt + "--global-batch 2 --steps 3 --metrics one");
  place.run(kTrainGpt + "--global-batch 2 --steps 3 --metrics three", 3);
  CHECK(testing::distance(place.losses("three"), place.losses("one")) < 1e-5);
  CHECK(occurrences(place.read("out"), "held-out loss") == 1);
  CHECK(occurrences(place.read("out"), "\r") == 0);
}

TEST_CASE("a mistake gets one message for the whole job") {
  const Workplace place;
  place.write("nothing", "");
  place.write("short", "too short");
  const std::map<std::string, std::string> causes{
      {"--data absent", "No such file"},
      {"--data nothing", "nothing is empty"},
      {"--data short", "short is too short"},
      {"--layer 3", "unknown argument '--layer'"},
      {"--heads 3", "among 3 heads"},
      {"--lr nan", "'nan' is not a number"},
      // Only rank 0 opens this file.
      {"--metrics absent/file", "cannot write absent/file"}};
  for (const auto& [flags, cause] : causes) {
    CHECK(!Workplace::succeeds(place.start(kTrainGpt + flags, 2)));
    INFO(flags << "\n" << place.read("err"));
    CHECK(occurrences(place.read("err"), cause) == 1);
    CHECK(occurrences(place.read("err"), "train_gpt:") == 1);
  }
}

TEST_CASE("train_mlp learns from IDX files, and refuses broken ones and bad flags") {
  const Workplace place;
  write_images(place);
  const std::string command = "train_mlp --data . --hidden 8-8 --global-batch 10 --lr 0.02 ";
  place.run(command + "--grad-penalty 0.1", 2);
  CHECK(occurrences(place.read("out"), "test accuracy 100.00%") == 1);
  place.check_refused(command + "--lr 1e30", "lower --lr");
  place.check_refused(command + "--hidden 8,x", "'8,x' is not a list of widths");

  const std::string labels = place.read("train-labels-idx1-ubyte");
  place.write("train-labels-idx1-ubyte", labels.substr(0, 20));
  place.check_refused(command, "promises 60 values, and it holds 12");
  place.write("train-labels-idx1-ubyte", "these are not labels");
  place.check_refused(command, "is not an IDX file");
  place.write("train-images-idx3-ubyte.gz", place.read("t10k-images-idx3-ubyte.gz").substr(0, 40));
  place.check_refused(command, "unexpected end of file");
}

TEST_CASE("train_mlp refuses test images that are unlike the training images") {
  const Workplace place;
  write_images(place);
  const std::string command = "train_mlp --data . --hidden 8";
  std::string labels = place.read("t10k-labels-idx1-ubyte");
  labels.back() = 7;
  place.write("t10k-labels-idx1-ubyte", labels);
  place.check_refused(command, "test image 60 has the label 7, which no training image has");
  labels.back() = 9;  // So 7 is below the greatest label.
  place.write("train-labels-idx1-ubyte", labels);
  place.check_refused(command, "test image 60 has the label 7");

  const std::string header{0, 0, 8, 3, 0, 0, 0, 60, 0, 0, 0, 1, 0, 0, 0, 9};
  place.write("t10k-images-idx3-ubyte", header + std::string(540, 'x'));
  place.check_refused(command, "are 3 × 3 pixels, but the test images 1 × 9");
  place.write("t10k-images-idx3-ubyte", header + std::string(541, 'x'));
  place.check_refused(command, "is too long");
  place.write("t10k-images-idx3-ubyte", header.substr(0, 4) + std::string(12, '\xff'));
  place.check_refused(command, "over the limit of half this host's memory");
}

TEST_CASE("sizes past a limit, or past the host's memory, are refused before they take any") {
  const Workplace place;
  write_images(place);
  const std::string gpt = kTrainGpt + "--device cpu ";
  const std::string mlp = "train_mlp --data . --device cpu ";
  const std::map<std::string, std::string> causes{
      {gpt + "--layers 1000000000", "--layers: '1000000000' is not an integer from 1 to 10000"},
      {gpt + "--width 4611686018427387904", "from 1 to 16777216"},
      {gpt + "--global-batch 1000000000000", "from 1 to 16777216"},
      {gpt + "--steps 99999999999999999999", "from 0 to 9223372036854775807"},
      {gpt + "--layers 10000 --width 16777216 --dry-run", "parameters, over the limit of 1e+13"},
      {gpt + "--width 500000", "GiB of memory, and the host has"},
      {gpt + "--width 1024 --seq-len 200 --global-batch 16777216", "raise --accum"},
      {mlp + "--hidden 1000000000", "widths from 1 to 16777216"},
      {mlp + "--hidden 16777216-16777216", "lower --hidden"}};
  for (const auto& [command, cause] : causes) place.check_refused(command, cause);
  CHECK(!Workplace::succeeds(place.start(gpt + "--width 500000", 2)));
  CHECK(occurrences(place.read("err"), "GiB of memory for 2 ranks") == 1);
}

TEST_CASE("a trace has every rank's kernels and waits, and each gather's cause") {
  const Workplace place;
  setenv("SHARDGRAD_TRACE", "trace", 1);
  place.run(kTrainGpt + "--steps 2 --gather-budget 32KiB", 2);
  setenv("SHARDGRAD_TRACE", "absent/trace", 1);
  place.check_refused("gradient_penalty", "cannot write 'absent/trace'");
  unsetenv("SHARDGRAD_TRACE");

  std::map<int, std::set<std::string>> seen;
  for (const Json& event : Json::parse(place.read("trace"))) {
    const std::string cause = event.value("args", Json::object()).value("cause", "");
    seen[event.at("pid")].insert(event.at("name").get<std::string>() + ":" + cause);
  }
  for (const int rank : {0, 1}) {
    for (const char* kind : {"addmm:", "round:", "gathered:", "gather:miss", "gather:prefetch",
                             "evict:claimed", "reduce:complete", "optimizer step:"}) {
      INFO("rank " << rank << ", " << kind);
      CHECK(seen[rank].contains(kind));
    }
  }
  CHECK(seen[1].contains("gather:another rank"));  // rank 0 alone draws the sample
}

TEST_CASE("the installed program has the trainers as its commands") {
  const testing::Workplace place;
  place.run("shardgrad --version");
  CHECK(place.said("shardgrad 0."));
  for (const std::string command : {"train", "classify", "generate", "spectrum"}) {
    place.run("shardgrad --help");
    CHECK(place.said("  " + command + " "));
    place.run("shardgrad " + command + " --help");
    CHECK(place.said("Usage: shardgrad " + command));
    place.check_refused("shardgrad " + command, "shardgrad " + command + ": --");
  }
  place.check_refused("shardgrad tran", "there is no command 'tran'");
  place.check_refused("shardgrad", "Commands:");
  const std::string flags = " --data text --model gpt2 --seq-len 8 --steps 2 --out ";
  place.run("shardgrad train" + flags + "one", 2);
  place.run("train_gpt" + flags + "other", 2);
  CHECK(place.same_weights("one", "other"));
  place.run("shardgrad classify --data labelled --model distilbert --steps 1");
  CHECK(place.said("2 classes: land (12), sea (11)"));
}
