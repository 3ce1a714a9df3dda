// train_gpt's --data: JSON lines, the token file, and evaluation.

#include <shardgrad/models.h>

#include "corpus/encoder.h"
#include "tests/samples/support/workplace.h"
#include "text/unicode.h"

namespace {

namespace fs = std::filesystem;
using samples::Json;
using testing::distance;
using testing::Workplace;
using Pairs = std::vector<std::pair<std::string, std::string>>;

const std::string kGpt = "train_gpt --model gpt2 --warm-up 1 --lr 0.01 ";
const Pairs kPairs{{"the tide", " went out"},
                   {"a much longer prompt than that", " no"},
                   {"", "the clock struck one, and two"},
                   {"th", "e sea"},
                   {"Q:", " yes!"}};

std::string json_lines(const Pairs& pairs) {
  std::string lines;
  for (const auto& [prompt, completion] : pairs) {
    lines += Json{{"prompt", prompt}, {"completion", completion}}.dump() + "\n";
  }
  return lines;
}

/// A pair's summed cross entropy and its tokens, and the squared norm of its mean's gradient.
struct Terms {
  double sum, tokens, penalty;
};

Terms terms_of(const std::string& prompt, const std::string& completion) {
  const auto model = sg::models::CausalLM::from_pretrained(testing::fixture("gpt2"),
                                                           {.dtype = sg::DType::Float64});
  const auto tokenizer = sg::models::Tokenizer::from_pretrained(testing::fixture("gpt2"));
  std::vector<std::int64_t> ids = tokenizer.encode(prompt.empty() ? "<|endoftext|>" : prompt);
  const std::int64_t given = std::ssize(ids);
  for (const std::int64_t id : tokenizer.encode(completion + "<|endoftext|>")) ids.push_back(id);
  const sg::Tensor all = sg::from_vector(ids);
  const sg::Tensor input = model.embed(all.slice(0, 0, -1).unsqueeze(0));
  const sg::Tensor mean =
      sg::cross_entropy(model(input)[0].slice(0, given - 1), all.slice(0, given));
  const auto tokens = static_cast<double>(std::ssize(ids) - given);
  return {mean.item<double>() * tokens, tokens,
          sg::grad(mean, {input})[0].square().sum().item<double>()};
}

std::vector<std::string> records_of(const std::string& lines) {
  std::vector<std::string> found;
  samples::RecordReader reader("f", [&](const samples::Record& record) {
    std::string text = fmt::format("{}:{}", record.line, record.text);
    for (const auto& segment : record.segments) text += (segment.train ? ">" : "<") + segment.text;
    found.push_back(text);
  });
  for (const char byte : lines) reader.feed({&byte, 1});
  return found;
}

}  // namespace

TEST_CASE("only completions count, and each of their tokens equally, on any ranks") {
  const Workplace place;
  place.write("pairs", json_lines(kPairs));
  Terms all{};
  for (const auto& [prompt, completion] : kPairs) {
    const Terms one = terms_of(prompt, completion);
    all = {all.sum + one.sum, all.tokens + one.tokens, all.penalty + one.penalty};
  }
  const auto losses = [&](const std::string& flags, int ranks) {
    place.run(kGpt + "--data pairs --hold-out 0 --global-batch 5 --steps 4 --metrics m " + flags,
              ranks);
    return place.losses("m");
  };
  const sg::Tensor plain = losses("", 1);
  CHECK(place.said("5 examples to train on, 0 held out"));
  REQUIRE(plain.numel() == 4);
  CHECK(std::abs(plain[0].item<double>() - all.sum / all.tokens) < 1e-5);
  CHECK(distance(losses("--accum 2", 2), plain) < 1e-5);
  CHECK(distance(losses("", 3), plain) < 1e-5);
  const double penalised = losses("--grad-penalty 0.1 --accum 2", 2)[0].item<double>();
  CHECK(std::abs(penalised / (all.sum / all.tokens + 0.1 * all.penalty / 5) - 1) < 1e-5);

  const Terms third = terms_of(kPairs[2].first, kPairs[2].second);
  const Terms fifth = terms_of(kPairs[4].first, kPairs[4].second);
  CHECK(std::abs(losses("--hold-out 0.4 --steps 0", 3)[0].item<double>() -
                 (third.sum + fifth.sum) / (third.tokens + fifth.tokens)) < 1e-5);
}

TEST_CASE("a prompt and its completion spell their text, whatever a tokenizer puts round one") {
  const Workplace place;
  const auto edit = [&](const std::string& file, const Json& patch) {
    Json json = Json::parse(place.read(file));
    json.merge_patch(patch);
    place.write(file, json.dump());
  };
  place.add_model("llama");
  edit("llama/config.json", {{"eos_token_id", {0, 2}}});
  fs::copy(fs::path(SHARDGRAD_TESTS_DIR) / "tokenizers/fixtures/mistral", place / "spaced");
  place.write("spaced/tokenizer_config.json", R"({"eos_token": "</s>"})");
  edit("spaced/tokenizer.json",
       {{"post_processor",
         {{"type", "BertProcessing"}, {"cls", {"<s>", 1}}, {"sep", {"</s>", 2}}}}});
  const samples::LanguageModel language{sg::models::CausalLM::from_pretrained(place / "llama"),
                                        sg::models::Tokenizer::from_pretrained(place / "spaced")};
  CHECK(language.separator() == 2);
  for (const auto& [prompt, completion] :
       Pairs{{"Answer: ", "the sea"}, {"Answer:", " the sea"}, {"th", "e sea"}, {"", "the"}}) {
    samples::Ids ids = language.encode_prompt(prompt);
    for (const std::int64_t id : language.encode_completion(prompt, completion)) ids.push_back(id);
    CHECK(ids.front() == 1);
    CHECK(language.tokenizer.decode({ids.begin() + 1, ids.end()}) == prompt + completion);
  }
}

TEST_CASE("special tokens that a text has are not added again") {
  const Workplace place;
  place.add_model("llama");
  Json config = Json::parse(place.read("llama/config.json"));
  config["eos_token_id"] = 2;
  place.write("llama/config.json", config.dump());
  fs::copy(fs::path(SHARDGRAD_TESTS_DIR) / "tokenizers/fixtures/mistral/tokenizer.json",
           place / "llama", fs::copy_options::overwrite_existing);
  const auto language = samples::LanguageModel::from_pretrained(place / "llama", {});
  const auto counts = [&](const std::string& data, bool json_lines) {
    const samples::File file = samples::open_file(place / "tokens", "w+b");
    samples::TokenWriter writer(file, "tokens");
    samples::Encoder encoder(language, "data", json_lines, writer);
    encoder.feed(data);
    encoder.finish();
    writer.finish({}, json_lines);
    const auto mapped = samples::TokenFile::map(file);
    return std::pair<int, int>(std::ranges::count(mapped->tokens(), 1),
                               std::ranges::count(mapped->tokens(), 2));
  };
  for (const std::string start : {"", "<s>"}) {
    for (const std::string end : {"", "</s>", "</s>\n"}) {
      CAPTURE(start, end);
      CHECK(counts(json_lines({{start + "the", " sea" + end}}), true) == std::pair(1, 1));
      CHECK(counts(Json{{"text", fmt::format("{}the sea{}", start, end)}}.dump() + "\n", true) ==
            std::pair(1, 1));
    }
    CHECK(counts(start + "the sea\n", false) == std::pair(1, 0));
  }
  const auto bert = sg::models::Tokenizer::from_pretrained(place / "distilbert");
  CHECK(samples::Framing(bert).encode("[CLS] the tide [SEP]") == bert.encode("the tide"));
  // The tokenizer has more tokens than the model, which matters only if a text uses one.
  CHECK_ERROR(counts("\U0001F600\n", false), "has the id 395, and the model only 360");
}

TEST_CASE("generated text is valid UTF-8 wherever it stops") {
  const samples::LanguageModel language{
      sg::models::CausalLM::from_config(
          R"({"model_type": "gpt2", "vocab_size": 396, "n_layer": 1, "n_embd": 4, "n_head": 1})"),
      sg::models::Tokenizer::from_pretrained(fs::path(SHARDGRAD_TESTS_DIR) /
                                             "tokenizers/fixtures/mistral")};
  for (std::uint64_t seed = 0; seed < 20; ++seed) {
    std::string text;
    language.continue_text(language.encode_prompt("the ß"), {.max_new_tokens = 2, .seed = seed},
                           [&](std::string_view more) { text += more; });
    CHECK(!text.empty());
    CHECK(samples::utf8_prefix(text) == text.size());
  }
}

TEST_CASE("a run does not write its metrics over its data") {
  const Workplace place;
  place.check_refused(kGpt + "--data text --metrics ./text", "--metrics is the file of --data");
  CHECK(place.read("text").starts_with("the clock"));
}

TEST_CASE("lines of text are one running text, however they were saved") {
  const Workplace place;
  std::string joined, clean, untidy = "\ufeff\r\n";
  for (int i = 0; i < 20; ++i) {
    joined += fmt::format("the tide {}\n<|endoftext|>", i);
    clean += fmt::format("{{\"text\": \"the tide {}\\n\"}}\n", i);
    untidy += fmt::format("\r\n {{\"id\": 7, \"Text\": \"the tide {}\\n\"}}\r\n", i);
  }
  const auto losses = [&](const std::string& name, const std::string& bytes) {
    place.write(name, bytes);
    place.run(kGpt + "--seq-len 8 --steps 2 --metrics m --data " + name);
    return place.losses("m");
  };
  const sg::Tensor expected = losses("data.txt", clean + "{\"text\": \"\"}\n");
  CHECK(distance(losses("data.JSONL", untidy), expected) == 0);
  const auto tokenizer = sg::models::Tokenizer::from_pretrained(testing::fixture("gpt2"));
  const std::size_t tokens = tokenizer.encode(joined).size();
  CHECK(
      place.said(fmt::format("{} tokens to train on, {} held", tokens - tokens / 10, tokens / 10)));
}

TEST_CASE("a line of JSON is read in any spelling, or gets its number and cause") {
  CHECK(records_of("\n{\"Prompt \": \"a\", \"COMPLETION\": \" b\", \"text\": \"c\"}\n \n"
                   "\ufeff{\"prompt\": \"\", \"completion\": \"d\", \"messages\": null}\n") ==
        std::vector<std::string>{"2:<a> b", "4:<>d"});
  const Pairs causes{
      {R"({"prompt": "a"})", "line 3: there is no 'completion'"},
      {R"({"prompt": "a", "completion": ""})", "line 3: the completion is empty"},
      {R"({"prompt": "a", "completion": 4})", "line 3: 'completion' is 4; give a string"},
      {R"({"prompt": "a", "completion": "b")", "line 3 is not valid JSON"},
      {R"({"prompt": "a", "Prompt": "b"})", "line 3: the key 'prompt' is there in two spellings"},
      {R"({"text": "a"})", "line 3: this line has a 'text', and those before it a 'prompt'"},
      {R"({"question": "a"})", "line 3: there is neither 'text', nor"},
      {R"({"Messages": [{"role": "user"}]})", "\"Training on conversations\" in docs/recipes.md"},
      {R"({"prompt": [{"role": "user"}], "completion": "b"})",
       "line 3: 'prompt' is of a conversation"},
      {R"([{"text": "a"}])", "jq -c '.[]'"},
      {"{\"text\": \"caf\xe9\"}", "line 3: this is not UTF-8"}};
  for (const auto& item : causes) {
    CHECK_ERROR(records_of(json_lines({{"a", "b"}}) + "\n" + item.first + "\n"), item.second);
  }
  CHECK(samples::is_json_lines("a.JsonL", "anything"));
  CHECK(samples::is_json_lines("a", "\n{\"id\": 1, \"messages\": [{\"role\": \"us"));
  CHECK(!samples::is_json_lines("a.txt", "{\"level\": {\"text\": 1}}\n"));
  CHECK(!samples::is_json_lines("a.txt", "{ int text; }\n"));
}

TEST_CASE("a long example is refused, or is cut or left out in plain sight") {
  const Workplace place;
  const std::string many(60, '!');
  place.write("pairs", "\n" + json_lines({{"a", " b"}, {"a", " " + many}, {many, " b"}}));
  const std::string command = kGpt + "--data pairs --steps 1 --seq-len 8 ";
  place.check_refused(command, "pairs, line 3: the example has");
  place.run(command + "--long-examples cut");
  CHECK(place.said("1 cut short, 1 left out"));
  CHECK(place.said("2 examples to train on"));
  place.run(command + "--long-examples skip");
  CHECK(place.said("0 cut short, 2 left out"));
  place.check_refused(command + "--long-examples skip --seq-len 1", "none is left");
  place.check_refused(command + "--long-examples skip --hold-out 1", "nothing to train on");
}

TEST_CASE("a resumed run takes its tokens again only if they are of the same data and tokenizer") {
  const Workplace place;
  const std::string command = kGpt + "--data text --seq-len 8 --steps 5 --resume --out ";
  const std::string kept = "run/shardgrad-tokens.bin";
  place.run(command + "whole", 2);
  place.run(command + "run --stop-after 1", 2);
  place.run(command + "run --stop-after 2", 2);
  CHECK(place.said("are taken from " + kept));

  const std::string text = place.read("text");
  const auto written = fs::last_write_time(place / "text");
  fs::last_write_time(place.write("text", "T" + text.substr(1)), written);
  place.check_refused(command + "run", "--data was");
  place.write("text", text);
  fs::copy(testing::fixture("gpt2"), place / "other");
  Json tokenizer = Json::parse(place.read("other/tokenizer.json"));
  std::swap(tokenizer["model"]["vocab"].at("1"), tokenizer["model"]["vocab"].at("2"));
  place.write("other/tokenizer.json", tokenizer.dump());
  place.check_refused(command + "run --model other", "--data was");

  std::string damaged = place.read(kept);
  damaged[100] ^= 1;
  place.write(kept, damaged);
  place.run(command + "run --stop-after 3", 2);
  CHECK(!place.said("are taken from"));
  fs::resize_file(place / kept, 200);
  place.run(command + "run", 2);
  CHECK(place.same_weights("whole", "run"));
  CHECK(!fs::exists(place / kept));
}

TEST_CASE("a large corpus is held by no rank, and leaves no file behind") {
  const Workplace place;
  fs::create_directory(place / "tmp");
  {
    const std::string text = place.read("text");
    std::ofstream large(place / "large");
    while (large.tellp() < 32 << 20) large << text;
  }
  // Rank 0 reports its peak, and is the one that tokenises.
  const auto peak_mib = [&](const std::string& data) {
    setenv("TMPDIR", (place / "tmp").c_str(), 1);
    place.run(
        "train_gpt --layers 1 --width 8 --seq-len 8 --global-batch 2 --steps 1 "
        "--eval-limit 2 --data " +
            data,
        2);
    unsetenv("TMPDIR");
    const std::string out = place.read("out");
    return std::stod(out.substr(out.rfind("left  peak") + 10));
  };
  // Its tokens take 128 MiB. The system may map some MiB around each that is used.
  CHECK(peak_mib("large") < peak_mib("text") + 24);
  for (const std::string& name : place.names("tmp")) CHECK(!name.starts_with("shardgrad"));
}

TEST_CASE("evaluation shows progress, can be bounded, and changes no step") {
  const Workplace place;
  const std::string command =
      GENERATE(kGpt + "--data text --seq-len 2 ",
               std::string("train_classifier --model distilbert --data labelled ")) +
      "--global-batch 2 --dropout 0.1 --warm-up 4 --metrics m ";
  place.run(command + "--steps 2", 2);
  CHECK(place.said("evaluating 1/"));
  const sg::Tensor after_two = place.losses("m")[2];
  place.run(command + "--steps 4 --eval-limit 1", 2);
  CHECK(place.said(", on 1 of "));
  const sg::Tensor bounded = place.losses("m");

  place.run(command + "--steps 4 --eval-every 2 --out run --stop-after 3", 2);
  CHECK(place.said(", after step 2"));
  place.run(command + "--steps 4 --eval-every 2 --out run --resume", 2);
  const sg::Tensor all = place.losses("m");
  REQUIRE(all.numel() == 6);
  CHECK(distance(all[2], after_two) == 0);
  CHECK(distance(all.slice(0, 3, 5), bounded.slice(0, 2, 4)) == 0);
  CHECK(distance(all[5], bounded[4]) > 0);
}
