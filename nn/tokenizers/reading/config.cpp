#include "shardgrad/nn/tokenizers/reading/config.h"

#include <array>

#include "shardgrad/nn/tokenizers/reading/description.h"

namespace shardgrad::detail {
namespace {

namespace fs = std::filesystem;

constexpr std::array<std::string_view, 7> kRoles{"bos_token", "eos_token", "unk_token", "sep_token",
                                                 "pad_token", "cls_token", "mask_token"};

Json read_if_present(const fs::path& file) {
  return fs::exists(file) ? read_json(file) : Json::object();
}

std::string content_of(const Json& token, const fs::path& file) {
  return token.is_string() ? token.get<std::string>()
                           : setting<std::string>(token, "content", "", file);
}

/// Calls `change` with each stage of a type, in a stage that may be a sequence.
void for_each_stage(Json& stage, std::string_view type, const std::function<void(Json&)>& change) {
  if (!stage.is_structured()) return;
  if (stage.contains("type") && stage["type"] == type) return change(stage);
  for (Json& part : stage) for_each_stage(part, type, change);
}

}  // namespace

Config::Config(const fs::path& folder)
    : file_(folder / "tokenizer_config.json"), settings_(read_if_present(file_)) {
  require_setting(settings_, "fix_mistral_regex", false, file_);
  if (settings_.contains("added_tokens_decoder")) {
    const Json tokens = setting(settings_, "added_tokens_decoder", Json::object(), file_);
    for (const auto& item : tokens.items()) {
      const Json id = Json::parse(item.key(), nullptr, false);
      const std::string content = setting<std::string>(item.value(), "content", "", file_);
      if (content.empty()) fail("{}: an added token has no content", file_.string());
      added_[read_id(id.is_discarded() ? Json(item.key()) : id, content, file_)] = item.value();
    }
    return;
  }
  settings_.update(read_if_present(folder / "special_tokens_map.json"));
  const std::vector<Json> special = special_tokens();
  const fs::path file = folder / "added_tokens.json";
  const Json tokens = read_if_present(file);
  for (const auto& item : tokens.items()) {
    const bool is_special = std::any_of(special.begin(), special.end(), [&](const Json& token) {
      return content_of(token, file_) == item.key();
    });
    added_[read_id(item.value(), item.key(), file)] = {{"content", item.key()},
                                                       {"special", is_special}};
  }
}

std::string Config::class_name() const {
  std::string name = setting<std::string>(settings_, "tokenizer_class", "", file_);
  if (name.ends_with("Fast")) name.resize(name.size() - 4);
  return name;
}

bool Config::splits_special_tokens() const {
  return setting(settings_, "split_special_tokens", false, file_);
}

std::string Config::token(const char* role) const {
  return content_of(field(settings_, role), file_);
}

void Config::assume(const char* role, const char* token) { settings_.emplace(role, token); }

void Config::apply(Json& root) const {
  apply_added_tokens(root["added_tokens"]);
  // These classes have no stages of their own to set, and take tokenizer.json as it is.
  if (class_name() == "PreTrainedTokenizer" || class_name() == "TokenizersBackend") return;
  for_each_stage(root["normalizer"], "BertNormalizer", [&](Json& stage) {
    apply_bert_normalizer(stage);
    apply_bert_tokens(root);
  });
  apply_prefix_space(root);
}

void Config::apply_bert_tokens(Json& root) const {
  if (!field(root, "model").is_object()) return;
  Json& model = root["model"];
  if (!token("unk_token").empty()) model["unk_token"] = token("unk_token");
  const Json& vocabulary = field(model, "vocab");
  const std::string first = token("cls_token");
  const std::string last = token("sep_token");
  if (first.empty() || last.empty()) return;
  const auto entry = [&](const std::string& name) {
    if (vocabulary.contains(name)) return Json::array({name, vocabulary[name]});
    for (const Json& added : field(root, "added_tokens")) {
      if (content_of(added, file_) == name && added.contains("id")) {
        return Json::array({name, added["id"]});
      }
    }
    fail("{}: the vocabulary lacks '{}', which the tokenizer needs", file_.string(), name);
  };
  root["post_processor"] = {
      {"type", "BertProcessing"}, {"cls", entry(first)}, {"sep", entry(last)}};
}

void Config::apply_bert_normalizer(Json& normalizer) const {
  const auto copy = [&](const char* from, const char* to) {
    if (!field(settings_, from).is_null()) normalizer[to] = setting(settings_, from, true, file_);
  };
  copy("do_lower_case", "lowercase");
  copy("tokenize_chinese_chars", "handle_chinese_chars");
  // Here null is a value: it strips accents if the case is lowered.
  if (settings_.contains("strip_accents")) normalizer["strip_accents"] = nullptr;
  copy("strip_accents", "strip_accents");
}

void Config::apply_prefix_space(Json& root) const {
  const bool stated = !field(settings_, "add_prefix_space").is_null();
  const bool add = setting(settings_, "add_prefix_space", true, file_);
  const bool legacy_stated = !field(settings_, "legacy").is_null();
  const char* scheme = setting(settings_, "legacy", false, file_) ? "always" : "first";
  const auto set_scheme = [&](Json& stage) {
    const bool had = prepend_scheme(stage, file_) != "never";
    if (!(stated ? add : had)) {
      stage["prepend_scheme"] = "never";
    } else if (legacy_stated || !had) {
      stage["prepend_scheme"] = scheme;
    }
  };
  for_each_stage(root["pre_tokenizer"], "Metaspace", set_scheme);
  for_each_stage(root["decoder"], "Metaspace", set_scheme);
  if (!stated) return;
  for_each_stage(root["pre_tokenizer"], "ByteLevel",
                 [&](Json& stage) { stage["add_prefix_space"] = add; });
  if (add) return;
  for_each_stage(root["normalizer"], "Prepend", [](Json& stage) { stage["prepend"] = ""; });
  for_each_stage(root["decoder"], "Strip", [](Json& stage) { stage["start"] = 0; });
}

std::vector<Json> Config::special_tokens() const {
  std::vector<Json> tokens;
  const auto add = [&](const Json& token) {
    if (!content_of(token, file_).empty()) tokens.push_back(token);
  };
  for (const std::string_view role : kRoles) add(field(settings_, role.data()));
  for (const auto& item : settings_.items()) {
    if (item.key().ends_with("_token")) add(item.value());
  }
  const Json& extra = field(settings_, "extra_special_tokens");
  for (const Json& token : extra.empty() ? field(settings_, "additional_special_tokens") : extra) {
    add(token);
  }
  return tokens;
}

void Config::apply_added_tokens(Json& tokens) const {
  TextMap<std::size_t> places;
  for (std::size_t i = 0; i < tokens.size(); ++i) places[content_of(tokens.at(i), file_)] = i;
  for (const auto& [id, token] : added_) {
    const auto [place, is_new] = places.try_emplace(content_of(token, file_), tokens.size());
    // tokenizer.json comes after added_tokens.json, and before added_tokens_decoder.
    if (!is_new && !settings_.contains("added_tokens_decoder")) continue;
    tokens[place->second] = token;
    tokens[place->second]["id"] = static_cast<std::uint64_t>(id);
  }
  for (const Json& token : special_tokens()) {
    if (!places.try_emplace(content_of(token, file_), tokens.size()).second) continue;
    tokens.push_back(token.is_string() ? Json{{"content", token}} : token);
    tokens.back()["special"] = true;
  }
}

void Config::add_ends(Pipeline& pipeline) const {
  const auto add = [&](const char* key, const char* role, std::vector<Token>& end) {
    if (!setting(settings_, key, false, file_)) return;
    if (token(role).empty()) fail("{}: {} is true, but there is no {}", file_.string(), key, role);
    end.push_back(pipeline.added.id(token(role)));
  };
  add("add_bos_token", "bos_token", pipeline.opening);
  add("add_eos_token", "eos_token", pipeline.closing);
}

}  // namespace shardgrad::detail
