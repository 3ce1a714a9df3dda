#include "text/tokenizer.h"

#include <algorithm>
#include <sstream>

#include "text/plumbing.h"

namespace samples {
namespace {

namespace fs = std::filesystem;
using Kind = TokenizerSpec::Kind;

Token token_from(const Json& id, const std::string& text, const fs::path& file) {
  constexpr Token kLimit = 1 << 24;
  if (!id.is_number_unsigned() || id >= kLimit) {
    refuse("{}: the token '{}' has the invalid id {:.60}", file.string(), text, id.dump());
  }
  return id.get<Token>();
}

Vocabulary vocabulary_from(const Json& object, const fs::path& file) {
  if (!object.is_object() || object.empty()) refuse("{} has no vocabulary", file.string());
  Vocabulary vocabulary;
  for (const auto& item : object.items()) {
    vocabulary.emplace(item.key(), token_from(item.value(), item.key(), file));
  }
  return vocabulary;
}

void add_merge(TokenizerSpec& spec, const std::string& line, const fs::path& file) {
  const std::size_t space = line.find(' ');
  if (space == std::string::npos) {
    refuse("{}: the merge '{:.60}' is not two tokens with a space between", file.string(), line);
  }
  spec.merges.emplace_back(line.substr(0, space), line.substr(space + 1));
}

void add_token(TokenizerSpec& spec, const Json& token, const Json& id, const fs::path& file) {
  for (const char* key : {"lstrip", "rstrip", "single_word"}) {
    require_setting(token, key, false, file);
  }
  const auto text = setting<std::string>(token, "content", "", file);
  if (text.empty()) refuse("{}: an added token has no content", file.string());
  const bool normalised = setting(token, "normalized", false, file);
  (normalised ? spec.added_normalised : spec.added)[text] = token_from(id, text, file);
}

/// A stage of tokenizer.json's pipeline, which must be of the given type, or absent for "none".
const Json& stage(Json& root, const char* name, const std::string& type, const fs::path& file) {
  const auto found = setting<std::string>(root[name], "type", "none", file);
  if (found != type) {
    refuse("{}: the {} is {}, and for this model only {} is supported", file.string(), name, found,
           type);
  }
  return root[name];
}

constexpr Token kText = -1;

/// The tokens that a post-processor makes of a text, for which `kText` stands.
std::vector<Token> wrapping_of(const Json& processor, const fs::path& file) {
  const auto type = setting<std::string>(processor, "type", "none", file);
  if (type == "none" || type == "ByteLevel") return {kText};
  if (type == "BertProcessing") {
    return {processor.at("cls").at(1).get<Token>(), kText, processor.at("sep").at(1).get<Token>()};
  }
  if (type != "TemplateProcessing") {
    refuse("{}: the post_processor is {}, which is not supported", file.string(), type);
  }
  std::vector<Token> tokens;
  for (const Json& piece : processor.at("single")) {
    if (piece.contains("Sequence")) {
      tokens.push_back(kText);
      continue;
    }
    const auto name = piece.at("SpecialToken").at("id").get<std::string>();
    for (const Json& id : processor.at("special_tokens").at(name).at("ids")) {
      tokens.push_back(id.get<Token>());
    }
  }
  return tokens;
}

void read_whole(TokenizerSpec& spec, Kind kind) {
  const fs::path& file = spec.source;
  Json root = read_json(file);
  Json model = std::move(root["model"]);
  if (!model.is_object()) refuse("{} has no model", file.string());
  require_setting(model, "type", kind == Kind::ByteBpe ? "BPE" : "WordPiece", file);
  spec.vocabulary = vocabulary_from(model["vocab"], file);
  for (Json& token : root["added_tokens"]) add_token(spec, token, token["id"], file);
  const bool wraps = kind == Kind::WordPiece;
  const std::vector<Token> wanted =
      wraps ? std::vector{spec.id("[CLS]"), kText, spec.id("[SEP]")} : std::vector{kText};
  if (wrapping_of(root["post_processor"], file) != wanted) {
    refuse("{}: for this model the post_processor must add {}", file.string(),
           wraps ? "just the vocabulary's [CLS] and [SEP]" : "no token");
  }
  if (kind == Kind::WordPiece) {
    stage(root, "pre_tokenizer", "BertPreTokenizer", file);
    const Json& normaliser = stage(root, "normalizer", "BertNormalizer", file);
    require_setting(normaliser, "clean_text", true, file);
    require_setting(model, "unk_token", "[UNK]", file);
    require_setting(model, "continuing_subword_prefix", "##", file);
    require_setting(model, "max_input_chars_per_word", 100, file);
    spec.lowercase = setting(normaliser, "lowercase", true, file);
    spec.strip_accents = setting(normaliser, "strip_accents", spec.lowercase, file);
    spec.split_chinese = setting(normaliser, "handle_chinese_chars", true, file);
    return;
  }
  stage(root, "normalizer", "none", file);
  const Json& splitter = stage(root, "pre_tokenizer", "ByteLevel", file);
  require_setting(splitter, "use_regex", true, file);
  require_setting(model, "dropout", 0, file);
  require_setting(model, "ignore_merges", false, file);
  require_setting(model, "continuing_subword_prefix", "", file);
  require_setting(model, "end_of_word_suffix", "", file);
  spec.add_prefix_space = setting(splitter, "add_prefix_space", false, file);
  for (const Json& merge : model["merges"]) {
    if (merge.is_string()) {
      add_merge(spec, merge.get<std::string>(), file);
    } else {
      spec.merges.emplace_back(merge.at(0).get<std::string>(), merge.at(1).get<std::string>());
    }
  }
}

void read_parts(TokenizerSpec& spec, Kind kind) {
  const fs::path folder = spec.source.parent_path();
  const fs::path file = folder / "tokenizer_config.json";
  Json config = fs::exists(file) ? read_json(file) : Json::object();
  std::vector<std::string> special{"<|endoftext|>"};
  if (kind == Kind::WordPiece) {
    special = {"[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"};
    std::istringstream lines(read_text(spec.source));
    Token id = 0;
    for (std::string line; std::getline(lines, line);) spec.vocabulary[line] = id++;
    spec.lowercase = setting(config, "do_lower_case", true, file);
    spec.strip_accents = setting(config, "strip_accents", spec.lowercase, file);
    spec.split_chinese = setting(config, "tokenize_chinese_chars", true, file);
  } else {
    spec.vocabulary = vocabulary_from(read_json(spec.source), spec.source);
    std::istringstream lines(read_text(folder / "merges.txt"));
    for (std::string line; std::getline(lines, line);) {
      if (!line.empty() && !line.starts_with("#version")) {
        add_merge(spec, line, folder / "merges.txt");
      }
    }
    for (const char* key : {"add_bos_token", "add_eos_token"}) {
      require_setting(config, key, false, file);
    }
    spec.add_prefix_space = setting(config, "add_prefix_space", false, file);
  }
  for (const std::string& token : special) {
    if (spec.vocabulary.contains(token)) spec.added[token] = spec.id(token);
  }
  if (config.contains("added_tokens_decoder")) {
    for (const auto& item : config["added_tokens_decoder"].items()) {
      add_token(spec, item.value(), Json::parse(item.key()), file);
    }
  } else if (const fs::path added = folder / "added_tokens.json"; fs::exists(added)) {
    const Json tokens = read_json(added);
    if (!tokens.empty()) spec.added_normalised = vocabulary_from(tokens, added);
  }
}

}  // namespace

AddedTokens::AddedTokens(Vocabulary tokens) : tokens_(std::move(tokens)) {
  std::vector<std::string_view> texts;
  for (const auto& [text, id] : tokens_) texts.push_back(text);
  // In falling order a token comes before its prefixes, so the longest one matches.
  std::sort(texts.rbegin(), texts.rend());
  std::string expression;
  for (const std::string_view text : texts) expression += "|" + Regex::escaped(text);
  if (!texts.empty()) pattern_.emplace(expression.substr(1));
}

void AddedTokens::encode(std::string_view text, std::vector<Token>& out,
                         const std::function<void(std::string_view)>& rest) const {
  if (text.empty()) return;
  if (!pattern_) return rest(text);
  pattern_->split(text, [&](std::string_view piece, bool matched) {
    matched ? out.push_back(tokens_.at(std::string(piece))) : rest(piece);
  });
}

TokenizerSpec TokenizerSpec::read(const fs::path& folder, Kind kind) {
  TokenizerSpec spec;
  for (const char* name : kTokenizerFiles) {
    if (fs::exists(folder / name)) spec.files[name] = read_bytes(folder / name);
  }
  const bool whole = spec.files.contains("tokenizer.json");
  const char* parts = kind == Kind::ByteBpe ? "vocab.json" : "vocab.txt";
  if (!whole && !spec.files.contains(parts)) {
    refuse(
        "{} has no tokenizer: neither tokenizer.json nor {}; copy one from the model that this "
        "one was made from",
        folder.string(), parts);
  }
  spec.source = folder / (whole ? "tokenizer.json" : parts);
  try {
    whole ? read_whole(spec, kind) : read_parts(spec, kind);
  } catch (const Json::exception& error) {
    refuse("{} does not describe a tokenizer: {}", spec.source.string(), error.what());
  }
  return spec;
}

Token TokenizerSpec::size() const {
  Token size = 0;
  for (const Vocabulary* tokens : {&vocabulary, &added, &added_normalised}) {
    for (const auto& [text, id] : *tokens) size = std::max(size, id + 1);
  }
  return size;
}

Token TokenizerSpec::id(const std::string& token) const {
  const auto found = vocabulary.find(token);
  if (found == vocabulary.end()) {
    refuse("{}: the vocabulary lacks '{}', which the tokenizer needs", source.string(), token);
  }
  return found->second;
}

void require_utf8(std::string_view text) {
  if (const std::size_t valid = utf8_prefix(text); valid < text.size()) {
    refuse("cannot tokenise a text that is not UTF-8: byte {} is {:#04x}", valid + 1,
           static_cast<unsigned char>(text[valid]));
  }
}

}  // namespace samples
