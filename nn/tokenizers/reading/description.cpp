#include "shardgrad/nn/tokenizers/reading/description.h"

#include "shardgrad/nn/tokenizers/encoding/added_tokens.h"
#include "shardgrad/nn/tokenizers/encoding/byte_level.h"
#include "shardgrad/nn/tokenizers/encoding/normalizers.h"
#include "shardgrad/nn/tokenizers/encoding/split.h"
#include "shardgrad/nn/tokenizers/reading/patterns.h"
#include "shardgrad/nn/tokenizers/subwords/bpe.h"
#include "shardgrad/nn/tokenizers/subwords/word_piece.h"
#include "shardgrad/nn/tokenizers/text/unicode.h"

namespace shardgrad::detail {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kGpt2Words =
    R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)";
/// BERT also counts the ASCII symbols, such as $ and +.
constexpr std::string_view kBertPunctuation = R"([\p{P}!-/:-@\[-`{-~])";

/// Fills a pipeline, with a method for each key of tokenizer.json.
class Reader {
 public:
  Reader(const Json& root, const fs::path& file, Pipeline& pipeline)
      : root_(root), file_(file), pipeline_(pipeline) {}

  void read(bool split_special_tokens) {
    const Json& model = field(root_, "model");
    if (!model.is_object()) fail("{} has no model", file_.string());
    // The oldest files do not give the model's type.
    const std::string type = string(model, "type",
                                    model.contains("merges")                     ? "BPE"
                                    : model.contains("max_input_chars_per_word") ? "WordPiece"
                                                                                 : "none");
    if (type != "BPE" && type != "WordPiece") refuse("model", type);
    read_vocabulary(field(model, "vocab"));
    for (const Json* stage : stages("normalizer", "normalizers")) read_normalizer(*stage);
    read_added_tokens(split_special_tokens);
    for (const Json* stage : stages("pre_tokenizer", "pretokenizers")) read_pre_tokenizer(*stage);
    type == "BPE" ? read_bpe(model) : read_word_piece(model);
    for (const Json* stage : stages("post_processor", "processors")) read_post_processor(*stage);
    if (field(root_, "decoder").is_null()) pipeline_.steps.push_back(join_with_spaces());
    for (const Json* stage : stages("decoder", "decoders")) read_decoder(*stage);
  }

 private:
  [[noreturn]] void refuse(const char* what, const std::string& value) const {
    fail("{}: the {} is {:.60}, which is not supported", file_.string(), what, value);
  }

  std::string string(const Json& object, const char* key, const char* fallback = "") const {
    return setting<std::string>(object, key, fallback, file_);
  }

  bool flag(const Json& object, const char* key, bool fallback) const {
    return setting(object, key, fallback, file_);
  }

  std::size_t count(const Json& object, const char* key, std::int64_t fallback) const {
    const std::int64_t value = setting(object, key, fallback, file_);
    if (value < 0) fail("{}: {} is {}, and must not be negative", file_.string(), key, value);
    return static_cast<std::size_t>(value);
  }

  std::string character(const Json& object, const char* key) const {
    std::string value = string(object, key);
    if (std::count_if(value.begin(), value.end(), starts_character) != 1) {
      fail("{}: {} is '{:.60}', and must be one character", file_.string(), key, value);
    }
    return value;
  }

  Regex regex(std::string_view expression) const {
    return read_pattern(expression, file_.string());
  }

  Regex pattern(const Json& stage) const {
    const Json& given = stage.at("pattern");
    return regex(given.contains("Regex") ? string(given, "Regex")
                                         : Regex::escaped(string(given, "String")));
  }

  /// The stages under a key, with every Sequence opened.
  std::vector<const Json*> stages(const char* key, const char* list) const {
    std::vector<const Json*> found;
    const auto open = [&](const auto& self, const Json& stage) -> void {
      if (string(stage, "type") != "Sequence") return found.push_back(&stage);
      for (const Json& part : stage.at(list)) self(self, part);
    };
    if (!field(root_, key).is_null()) open(open, root_[key]);
    return found;
  }

  void add(StageMaker stage) { pipeline_.stages.push_back(std::move(stage)); }

  void read_vocabulary(const Json& tokens) {
    if (!tokens.is_object() || tokens.empty()) fail("{} has no vocabulary", file_.string());
    auto vocabulary = std::make_shared<Vocabulary>(file_.string());
    for (const auto& item : tokens.items()) {
      vocabulary->add(item.key(), read_id(item.value(), item.key(), file_));
    }
    pipeline_.vocabulary = std::move(vocabulary);
  }

  void read_normalizer(const Json& stage) {
    static const std::map<std::string, Form> forms{
        {"NFC", Form::Nfc}, {"NFD", Form::Nfd}, {"NFKC", Form::Nfkc}, {"NFKD", Form::Nfkd}};
    const std::string type = string(stage, "type", "none");
    if (forms.contains(type)) return add(normalize_to(forms.at(type)));
    if (type == "Lowercase") return add(lower_case());
    if (type == "Prepend") return add(prepend(string(stage, "prepend"), Prefixed::All));
    moves_start_ = type;
    if (type == "Replace") return add(replace(pattern(stage), string(stage, "content")));
    if (type != "BertNormalizer") refuse("normalizer", type);
    const bool lowers = flag(stage, "lowercase", true);
    if (flag(stage, "clean_text", true)) add(clean_text());
    if (flag(stage, "handle_chinese_chars", true)) add(space_out_chinese());
    if (flag(stage, "strip_accents", lowers)) {
      add(normalize_to(Form::Nfd));
      add(drop_marks());
    }
    if (lowers) add(lower_case());
  }

  /// The tokenizers package numbers added tokens itself, whatever ids the files state.
  Token added_id(const Json& token, const std::string& content) const {
    const Vocabulary& vocabulary = *pipeline_.vocabulary;
    const Token next = std::max(vocabulary.count(), pipeline_.added.end());
    const Token id =
        pipeline_.added.find(content).value_or(vocabulary.find(content).value_or(next));
    if (token.contains("id") && read_id(token["id"], content, file_) != id) {
      fail(
          "{}: the added token '{:.60}' is given the id {}, but its place in the vocabulary is {}; "
          "the tokenizer's files do not belong together",
          file_.string(), content, token["id"].dump(), id);
    }
    return id;
  }

  /// Puts a search on either side of the normalizers.
  void read_added_tokens(bool split_special_tokens) {
    std::vector<AddedToken> before;
    std::vector<AddedToken> after;
    for (const Json& entry : field(root_, "added_tokens")) {
      const std::string content = string(entry, "content");
      if (content.empty()) fail("{}: an added token has no content", file_.string());
      const bool special = flag(entry, "special", false);
      AddedToken token{.content = content,
                       .id = added_id(entry, content),
                       .lstrip = flag(entry, "lstrip", false),
                       .rstrip = flag(entry, "rstrip", false),
                       .single_word = flag(entry, "single_word", false),
                       .as_text = special && split_special_tokens};
      pipeline_.added.add(content, token.id);
      if (special) pipeline_.special.insert(token.id);
      if (!flag(entry, "normalized", !special)) {
        before.push_back(std::move(token));
        continue;
      }
      token.content = normalized(pipeline_.stages, content);
      if (token.content.empty()) {
        fail("{}: the normalizer leaves nothing of the added token '{:.60}'", file_.string(),
             content);
      }
      pipeline_.normalized[token.id] = token.content;
      after.push_back(std::move(token));
    }
    if (!after.empty()) add(find_added_tokens(std::move(after)));
    if (!before.empty()) {
      pipeline_.stages.insert(pipeline_.stages.begin(), find_added_tokens(std::move(before)));
    }
  }

  void read_pre_tokenizer(const Json& stage) {
    const std::string type = string(stage, "type", "none");
    if (type == "ByteLevel") {
      if (flag(stage, "add_prefix_space", false)) add(prepend(" ", Prefixed::ThoseWithout));
      if (flag(stage, "use_regex", true)) add(split(regex(kGpt2Words), Matches::Isolated));
      add(spell_bytes());
    } else if (type == "Split") {
      add(split(pattern(stage), behavior(stage)));
    } else if (type == "Digits") {
      const bool each = flag(stage, "individual_digits", false);
      add(split(regex(R"(\p{N})"), each ? Matches::Isolated : Matches::Contiguous));
    } else if (type == "Metaspace") {
      read_metaspace(stage);
    } else if (type == "BertPreTokenizer") {
      add(split(regex(R"(\s)"), Matches::Removed));
      add(split(regex(kBertPunctuation), Matches::Isolated));
    } else {
      refuse("pre_tokenizer", type);
    }
    moves_start_ = type;
  }

  Matches behavior(const Json& stage) const {
    static const std::map<std::string, Matches> behaviors{
        {"Isolated", Matches::Isolated},
        {"Contiguous", Matches::Contiguous},
        {"Removed", Matches::Removed},
        {"MergedWithPrevious", Matches::MergedWithPrevious},
        {"MergedWithNext", Matches::MergedWithNext}};
    const std::string name = string(stage, "behavior", "none");
    if (!behaviors.contains(name)) refuse("behavior of a Split", name);
    if (name == "Removed" && flag(stage, "invert", false)) return Matches::Only;
    if (name.starts_with("Merged")) require_setting(stage, "invert", false, file_);
    return behaviors.at(name);
  }

  void read_metaspace(const Json& stage) {
    const std::string space = character(stage, "replacement");
    const std::string scheme = prepend_scheme(stage, file_);
    if (scheme == "first" && !moves_start_.empty()) {
      refuse("prepend_scheme", "first after " + moves_start_);
    }
    add(replace(regex(" "), space));
    if (scheme != "never") {
      add(prepend(space, scheme == "first" ? Prefixed::FirstIfWithout : Prefixed::ThoseWithout));
    }
    if (flag(stage, "split", true)) {
      add(split(regex(Regex::escaped(space)), Matches::MergedWithNext));
    }
  }

  void read_bpe(const Json& model) {
    require_setting(model, "dropout", 0, file_);
    require_setting(model, "continuing_subword_prefix", "", file_);
    require_setting(model, "end_of_word_suffix", "", file_);
    const Vocabulary& vocabulary = *pipeline_.vocabulary;
    Bpe bpe;
    bpe.vocabulary = pipeline_.vocabulary;
    bpe.ignore_merges = flag(model, "ignore_merges", false);
    bpe.byte_fallback = flag(model, "byte_fallback", false);
    bpe.fuse_unknown = flag(model, "fuse_unk", false);
    const std::vector<const Json*> splitters = stages("pre_tokenizer", "pretokenizers");
    const bool knows_all =
        !splitters.empty() && string(*splitters.back(), "type") == "ByteLevel" &&
        std::all_of(byte_spellings().begin(), byte_spellings().end(),
                    [&](const std::string& byte) { return vocabulary.find(byte).has_value(); });
    if (!knows_all && !field(model, "unk_token").is_null()) {
      bpe.unknown = vocabulary.id(string(model, "unk_token"));
    }
    for (const Json& merge : field(model, "merges")) {
      const Json pair = merge.is_string() ? read_merge(merge.get<std::string>(), file_) : merge;
      if (pair.size() != 2) {
        fail("{}: the merge {:.60} is not two tokens", file_.string(), pair.dump());
      }
      bpe.merges.add(pair.at(0).get<std::string>(), pair.at(1).get<std::string>(), vocabulary);
    }
    pipeline_.takes_any_bytes = knows_all && pipeline_.end() == 256 && bpe.merges.empty() &&
                                pipeline_.added.count() == 0 &&
                                field(root_, "normalizer").is_null() && splitters.size() == 1 &&
                                !flag(*splitters[0], "add_prefix_space", false);
    if (!pipeline_.takes_any_bytes) return add(merge_pairs(std::move(bpe)));
    pipeline_.stages = {token_per_byte(vocabulary)};
  }

  void read_word_piece(const Json& model) {
    add(cover_words({.vocabulary = pipeline_.vocabulary,
                     .prefix = string(model, "continuing_subword_prefix", "##"),
                     .unknown = pipeline_.vocabulary->id(string(model, "unk_token", "[UNK]")),
                     .longest_word = count(model, "max_input_chars_per_word", 100)}));
  }

  Token known_id(const Json& id, const Json& name) const {
    const Token token = read_id(id, name.get<std::string>(), file_);
    if (token >= pipeline_.end()) {
      fail("{}: the post_processor adds the id {}, which is no token", file_.string(), token);
    }
    return token;
  }

  void read_post_processor(const Json& stage) {
    const std::string type = string(stage, "type", "none");
    if (type == "ByteLevel") return;  // It changes only offsets.
    if (!pipeline_.opening.empty() || !pipeline_.closing.empty()) {
      refuse("post_processor", type + " after another that adds tokens");
    }
    if (type == "BertProcessing" || type == "RobertaProcessing") {
      pipeline_.opening = {known_id(stage.at("cls").at(1), stage["cls"][0])};
      pipeline_.closing = {known_id(stage.at("sep").at(1), stage["sep"][0])};
      return;
    }
    if (type != "TemplateProcessing") refuse("post_processor", type);
    int texts = 0;
    for (const Json& item : stage.at("single")) {
      if (item.contains("Sequence")) {
        require_setting(item["Sequence"], "id", "A", file_);
        ++texts;
        continue;
      }
      const Json& name = item.at("SpecialToken").at("id");
      for (const Json& id : stage.at("special_tokens").at(name.get<std::string>()).at("ids")) {
        (texts == 0 ? pipeline_.opening : pipeline_.closing).push_back(known_id(id, name));
      }
    }
    if (texts != 1) refuse("post_processor", text("a template that has the text {} times", texts));
  }

  void read_decoder(const Json& stage) {
    const std::string type = string(stage, "type", "none");
    std::vector<StepMaker>& steps = pipeline_.steps;
    if (type == "Fuse") {
      fused_ = true;
    } else if (type == "Strip") {
      require_setting(stage, "stop", 0, file_);
      steps.push_back(strip_start(character(stage, "content"), count(stage, "start", 0),
                                  fused_ ? Stripped::WholeText : Stripped::EachToken));
    } else if (fused_) {
      refuse("decoder", type + " after the tokens are joined");
    } else if (type == "ByteLevel") {
      steps.push_back(read_spelled_bytes());
      fused_ = true;
    } else if (type == "ByteFallback") {
      steps.push_back(read_fallback_bytes());
    } else if (type == "WordPiece") {
      steps.push_back(
          join_word_pieces(string(stage, "prefix", "##"), flag(stage, "cleanup", true)));
    } else if (type == "Metaspace") {
      const bool prepends = prepend_scheme(stage, file_) != "never";
      steps.push_back(replace_in_tokens(character(stage, "replacement"), " ", prepends ? "" : " "));
    } else if (type == "Replace") {
      const std::string literal = string(stage.at("pattern"), "String");
      if (literal.empty()) refuse("decoder", "Replace of " + stage["pattern"].dump());
      steps.push_back(
          replace_in_tokens(literal, string(stage, "content"), string(stage, "content")));
    } else {
      refuse("decoder", type);
    }
  }

  const Json& root_;
  const fs::path& file_;
  Pipeline& pipeline_;
  /// A stage so far after which the first span may not begin at the text's first character.
  std::string moves_start_;
  /// Whether the decoders so far have made one token of all.
  bool fused_ = false;
};

}  // namespace

Pipeline read_description(const Json& root, const fs::path& file, bool split_special_tokens) {
  Pipeline pipeline(file.string());
  Reader(root, file, pipeline).read(split_special_tokens);
  return pipeline;
}

const Json& field(const Json& object, const char* key) {
  static const Json absent;
  const auto found = object.find(key);
  return found == object.end() ? absent : *found;
}

Token read_id(const Json& id, const std::string& token, const fs::path& file) {
  constexpr std::uint64_t kLimit = 1 << 24;
  if (!id.is_number_unsigned() || id.get<std::uint64_t>() >= kLimit) {
    fail("{}: the token '{}' has the invalid id {:.60}", file.string(), token, id.dump());
  }
  return id.get<Token>();
}

Json read_merge(const std::string& line, const fs::path& file) {
  const std::size_t space = line.find(' ');
  if (space == std::string::npos) {
    fail("{}: the merge '{:.60}' is not two tokens with a space between", file.string(), line);
  }
  return Json::array({line.substr(0, space), line.substr(space + 1)});
}

std::string prepend_scheme(const Json& stage, const fs::path& file) {
  const bool adds = setting(stage, "add_prefix_space", true, file);
  std::string scheme =
      setting<std::string>(stage, "prepend_scheme", adds ? "always" : "never", file);
  if (scheme != "always" && scheme != "first" && scheme != "never") {
    fail("{}: the prepend_scheme is {:.60}, which is not supported", file.string(), scheme);
  }
  return scheme;
}

}  // namespace shardgrad::detail
