#include "corpus/language_model.h"

#include <algorithm>
#include <filesystem>

#include "corpus/continuation.h"
#include "job/refuse.h"

namespace samples {
namespace {

Ids joined(Ids first, const Ids& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

/// What follows `start` in `whole`, or nothing if it starts otherwise.
Ids after(const Ids& start, const Ids& whole) {
  const auto [left, rest] = std::mismatch(start.begin(), start.end(), whole.begin(), whole.end());
  return left == start.end() ? Ids(rest, whole.end()) : Ids();
}

}  // namespace

void require_vectors(const Ids& ids, const sg::models::Model& model,
                     const sg::models::Tokenizer& tokenizer, const std::string& place) {
  const std::int64_t count = model.config().vocab_size;
  for (const std::int64_t id : ids) {
    if (id < count) continue;
    refuse(
        "{}: the token '{:.40}' has the id {}, and the model only {} tokens; remove it, or use the "
        "model's own tokenizer",
        place, tokenizer.decode({id}), id, count);
  }
}

std::size_t block_bytes(const sg::models::Model& model) {
  std::size_t bytes = 0;
  for (const auto& [name, tensor] : model.parameters()) {
    if (name.find(".0.") == std::string::npos) continue;
    bytes += tensor.numel() * sg::element_size(tensor.dtype());
  }
  return bytes;
}

std::int64_t fit_to_context(const Flags& flags, std::int64_t seq_len, std::int64_t context) {
  if (flags.given("--seq-len") && seq_len > context) {
    refuse("--seq-len is {}, and the model has only {} positions", seq_len, context);
  }
  return std::min(seq_len, context);
}

LanguageModel LanguageModel::from_pretrained(const std::string& folder,
                                             const sg::models::ModelOptions& options) {
  if (std::error_code absent; std::filesystem::exists(folder + "/adapter_config.json", absent) &&
                              !std::filesystem::exists(folder + "/config.json", absent)) {
    refuse(
        "{} holds only an adapter; give its base as --model, and this folder as generate's "
        "--adapter, or as the trainer's --out with --resume",
        folder);
  }
  const auto model = sg::models::CausalLM::from_pretrained(folder, options);
  return {model, sg::models::Tokenizer::from_pretrained(folder)};
}

void LanguageModel::load_adapter(const std::string& folder) {
  const std::int64_t known = std::max(model.config().vocab_size, tokenizer.vocab_size());
  model.load_adapter(folder);
  const auto has = [&](const char* name) {
    return std::filesystem::exists(std::filesystem::path(folder) / name);
  };
  if (has("tokenizer.json") || has("vocab.json")) {
    tokenizer = sg::models::Tokenizer::from_pretrained(folder);
    framing = Framing(tokenizer);
  } else if (model.config().vocab_size > known) {
    refuse("{} adds tokens to the model, and has no tokenizer for them; save that in it too",
           folder);
  }
}

bool LanguageModel::is_ended(const Ids& ids) const {
  const Ids& ends = model.config().eos_token_ids;
  const auto ends_in_one = [&](const Ids& text) {
    return !text.empty() && std::count(ends.begin(), ends.end(), text.back()) > 0;
  };
  return ends_in_one(ids) || (!framing.repeats() && ends_in_one(framing.without_last_space(ids)));
}

std::int64_t LanguageModel::separator() const {
  // Of several, a chat model's tokenizer names the one that ends a turn.
  if (const auto named = tokenizer.eos_token_id(); named && is_ended({*named})) return *named;
  const Ids& ends = model.config().eos_token_ids;
  return ends.empty() ? tokenizer.encode("\n", kBare).back() : ends.front();
}

Ids LanguageModel::encode_prompt(std::string_view prompt) const {
  Ids ids = framing.opened(tokenizer.encode(prompt, kBare));
  if (ids.empty()) ids.push_back(separator());
  return ids;
}

Ids LanguageModel::encode_completion(const std::string& prompt,
                                     const std::string& completion) const {
  const Ids start = tokenizer.encode(prompt, kBare);
  const Ids whole = tokenizer.encode(prompt + completion, kBare);
  if (Ids rest = after(start, whole); !rest.empty()) return rest;
  // A token spans the seam. Some tokenizers put a space before a text, but none after a newline.
  const Ids continued =
      after(tokenizer.encode("\n", kBare), tokenizer.encode("\n" + completion, kBare));
  const auto fits = [&](const Ids& ids) {
    return tokenizer.decode(joined(start, ids)) == tokenizer.decode(whole);
  };
  const Ids alone = tokenizer.encode(completion, kBare);
  return !fits(alone) && fits(continued) ? continued : alone;
}

void LanguageModel::continue_text(const Ids& prompt, sg::models::GenerateOptions options,
                                  const std::function<void(std::string_view)>& take) const {
  Continuation continuation(tokenizer, prompt, take);
  options.on_token = [&](std::int64_t id) { continuation.feed(id); };
  model.generate(prompt, options);
  continuation.finish();
}

}  // namespace samples
