#include "shardgrad/nn/tokenizers/reading/folder.h"

#include <sstream>

#include "shardgrad/autograd/folder_update.h"
#include "shardgrad/nn/tokenizers/encoding/byte_level.h"
#include "shardgrad/nn/tokenizers/reading/config.h"
#include "shardgrad/nn/tokenizers/reading/description.h"
#include "shardgrad/nn/tokenizers/reading/files.h"
#include "shardgrad/nn/tokenizers/text/unicode.h"
#include "shardgrad/nn/tokenizers/text_file.h"

namespace shardgrad::detail {
namespace {

namespace fs = std::filesystem;

constexpr const char* kQwenWords =
    R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)";

/// Without tokenizer.json, the stages follow from the name of transformers' class.
std::string class_of(const Config& config, const fs::path& folder, const char* usual) {
  std::string name = config.class_name();
  if (!name.empty()) return name;
  const fs::path file = folder / "config.json";
  const std::string type =
      fs::exists(file) ? setting<std::string>(read_json(file), "model_type", "", file) : "";
  if (type.starts_with("qwen")) return "Qwen2Tokenizer";
  return type == "roberta" ? "RobertaTokenizer" : usual;
}

/// RoBERTa's tokenizer is GPT-2's, with special tokens of its own round a text.
void add_roberta_tokens(Json& root, Config& config) {
  for (const char* role : {"bos_token", "cls_token"}) config.assume(role, "<s>");
  for (const char* role : {"eos_token", "sep_token"}) config.assume(role, "</s>");
  config.assume("unk_token", "<unk>");
  config.assume("pad_token", "<pad>");
  config.assume("mask_token", "<mask>");
  const auto entry = [&](const char* role) {
    return Json::array({config.token(role), root["model"]["vocab"].at(config.token(role))});
  };
  root["post_processor"] = {
      {"type", "RobertaProcessing"}, {"cls", entry("cls_token")}, {"sep", entry("sep_token")}};
}

[[noreturn]] void refuse_class(const std::string& name, const fs::path& folder) {
  fail(
      "{}: the tokenizer_class is {:.60}, which is supported only with a tokenizer.json; save the "
      "tokenizer again with transformers",
      (folder / "tokenizer_config.json").string(), name);
}

/// What tokenizer.json would say of vocab.json and merges.txt.
Json describe_bpe(const fs::path& folder, Config& config) {
  Json root;
  root["model"] = {{"type", "BPE"}, {"merges", Json::array()}};
  root["model"]["vocab"] = read_json(folder / "vocab.json");
  std::istringstream lines(models::read_text(folder / "merges.txt"));
  for (std::string line; std::getline(lines, line);) {
    if (line.empty() || line.starts_with("#version")) continue;
    root["model"]["merges"].push_back(read_merge(line, folder / "merges.txt"));
  }
  Json bytes{{"type", "ByteLevel"}, {"add_prefix_space", false}};
  root["decoder"] = root["pre_tokenizer"] = bytes;
  const std::string name = class_of(config, folder, "GPT2Tokenizer");
  if (name == "Qwen2Tokenizer") {
    bytes["use_regex"] = false;
    const Json words{
        {"type", "Split"}, {"pattern", {{"Regex", kQwenWords}}}, {"behavior", "Isolated"}};
    root["normalizer"] = {{"type", "NFC"}};
    root["pre_tokenizer"] = {{"type", "Sequence"}, {"pretokenizers", {words, bytes}}};
  } else if (name == "RobertaTokenizer") {
    add_roberta_tokens(root, config);
  } else if (name != "GPT2Tokenizer") {
    refuse_class(name, folder);
  }
  if (root["model"]["vocab"].contains("<|endoftext|>")) {
    for (const char* role : {"eos_token", "unk_token"}) config.assume(role, "<|endoftext|>");
    if (name == "GPT2Tokenizer") config.assume("bos_token", "<|endoftext|>");
  }
  return root;
}

/// What tokenizer.json would say of vocab.txt, but for the tokens that `config` names.
Json describe_word_piece(const fs::path& folder, Config& config) {
  const std::string name = class_of(config, folder, "BertTokenizer");
  if (name != "BertTokenizer" && name != "DistilBertTokenizer") refuse_class(name, folder);
  Json root;
  Json& vocabulary = root["model"]["vocab"];
  std::istringstream lines(models::read_text(folder / "vocab.txt"));
  std::size_t id = 0;
  for (std::string line; std::getline(lines, line);) {
    vocabulary[std::string(without_trailing_space(line))] = id++;
  }
  const auto need = [&](const char* role, const char* usual) {
    config.assume(role, usual);
    if (vocabulary.contains(config.token(role))) return;
    fail("{}: the vocabulary lacks '{}', which the tokenizer needs as its {}",
         (folder / "vocab.txt").string(), config.token(role), role);
  };
  need("unk_token", "[UNK]");
  need("sep_token", "[SEP]");
  need("cls_token", "[CLS]");
  if (vocabulary.contains("[PAD]")) config.assume("pad_token", "[PAD]");
  if (vocabulary.contains("[MASK]")) config.assume("mask_token", "[MASK]");
  root["model"]["type"] = "WordPiece";
  root["normalizer"] = {{"type", "BertNormalizer"}};
  root["pre_tokenizer"] = {{"type", "BertPreTokenizer"}};
  root["decoder"] = {{"type", "WordPiece"}};
  return root;
}

}  // namespace

Pipeline read_tokenizer(const fs::path& folder) {
  FolderUpdate::finish(folder);
  Files files = read_files(folder, tokenizer_file_names());
  const bool whole = files.contains("tokenizer.json");
  const bool merges = files.contains("vocab.json");
  if (!whole && !merges && !files.contains("vocab.txt")) {
    fail(
        "{} has no tokenizer: neither tokenizer.json nor vocab.json nor vocab.txt; copy one from "
        "the "
        "model that this one was made from",
        folder.string());
  }
  const fs::path source = folder / (whole ? "tokenizer.json" : merges ? "vocab.json" : "vocab.txt");
  try {
    Config config(folder);
    Json root = whole    ? read_json(source)
                : merges ? describe_bpe(folder, config)
                         : describe_word_piece(folder, config);
    config.apply(root);
    Pipeline pipeline = read_description(root, source, config.splits_special_tokens());
    // Where there is a tokenizer.json, transformers lets its post-processor decide.
    if (!whole && merges && pipeline.opening.empty()) config.add_ends(pipeline);
    pipeline.eos_token = config.token("eos_token");
    pipeline.files = std::move(files);
    return pipeline;
  } catch (const Json::exception& error) {
    fail("{} does not describe a tokenizer: {:.300}", source.string(), error.what());
  }
}

Pipeline byte_tokenizer() {
  Json vocabulary;
  for (const std::string& spelling : byte_spellings()) {
    vocabulary.emplace(spelling, vocabulary.size());
  }
  const Json bytes{{"type", "ByteLevel"}, {"add_prefix_space", false}, {"trim_offsets", true}};
  const Json model{{"type", "BPE"}, {"vocab", vocabulary}, {"merges", Json::array()}};
  const Json root{{"version", "1.0"},
                  {"added_tokens", Json::array()},
                  {"pre_tokenizer", bytes},
                  {"decoder", bytes},
                  {"model", model}};
  Pipeline pipeline = read_description(root, "tokenizer.json", false);
  // A stopped run resumes only if these files keep their bytes.
  pipeline.files["tokenizer.json"] = root.dump();
  // GPT-2's own class would add a 257th token, for the end of a text.
  pipeline.files["tokenizer_config.json"] =
      Json{{"tokenizer_class", "PreTrainedTokenizerFast"}}.dump();
  return pipeline;
}

}  // namespace shardgrad::detail
