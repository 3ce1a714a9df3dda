// Conversations, packing, the other encoders, and what a run reports.

#include <shardgrad/models.h>

#include "corpus/records.h"
#include "tests/samples/support/workplace.h"
#include "trainers/dealing.h"

namespace {

using samples::Json;
using testing::distance;
using testing::Workplace;

const std::string kTune = "train_gpt --model gpt2 --warm-up 2 --lr 0.01 --metrics m ";

/// Conversations of 1 to 4 turns each way, which the model's own end token closes.
std::vector<Json> conversations() {
  std::vector<Json> all;
  for (int i = 0; i < 7; ++i) {
    Json segments;
    for (int turn = 0; turn <= i % 4; ++turn) {
      segments.push_back({{"text", fmt::format("the {}", i + turn)}, {"train", false}});
      segments.push_back({{"text", " tide<|endoftext|>"}, {"train", true}});
    }
    // Text that goes on is not to be ended where the training stops.
    if (i == 3) segments.back()["text"] = " tide";
    if (i == 3) segments.push_back({{"text", " went out"}, {"train", false}});
    all.push_back(segments);
  }
  return all;
}

/// With both spellings of a line.
std::string lines_of(const std::vector<Json>& all) {
  std::string lines;
  for (std::size_t i = 0; i < all.size(); ++i) {
    lines += (i % 2 == 0 ? all[i] : Json{{"segments", all[i]}}).dump() + "\n";
  }
  return lines;
}

std::vector<Json> json_lines_in(const std::string& text) {
  std::vector<Json> lines;
  std::istringstream stream(text);
  for (std::string line; std::getline(stream, line);) lines.push_back(Json::parse(line));
  return lines;
}

}  // namespace

TEST_CASE("a conversation is one sequence, with the same figures packed or padded") {
  const auto model = sg::models::CausalLM::from_pretrained(testing::fixture("gpt2"),
                                                           {.dtype = sg::DType::Float64});
  const auto tokenizer = sg::models::Tokenizer::from_pretrained(testing::fixture("gpt2"));
  sg::Tensor sum = sg::zeros({}), penalty = sum;
  double counted = 0, inputs = 0;
  for (const Json& segments : conversations()) {
    std::vector<std::int64_t> ids, labels;
    for (const Json& segment : segments) {
      for (const std::int64_t id : tokenizer.encode(segment["text"].get<std::string>())) {
        ids.push_back(id);
        labels.push_back(segment["train"] ? id : -100);
      }
    }
    const sg::Tensor input = model.embed(sg::from_vector(ids).unsqueeze(0));
    const sg::Tensor mean = model.loss(input, sg::from_vector(labels).unsqueeze(0));
    const auto count = static_cast<double>(std::ssize(ids) - std::ranges::count(labels, -100));
    penalty = penalty + sg::grad(mean, {input}, {.create_graph = true})[0].square().sum() * 0.1 / 7;
    sum = sum + mean * count;
    counted += count;
    while (labels.back() < 0) labels.pop_back();
    inputs += static_cast<double>(labels.size() - 1);
  }
  const sg::Tensor loss = sum / counted + penalty;

  const Workplace place;
  place.write("chats", lines_of(conversations()));
  const std::string command =
      kTune + "--data chats --hold-out 0 --global-batch 7 --steps 4 --grad-penalty 0.1 ";
  place.run(command + "--accum 2", 2);
  const Json first = json_lines_in(place.read("m"))[0];
  const auto is = [&](const char* key, double expected) {
    return std::abs(first.at(key).get<double>() / expected - 1) < 1e-5;
  };
  CHECK(is("loss", loss.item<double>()));
  CHECK(is("penalty", penalty.item<double>()));
  CHECK(is("grad_norm", sg::grad(loss, model.parameters()).norm().item<double>()));
  CHECK(is("lr", 0.005));
  CHECK(is("tokens_per_second", 1e3 * inputs / first.at("step_ms").get<double>()));
  const sg::Tensor packed = place.losses("m");
  place.run(command + "--packing off");
  CHECK(distance(place.losses("m"), packed) < 1e-5);
  place.run(command + "--clip 0 --steps 1", 3);
  CHECK(is("grad_norm", json_lines_in(place.read("m"))[0].at("grad_norm")));
}

TEST_CASE("a bad segment is named with its line, before any training") {
  const auto read = [](const std::string& line) {
    std::string found;
    samples::RecordReader("f", [&](const samples::Record& record) {
      found = record.text;
      for (const auto& segment : record.segments) {
        found += (segment.train ? ">" : "<") + segment.text;
      }
    }).feed("\n" + line + "\n");
    return found;
  };
  CHECK(
      read(
          R"([{"Text": "a", "TRAIN": true}, {"text": "", "train": false}, {"text": "b", "train": true}, {"text": "c", "train": false}])") ==
      "<>ab<c");
  CHECK_ERROR(read(R"([{"role": "user", "content": "a"}])"), "needs the model's chat template");
  CHECK(read(R"({"text": "a", "segments": [{"text": "b", "train": true}]})") == "<>b");
  CHECK(read(R"({"text": "a", "segments": [{"text": "b", "start": 0}]})") == "a");
  CHECK_ERROR(read(R"({"segments": "a"})"), "line 2: 'segments' is");
  CHECK_ERROR(read(R"({"segments": []})"), "line 2: no segment has text to train on");
  CHECK_ERROR(read(R"([{"text": "a", "train": false}])"),
              "line 2: no segment has text to train on");
  CHECK_ERROR(read(R"({"segments": ["a"]})"), "line 2, segment 1: it is");
  CHECK_ERROR(read(R"([{"text": "a", "train": true}, {"text": "b"}])"),
              "line 2, segment 2: there is no 'train'");
  CHECK_ERROR(read(R"([{"text": "a", "train": "no"}])"), "segment 1: 'train' is");
  CHECK_ERROR(read(R"([{"train": true}])"), "segment 1: there is no 'text'");
  CHECK_ERROR(read(R"([{"text": "a", "train": true})"), "line 2 is not valid JSON");

  const Workplace place;
  place.write("good", lines_of(conversations()));
  place.write("bad", lines_of(conversations()) + R"([{"text": 1, "train": true}])");
  place.check_refused(kTune + "--data good --eval-data bad --out run",
                      "bad, line 8, segment 1: 'text' is 1");
  CHECK(!std::filesystem::exists(place / "run"));
}

TEST_CASE("hands get equal tokens, or runs of rows that are alike") {
  using Hands = std::vector<samples::RowNumbers>;
  const std::vector<std::int64_t> costs{32, 32, 256, 32, 32, 32, 32, 32, 32};
  CHECK(samples::deal({0, 1, 2, 3, 4, 5, 6, 7, 8}, costs, 2) ==
        Hands{{2}, {0, 1, 3, 4, 5, 6, 7, 8}});
  CHECK(samples::deal({4, 5, 6, 7, 8}, costs, 2) == Hands{{4, 5, 6}, {7, 8}});
  CHECK(samples::deal({1, 2}, costs, 1'000'000'000'000) == Hands{{2}, {1}});
  CHECK(samples::deal({}, costs, 2).empty());
}

TEST_CASE("--eval-data is tested on, and each line of the metrics has its step, once") {
  const Workplace place;
  place.write("chats", lines_of(conversations()));
  place.write("two", lines_of({conversations()[2], conversations()[4]}));
  place.run(kTune + "--data chats --hold-out 0.4 --steps 0");
  const sg::Tensor held_out = place.losses("m");
  place.run(kTune + "--data chats --eval-data two --steps 0", 2);
  CHECK(place.said("7 examples to train on, 2 examples to test on"));
  CHECK(distance(place.losses("m"), held_out) < 1e-6);
  place.check_refused(kTune + "--data chats --eval-data two --hold-out 0.2", "not both");
  place.check_refused(kTune + "--data chats --eval-data m", "--metrics is the file of --eval-data");

  const std::string run = kTune +
                          "--data chats --eval-data two --steps 3 --eval-every 2 --out run "
                          "--resume --lora-rank 2 --lora-modules-to-save lm_head ";
  for (const char* flags : {"--stop-after 2", "", ""}) place.run(run + flags);
  std::vector<int> steps;
  for (const Json& line : json_lines_in(place.read("m"))) steps.push_back(line.at("step"));
  CHECK(steps == std::vector{1, 2, 2, 3, 3});
  CHECK(sg::read_header(place / "run/adapter_model.safetensors")
            .shapes.contains("base_model.model.lm_head.weight"));
}

TEST_CASE("mpirun in a terminal shows a bar, with the time left") {
  const Workplace place;
  REQUIRE(Workplace::succeeds(place.start(kTune + "--data text --seq-len 8 --steps 2", 2, true)));
  CHECK(place.said("##] 2/2  loss"));
  CHECK(place.said("0:00 left"));
}

TEST_CASE("the classifier takes BERT and RoBERTa, and tests on the classes that it trains") {
  const Workplace place;
  const std::string name = GENERATE("bert", "roberta");
  std::filesystem::copy(testing::fixture(name.c_str()), place / name);
  std::filesystem::copy(testing::fixture("distilbert") / "tokenizer.json", place / name);
  place.write("tests.csv", "Text,Label\nthe tide 1,sea\nthe tide ! 7,sea\n");
  const std::string command =
      "train_classifier --data labelled --eval-data tests.csv --metrics m --model ";
  place.run(command + name + " --steps 30 --lr 0.02 --dropout 0 --grad-penalty 0.01 --out run", 2);
  CHECK(place.said("23 texts to train on, 2 held out"));
  CHECK(place.said("accuracy 100.0%"));
  const sg::Tensor last = place.losses("m")[-1];
  place.run(command + "run --steps 0");
  CHECK(distance(place.losses("m")[0], last) < 1e-6);
  place.write("tests.csv", "text,label\nthe tide,sea\nthe sun,sky\n");
  place.check_refused(command + name, "tests.csv, line 3: the label 'sky' is none of the classes");
}

TEST_CASE("an unknown architecture is refused before its tokenizer") {
  const Workplace place;
  std::filesystem::create_directory(place / "t5");
  place.write("t5/config.json", R"({"model_type": "t5"})");
  place.write("t5/tokenizer.json", R"({"model": {"type": "Unigram"}})");
  for (const std::string command :
       {"train_gpt --data text", "train_classifier --data labelled", "generate"}) {
    place.check_refused(command + " --model t5", "the architecture is t5");
  }
}

TEST_CASE("generate takes an adapter's own tokenizer, and needs one for added tokens") {
  const Workplace place;
  auto model = sg::models::CausalLM::from_pretrained(testing::fixture("gpt2"));
  model.resize_token_embeddings(361);
  model.add_adapter();
  model.save_adapter(place / "adapter");
  const std::string command =
      "generate --model gpt2 --adapter adapter --temperature 0 --tokens 4 --prompt 'a<tool>'";
  place.check_refused(command, "adds tokens to the model, and has no tokenizer");
  Json json = Json::parse(place.read("gpt2/tokenizer.json"));
  json["added_tokens"].push_back({{"id", 360}, {"content", "<tool>"}});
  place.write("adapter/tokenizer.json", json.dump());
  place.run(command);
  const auto tokenizer = sg::models::Tokenizer::from_pretrained(place / "adapter");
  CHECK(place.read("out") ==
        "a<tool>" + tokenizer.decode(model.generate(tokenizer.encode("a<tool>"),
                                                    {.max_new_tokens = 4, .temperature = 0})));
}

TEST_CASE("generate continues a file of prompts as it does each") {
  const Workplace place;
  const std::vector<std::string> prompts{"the \"tide\"", "a", std::string(9, '!'), ""};
  std::string lines;
  for (const std::string& prompt : prompts) lines += Json{{"Prompt", prompt}}.dump() + "\r\n\n";
  place.write("prompts", lines);
  const std::string command = "generate --model gpt2 --seed 1 --tokens 9 ";
  place.run(command + "--prompts prompts --batch 3", 2);
  const std::vector<Json> all = json_lines_in(place.read("out"));
  REQUIRE(all.size() == prompts.size());
  for (std::size_t i = 0; i < all.size(); ++i) {
    place.run(command + fmt::format("--prompt '{}'", prompts[i]));
    CHECK(all[i]["prompt"].get<std::string>() + all[i]["completion"].get<std::string>() ==
          place.read("out"));
  }
  place.write("prompts", lines + "{}");
  place.check_refused(command + "--prompts prompts", "prompts, line 9: there is no 'prompt'");
}
