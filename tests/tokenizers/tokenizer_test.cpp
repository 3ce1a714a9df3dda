#include "shardgrad/nn/tokenizers/tokenizer.h"

#include "shardgrad/autograd/files/file.h"
#include "shardgrad/nn/tokenizers/text/json.h"
#include "tests/support/scratch.h"
#include "tests/support/testing.h"

namespace {

namespace fs = std::filesystem;
using shardgrad::detail::Json;

using shardgrad::detail::read_json;
using shardgrad::models::DecodeStream;
using shardgrad::models::EncodeStream;
using shardgrad::models::Tokenizer;
using testing::Scratch;
using Ids = std::vector<std::int64_t>;

/// What scripts/dev/make_tokenizer_fixtures.py wrote.
fs::path fixture(const std::string& name) {
  return fs::path(SHARDGRAD_TESTS_DIR) / "tokenizers" / "fixtures" / name;
}

Tokenizer load(const std::string& name) { return Tokenizer::from_pretrained(fixture(name)); }

/// A fixture with a merge patch applied to its tokenizer.json.
Tokenizer load(const std::string& name, const Json& patch, const Json& config = nullptr,
               bool older = false) {
  const Scratch folder;
  fs::copy(fixture(name), folder.path());
  Json root = read_json(folder / "tokenizer.json");
  root.merge_patch(patch);
  folder.write("tokenizer.json", root.dump());
  if (older) fs::remove(folder / "tokenizer.json");
  if (!config.is_null()) folder.write("tokenizer_config.json", config.dump());
  return Tokenizer::from_pretrained(folder.path());
}

/// Calls `check(tokenizer, its expected results, the texts)` for each case.
template <class Check>
void for_each_case(const Check& check) {
  const Json expected = read_json(fixture("expected.json"));
  REQUIRE(expected["cases"].size() >= 30);
  for (const Json& item : expected["cases"]) {
    const Json config = item.value("config", Json());
    INFO(item["base"].dump() << " with " << item["patch"].dump() << " and " << config.dump());
    check(load(item["base"].get<std::string>(), item["patch"], config, item.value("older", false)),
          item, expected["texts"].get<std::vector<std::string>>());
  }
}

void append(Ids& ids, const Ids& more) { ids.insert(ids.end(), more.begin(), more.end()); }

Ids streamed(const Tokenizer& tokenizer, std::string_view text, std::size_t step) {
  EncodeStream stream(tokenizer);
  Ids ids;
  for (std::size_t at = 0; at < text.size(); at += step) {
    append(ids, stream.feed(text.substr(at, step)));
  }
  append(ids, stream.finish());
  return ids;
}

std::string repeated(const std::string& text, int times) {
  std::string all;
  while (times-- > 0) all += text;
  return all;
}

}  // namespace

TEST_CASE("RoBERTa's tokenizer is GPT-2's with two tokens round a text") {
  const Tokenizer plain = load("gpt2");
  Ids expected = plain.encode("the tide");
  expected.insert(expected.begin(), *plain.token_to_id("a"));
  expected.push_back(*plain.token_to_id("<|endoftext|>"));
  const Json ends{{"type", "RobertaProcessing"},
                  {"cls", {"a", expected.front()}},
                  {"sep", {"<|endoftext|>", expected.back()}}};
  CHECK(load("gpt2", {{"post_processor", ends}}).encode("the tide") == expected);
  const Json config{
      {"tokenizer_class", "RobertaTokenizer"}, {"cls_token", "a"}, {"sep_token", "<|endoftext|>"}};
  CHECK(load("gpt2", Json::object(), config, true).encode("the tide") == expected);
}

TEST_CASE("ids and decoded texts equal those of the tokenizers package and transformers") {
  for_each_case([](const Tokenizer& tokenizer, const Json& expected, const auto& texts) {
    for (std::size_t i = 0; i < texts.size(); ++i) {
      INFO(texts[i]);
      CHECK(tokenizer.encode(texts[i]) == expected["ids"][i].get<Ids>());
    }
    CHECK(tokenizer.encode(texts[2], {.add_special_tokens = false}) == expected["bare"].get<Ids>());
    CHECK(tokenizer.vocab_size() == expected["size"].get<std::int64_t>());
    const Ids mixed = expected["mixed"].get<Ids>();
    CHECK(tokenizer.decode(mixed) == expected["decoded"].get<std::string>());
    CHECK(tokenizer.decode(mixed, {.skip_special_tokens = true}) ==
          expected["skipped"].get<std::string>());
  });
}

TEST_CASE("streams give the same results wherever their input is cut") {
  for_each_case([](const Tokenizer& tokenizer, const Json& expected, const auto& texts) {
    for (std::size_t i = 0; i < texts.size(); ++i) {
      for (const std::size_t step : {1, 2, 3, 7, 20}) {
        INFO(texts[i] << " in steps of " << step);
        CHECK(streamed(tokenizer, texts[i], step) == expected["ids"][i].get<Ids>());
      }
    }
    DecodeStream stream(tokenizer, {.skip_special_tokens = true});
    std::string text;
    for (const std::int64_t id : expected["mixed"].get<Ids>()) text += stream.feed(id);
    CHECK(text + stream.finish() == expected["skipped"].get<std::string>());
  });
}

TEST_CASE("streams hold back little of an ordinary text") {
  for_each_case([](const Tokenizer& tokenizer, const Json& /*expected*/, const auto& texts) {
    for (const std::string& sentence : {texts[2] + " ", std::string("潮が引いた。")}) {
      EncodeStream encoder(tokenizer);
      encoder.feed(repeated(sentence, 100));
      CHECK(encoder.finish().size() < 30);
    }
    DecodeStream decoder(tokenizer);
    for (const std::int64_t id : tokenizer.encode(texts[2])) decoder.feed(id);
    CHECK(decoder.finish().empty());
  });
}

// In quadratic time, these would take hours.
TEST_CASE("an endless word is encoded in time, whole or a byte at a time") {
  const std::string text =
      "the 你好<|endoftext|>\r\n" + std::string(200'000, ' ') + repeated("the", 70'000);
  for (const char* name : {"gpt2", "llama3", "qwen", "mistral"}) {
    INFO(name);
    const Tokenizer tokenizer = load(name);
    const Ids ids = tokenizer.encode(text);
    CHECK((streamed(tokenizer, text, 1) == ids));
    CHECK((tokenizer.decode(tokenizer.encode(text, {.add_special_tokens = false})) == text));
  }
  CHECK(streamed(load("bert"), repeated("the", 70'000), 1) == Ids{2, 1, 3});
  const Tokenizer qwen = load("qwen");
  CHECK((qwen.decode(qwen.encode("q" + repeated("\u0307\u0323", 100'000))) ==
         "q" + repeated("\u0323", 100'000) + repeated("\u0307", 100'000)));
}

TEST_CASE("a text with more words than the cache holds keeps its ids") {
  std::string text;
  for (int word = 0; word < 140'000; ++word) text += " the " + std::to_string(word);
  const Tokenizer tokenizer = load("gpt2");
  CHECK((tokenizer.decode(tokenizer.encode(text)) == text));
}

TEST_CASE("the tokenizer of bytes takes any bytes, and is read back from its own files") {
  const Scratch folder;
  Tokenizer::bytes().save_pretrained(folder / "new/folder");
  for (const Tokenizer& tokenizer :
       {Tokenizer::bytes(), Tokenizer::from_pretrained(folder / "new/folder")}) {
    CHECK(tokenizer.vocab_size() == 256);
    CHECK(tokenizer.encode("a \n\xff") == Ids{97, 32, 10, 255});
    CHECK(streamed(tokenizer, "\xff\xc3", 1) == Ids{255, 195});
    CHECK(tokenizer.decode({97, -1, 0xc3, 256, 0xa9, 255, std::int64_t{1} << 32}) == "aé\ufffd");
  }
}

TEST_CASE("the tokenizer of bytes keeps the files with which stopped runs were saved") {
  const Tokenizer tokenizer = Tokenizer::bytes();
  CHECK(
      tokenizer.files() ==
      std::map<std::string, std::string>{
          {"tokenizer.json", sg::detail::InputFile(fixture("../bytes_tokenizer.json")).read_all()},
          {"tokenizer_config.json", R"({"tokenizer_class":"PreTrainedTokenizerFast"})"}});
}

TEST_CASE("the older files give the same ids, however they were saved") {
  const Json texts = read_json(fixture("expected.json"))["texts"];
  for (const char* name : {"gpt2", "bert"}) {
    const Tokenizer whole = load(name);
    const Scratch folder;
    for (const auto& file : whole.files()) {
      std::string saved = "\ufeff";
      for (const char c : file.second) saved += c == '\n' ? "\r\n" : std::string(1, c);
      if (file.first != "tokenizer.json") folder.write(file.first, saved);
    }
    const Tokenizer older = Tokenizer::from_pretrained(folder.path());
    for (const Json& text : texts) {
      CHECK(older.encode(text.get<std::string>()) == whole.encode(text.get<std::string>()));
    }
  }
}

TEST_CASE("the older lists of added and special tokens are read") {
  const Scratch folder;
  fs::copy(fixture("bert") / "vocab.txt", folder.path());
  const std::int64_t size = load("bert").vocab_size();
  folder.write("added_tokens.json", Json{{"Gull", size}, {"<X>", size + 1}}.dump());
  folder.write("special_tokens_map.json", R"({"additional_special_tokens": ["<X>"]})");
  const Tokenizer tokenizer = Tokenizer::from_pretrained(folder.path());
  CHECK(tokenizer.encode("GULL<X>") == Ids{2, size, size + 1, 3});
  CHECK(tokenizer.decode({2, size, size + 1}, {.skip_special_tokens = true}) == "gull");
  CHECK(tokenizer.token_to_id("<X>") == size + 1);
  CHECK(tokenizer.token_to_id("[PAD]") == 0);
  CHECK(!tokenizer.token_to_id("<Y>"));
}

TEST_CASE("a saved tokenizer has its files as they were, and none of the one before") {
  const Scratch source;
  fs::copy(fixture("bert") / "vocab.txt", source.path());
  source.write("chat_template.jinja", "{{ messages }}\r\n");
  source.write("notes.txt", "not a tokenizer's");
  const Scratch target;
  target.write("config.json", "{}");
  load("gpt2").save_pretrained(target.path());
  Tokenizer::from_pretrained(source.path()).save_pretrained(target.path());
  CHECK(target.names() == std::set<std::string>{"chat_template.jinja", "config.json", "vocab.txt"});
  CHECK(target.read("chat_template.jinja") == "{{ messages }}\r\n");
  CHECK_ERROR(load("gpt2").save_pretrained(target / "config.json"), "cannot make the folder");
}

TEST_CASE("a text that is not UTF-8 is refused, with the place") {
  const Tokenizer tokenizer = load("gpt2");
  CHECK_ERROR(tokenizer.encode("caf\xe9"), "byte 4 is 0xe9");
  CHECK_ERROR(streamed(tokenizer, "caf\xe9 au lait", 1), "byte 4 is 0xe9");
  CHECK_ERROR(tokenizer.encode(std::string(70'000, '.') + "\xff"), "byte 70001 is 0xff");
}

TEST_CASE("a stream cannot go on after its end") {
  EncodeStream encoder(load("gpt2"));
  encoder.finish();
  CHECK_ERROR(encoder.feed("more"), "has finished");
  DecodeStream decoder(load("gpt2"));
  decoder.finish();
  CHECK_ERROR(decoder.feed(1), "has finished");
}

TEST_CASE("a tokenizer that would give other ids is refused") {
  const std::vector<std::pair<const char*, const char*>> cases{
      {R"({"model": null})", "has no model"},
      {R"({"model": {"type": "Unigram"}})", "the model is Unigram"},
      {R"({"model": {"dropout": 0.1}})", "dropout is 0.1"},
      {R"({"model": {"end_of_word_suffix": "</w>"}})", "end_of_word_suffix is"},
      {R"({"model": {"continuing_subword_prefix": "##"}})", "continuing_subword_prefix is"},
      {R"({"model": {"merges": ["q zz"]}})", "lacks 'zz'"},
      {R"({"model": {"merges": ["qzz"]}})", "is not two tokens"},
      {R"({"model": {"merges": [["t", "h", "e"]]}})", "is not two tokens"},
      {R"({"model": {"vocab": {"a": -1}}})", "invalid id -1"},
      {R"({"model": {"vocab": {"a": 0}}})", "both have the id 0"},
      {R"({"model": {"ignore_merges": "yes"}})", "ignore_merges is \"yes\""},
      {R"({"normalizer": {"type": "Precompiled"}})", "the normalizer is Precompiled"},
      {R"({"normalizer": {"type": "Replace"}})", "does not describe a tokenizer"},
      {R"({"pre_tokenizer": {"type": "Whitespace"}})", "the pre_tokenizer is Whitespace"},
      {R"({"pre_tokenizer": {"type": "Metaspace"}})", "must be one character"},
      {R"({"post_processor": {"type": "Other"}})", "post_processor is Other"},
      {R"({"post_processor": {"type": "TemplateProcessing", "single": []}})", "the text 0 times"},
      {R"({"post_processor": {"type": "BertProcessing", "cls": ["x", 999]}})",
       "999, which is no token"},
      {R"({"decoder": {"type": "CTC"}})", "the decoder is CTC"},
      {R"({"added_tokens": [{"id": 0}]})", "an added token has no content"},
      {R"({"added_tokens": [{"id": 999, "content": "<x>"}]})", "'<x>' is given the id 999"},
  };
  for (const auto& item : cases) CHECK_ERROR(load("gpt2", Json::parse(item.first)), item.second);

  for (const char* pattern : {"^a", "\\w+", "(?<=a)b", "a*", "[a[b]]", "a{1,2}+", "(a", "\\p{L"}) {
    const Json split{
        {"type", "Split"}, {"pattern", {{"Regex", pattern}}}, {"behavior", "Isolated"}};
    CHECK_ERROR(load("gpt2", {{"pre_tokenizer", split}}), "the pattern '" + std::string(pattern));
  }

  const Json same = Json::object();
  CHECK_ERROR(load("gpt2", same, {{"fix_mistral_regex", true}}), "fix_mistral_regex is true");
  CHECK_ERROR(load("bert", same, {{"do_lower_case", "no"}}), "do_lower_case is \"no\"");
  CHECK_ERROR(load("gpt2", same, {{"tokenizer_class", "CLIPTokenizer"}}, true),
              "tokenizer_class is CLIPTokenizer");
  CHECK_ERROR(load("gpt2", same, {{"add_bos_token", true}, {"bos_token", nullptr}}, true),
              "there is no bos_token");
  const Scratch folder;
  CHECK_ERROR(Tokenizer::from_pretrained(folder.path()), "has no tokenizer");
  folder.write("vocab.txt", "[UNK]\n[SEP]\n");
  CHECK_ERROR(Tokenizer::from_pretrained(folder.path()), "lacks '[CLS]'");
}
