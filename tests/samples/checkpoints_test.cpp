// The trainers' --out, --resume and signals, and `generate`, run as a user would run them.

#include <chrono>
#include <csignal>
#include <thread>

#include "tests/samples/support/workplace.h"
#include "tests/support/testing.h"
#include "text/json.h"

namespace {

namespace fs = std::filesystem;
using Names = std::set<std::string>;
using samples::Json;
using testing::Workplace;

bool eventually(const std::function<bool()>& condition) {
  for (int i = 0; i < 60'000; ++i) {
    if (condition()) return true;
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
  return false;
}

const std::string kBytes = "train_gpt --data text --layers 1 --width 8 --heads 2 --seq-len 8 ";
const std::string kGpt = "train_gpt --data text --model gpt2 --seq-len 8 ";
const std::string kClassifier = "train_classifier --data labelled --model distilbert ";
const std::string kShort = "--global-batch 5 --steps 6 --warm-up 2 --lr 0.01 --grad-penalty 0.1 ";

}  // namespace

TEST_CASE("stopping and resuming gives the same bits") {
  const Workplace place;
  const std::string command =
      GENERATE(kBytes + "--dtype bf16 ", kGpt, kClassifier) + kShort + "--dropout 0.1 ";
  place.run(command + "--out whole --metrics whole.jsonl", 2);
  place.run(command + "--out parts --metrics parts.jsonl --resume --stop-after 3", 2);
  CHECK(place.saved_step("parts") == 3);
  place.write("parts.jsonl", place.read("parts.jsonl") + "{\"step\": 4, \"loss\": 9}\n{\"st");
  place.run(command + "--out parts --metrics parts.jsonl --resume", 2);
  CHECK(place.same_weights("whole", "parts"));
  CHECK(testing::distance(place.losses("parts.jsonl"), place.losses("whole.jsonl")) == 0);
}

TEST_CASE("a run resumes on another number of ranks") {
  const Workplace place;
  const std::string command = GENERATE(kGpt, kClassifier) + kShort + "--dropout 0 ";
  place.run(command + "--metrics whole.jsonl");
  place.run(command + "--out parts --metrics parts.jsonl --stop-after 3 --accum 2", 2);
  place.run(command + "--out parts --metrics parts.jsonl --resume", 3);
  CHECK(place.losses("whole.jsonl").numel() == 7);
  CHECK(testing::distance(place.losses("parts.jsonl"), place.losses("whole.jsonl")) < 1e-5);
}

TEST_CASE("a signal saves first, and a kill leaves a checkpoint") {
  const Workplace place;
  const std::string command =
      kBytes + "--steps 1000000 --dropout 0.1 --out run --resume --metrics m ";
  for (const int signal : {SIGTERM, SIGKILL, SIGINT, SIGKILL, SIGKILL}) {
    const int before = std::max(place.saved_step("run"), 0);
    const bool polite = signal != SIGKILL;
    const pid_t process = place.start(command + (polite ? "" : "--save-every 1"));
    CHECK(eventually([&] {
      return polite ? place.read("m").find(fmt::format("\"step\":{},", before + 3)) !=
                          std::string::npos
                    : place.saved_step("run") > before;
    }));
    if (signal == SIGTERM) place.check_refused(command, "another run is writing to run");
    kill(process, signal);
    CHECK(!Workplace::succeeds(process));
    if (polite) CHECK(place.saved_step("run") == place.losses("m").numel());
  }
  const std::string last = fmt::format("--stop-after {} ", place.saved_step("run") + 1);
  place.run(command + last);
  place.run(command + last + "--out whole");
  CHECK(place.same_weights("whole", "run"));
  CHECK(place.names("run") == place.names("whole"));
}

TEST_CASE("a save that fails leaves the last checkpoint") {
  const Workplace place;
  place.run(kBytes + "--steps 4 --out run --stop-after 2");
  Names before = place.names("run");
  before.erase("shardgrad-tokens.bin");
  fs::create_directory(place / "run/model.safetensors.partial");
  place.check_refused(kBytes + "--steps 4 --out run --resume",
                      "the checkpoint of step 2 is intact");
  fs::remove(place / "run/model.safetensors.partial");
  CHECK(place.names("run") == before);
  place.run(kBytes + "--steps 4 --out run --resume");
  CHECK(place.saved_step("run") == 4);
}

TEST_CASE("a run never replaces another's folder unasked") {
  const Workplace place;
  place.run(kGpt + "--steps 1 --out run");
  const std::string weights = place.read("run/model.safetensors");
  place.check_refused(kGpt + "--steps 1 --out run", "holds a model already");
  place.check_refused(kGpt + "--steps 2 --out run --resume --seed 4", "--seed was 0, and is 4 now");
  place.check_refused(kGpt + "--model run --out run/. --overwrite",
                      "--out is the folder of --model");
  CHECK((place.read("run/model.safetensors") == weights));

  fs::copy(testing::fixture("gpt2"), place / "theirs");
  place.check_refused(kGpt + "--out theirs --resume", "no run to resume");
  fs::remove(place / "theirs/model.safetensors");
  place.check_refused(kBytes + "--out theirs --resume", "another model's config.json");

  place.run(kBytes + "--steps 1 --out run --overwrite");
  CHECK(place.names("run") == Names{"config.json", "model.safetensors", "optimizer-step-1b.state",
                                    "tokenizer.json", "tokenizer_config.json"});
  place.run("generate --model run --prompt é --tokens 0");
  CHECK(place.read("out") == "é");
}

TEST_CASE("a run does not resume with another tokenizer") {
  const Workplace place;
  const std::string command = kClassifier + "--steps 3 --out run --resume ";
  place.run(command + "--stop-after 1");
  fs::copy(testing::fixture("distilbert"), place / "other");
  Json tokenizer = Json::parse(place.read("other/tokenizer.json"));
  std::swap(tokenizer["model"]["vocab"].at("the"), tokenizer["model"]["vocab"].at("!"));
  place.write("other/tokenizer.json", tokenizer.dump());
  place.check_refused(command + "--model other", "--data was 23 texts with the tokens #");
  CHECK(place.saved_step("run") == 1);
  place.run(command + "--model run");
  CHECK(place.saved_step("run") == 3);
}

TEST_CASE("a run goes on with the held-out texts and the classes that it began with") {
  const Workplace place;
  const std::string command = kClassifier + "--steps 3 --out run --resume ";
  std::string rows;
  for (int i = 0; i < 36; ++i) rows += fmt::format("{}\tthe tide {}\n", i == 0 ? -1 : i % 2, i);
  place.write("labelled", rows);

  place.run(command + "--stop-after 1");
  CHECK(place.said("3 classes: -1 (1), 0 (17), 1 (18)"));
  CHECK(place.read("out").find("32 texts to train on, 4 held out") != std::string::npos);

  // What version 0.1.0, which always held out every tenth text, noted of this run.
  const std::string weights = place / "run/model.safetensors";
  sg::SaveOptions notes{.metadata = sg::read_header(weights).metadata};
  notes.metadata.erase("held out by class");
  notes.metadata["--data"] = "36 texts with the tokens #712e238bbc6d2625";
  sg::save(sg::read_tensors(weights), weights, notes);
  for (const char* flags : {"--stop-after 2", ""}) {
    place.run(command + flags, 2);
    CHECK(place.read("out").find("33 texts to train on, 3 held out") != std::string::npos);
  }
  CHECK(place.saved_step("run") == 3);
}

TEST_CASE("generate prints transformers' greedy text and nothing else") {
  const Workplace place;
  const Json expected = samples::read_json(testing::fixture("gpt2") / "expected.json");
  place.run(fmt::format("generate --model gpt2 --prompt '{}' --tokens 20 --temperature 0",
                        expected["prompt"].get<std::string>()),
            2);
  CHECK(place.read("out") == expected["greedy"].get<std::string>());
}

TEST_CASE("a classifier learns, and keeps its classes when it is trained further") {
  const Workplace place;
  place.run(kClassifier + "--steps 60 --lr 0.01 --dropout 0 --out run --metrics first");
  CHECK(place.read("out").find("newly initialised") != std::string::npos);
  CHECK(place.losses("first")[0].item<double>() > 0.6);
  CHECK(place.losses("first")[-1].item<double>() < 0.3);
  CHECK(Json::parse(place.read("run/config.json"))["id2label"] ==
        Json{{"0", "land"}, {"1", "sea"}});
  place.run(kClassifier + "--model run --steps 0 --metrics second");
  CHECK(testing::distance(place.losses("second")[0], place.losses("first")[-1]) == 0);
}

TEST_CASE("a dry run gives the shards' size and writes nothing") {
  const Workplace place;
  place.run("train_gpt --data text --layers 48 --width 8192 --dry-run --out run --metrics m", 2);
  const double parameters = 48 * (12 * 8192. + 13) * 8192 + (256 + 64 + 2) * 8192;
  CHECK(place.read("out").find(fmt::format(" {:.0f} MiB", parameters * 16 / 2 / 0x1p20)) !=
        std::string::npos);
  CHECK(!fs::exists(place / "run"));
  CHECK(!fs::exists(place / "m"));
}

TEST_CASE("a dry run is within a tenth of the peak, which --recompute lowers") {
  const Workplace place;
  const auto number_after = [&](const std::string& word) {
    const std::string out = place.read("out");
    return std::stod(out.substr(out.rfind(word) + word.size()));
  };
  const auto peak = [&](const std::string& flags) {
    const std::string command =
        "train_gpt --data text --layers 6 --width 128 --seq-len 64 --global-batch 32 --steps 2 " +
        flags;
    place.run(command + " --dry-run");
    const double estimate = number_after("in all");
    place.run(command);
    const double measured = number_after("left  peak");
    INFO(flags << ": " << estimate << " MiB against " << measured);
    CHECK(std::abs(estimate - measured) < 0.1 * measured);
    return measured;
  };
  CHECK(peak("--recompute") < 0.7 * peak(""));
  const std::string wide = "--width 384 --layers 12 --global-batch 1 ";
  CHECK(peak(wide + "--offload .") < 0.5 * peak(wide));
  CHECK(peak("--grad-penalty 0.1 --recompute") < 0.5 * peak("--grad-penalty 0.1"));
}

TEST_CASE("a run saves as time passes, and on Ctrl-C under mpirun") {
  const Workplace place;
  const pid_t timed = place.start(kBytes + "--steps 1000000 --out timed --save-minutes 0.001");
  CHECK(eventually([&] { return place.saved_step("timed") > 0; }));
  kill(timed, SIGKILL);
  CHECK(!Workplace::succeeds(timed));

  const pid_t job = place.start(kBytes + "--steps 1000000 --out run --metrics m", 2);
  CHECK(eventually([&] { return !place.read("m").empty(); }));
  kill(job, SIGINT);
  CHECK(!Workplace::succeeds(job));
  CHECK(place.read("err").find("stopped by a signal") != std::string::npos);
  CHECK(place.saved_step("run") == place.losses("m").numel());
}

TEST_CASE("a run does not resume if any setting of its model has changed") {
  const Workplace place;
  const auto [command, model, key, value] =
      GENERATE(table<std::string, const char*, const char*, Json>(
          {{kGpt, "gpt2", "scale_attn_weights", false},
           {kClassifier, "distilbert", "attention_dropout", 0.5}}));
  const std::string run = command + "--steps 3 --out run --resume ";
  place.run(run + "--stop-after 1");
  fs::copy(testing::fixture(model), place / "other");
  const auto edit = [&](const std::string& file, const char* setting, const Json& to) {
    Json config = Json::parse(place.read(file));
    config[setting] = to;
    place.write(file, config.dump());
  };
  edit("other/config.json", "transformers_version", "9");
  place.run(run + "--model other --stop-after 2");
  for (const std::string folder : {"other", "run"}) {
    edit(folder + "/config.json", key, value);
    place.check_refused(fmt::format("{}--model {}", run, folder),
                        fmt::format("the model's {} was", key));
  }
}

TEST_CASE("a run keeps private files private, and leaves a folder that other loaders take") {
  const Workplace place;
  constexpr auto kPrivate = fs::perms::owner_read | fs::perms::owner_write;
  const auto is_private = [&](const char* name) {
    return fs::status(place / name).permissions() == kPrivate;
  };
  fs::copy(testing::fixture("gpt2"), place / "base");
  fs::create_directory(place / "base/additional_chat_templates");
  for (const std::string name : {"tokenizer.model", "additional_chat_templates/tools.jinja"}) {
    place.write("base/" + name, name);
  }
  const std::string command = kGpt + "--model base --steps 4 --out run --resume ";
  place.run(command + "--stop-after 1");
  CHECK(is_private("run/shardgrad-tokens.bin"));
  for (const char* name : {"run/model.safetensors", "run/optimizer-step-1.state"}) {
    fs::permissions(place / name, kPrivate);
  }
  place.run(command + "--stop-after 2");
  CHECK((is_private("run/model.safetensors") && is_private("run/optimizer-step-2.state")));
  for (const std::string name : {"tokenizer.model", "additional_chat_templates/tools.jinja"}) {
    CHECK(place.read("run/" + name) == name);
  }

  place.run(kClassifier + "--steps 1 --out run --overwrite");
  CHECK(place.names("run") == Names{"config.json", "model.safetensors", "optimizer-step-1.state",
                                    "tokenizer.json", "vocab.txt"});
  CHECK(is_private("run/model.safetensors"));
}

TEST_CASE("a softmax of two classes predicts what logit 1 does") {
  const Workplace place;
  const auto first_row = [&](const std::string& folder) {
    const sg::Parameters weights = sg::read_tensors(place / (folder + "/model.safetensors"));
    return (weights["classifier.weight"][0].norm() + weights["classifier.bias"][0].abs())
        .item<double>();
  };
  place.run(kClassifier + kShort + "--out run", 2);
  CHECK(first_row("run") == 0);
  place.run(kClassifier + kShort + "--softmax --out both --metrics first");
  CHECK(first_row("both") > 0);
  place.run(kClassifier + "--model both --steps 0 --out again --metrics second");
  CHECK(first_row("again") == 0);
  CHECK(testing::distance(place.losses("second")[0], place.losses("first")[-1]) < 1e-6);
}

TEST_CASE("generate draws anew on each run, and drops no text unasked") {
  const Workplace place;
  const auto text = [&](const std::string& flags) {
    place.run("generate --model gpt2 --prompt the --temperature 50 " + flags);
    return place.read("out");
  };
  CHECK(text("") != text(""));
  CHECK(text("--seed 1") == text("--seed 1"));
  place.check_refused("generate --model gpt2 --prompt the --tokens 60",
                      "do not fit the model's context of 48");
  CHECK(text("--seed 1 --tokens 60 --forget-oldest").size() > text("--seed 1").size());
}
