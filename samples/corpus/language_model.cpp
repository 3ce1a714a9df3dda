#include "corpus/language_model.h"

#include <algorithm>
#include <filesystem>

#include "job/refuse.h"

namespace samples {

sg::models::Tokenizer tokenizer_of(const sg::models::Model& model, const std::string& folder) {
  auto tokenizer = sg::models::Tokenizer::from_pretrained(folder);
  if (tokenizer.vocab_size() > model.config().vocab_size) {
    refuse("{}: the tokenizer has {} tokens and the model only {}; they do not belong together",
           folder, tokenizer.vocab_size(), model.config().vocab_size);
  }
  return tokenizer;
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
        "--adapter, or as train_gpt's --out with --resume",
        folder);
  }
  const auto model = sg::models::CausalLM::from_pretrained(folder, options);
  return {model, tokenizer_of(model, folder)};
}

std::int64_t LanguageModel::separator() const {
  const Ids& ends = model.config().eos_token_ids;
  return ends.empty() ? tokenizer.encode("\n", {.add_special_tokens = false}).back() : ends.front();
}

Ids LanguageModel::encode_prompt(std::string_view prompt) const {
  Ids ids = tokenizer.encode(prompt);
  if (ids.empty()) ids.push_back(separator());
  return ids;
}

// A token's text can depend on those before it: some tokenizers drop the space that starts a text.
// So the prompt goes through the stream too, and as much text as it makes is passed over.
void LanguageModel::continue_text(const Ids& prompt, sg::models::GenerateOptions options,
                                  const std::function<void(std::string_view)>& take) const {
  sg::models::DecodeStream stream(tokenizer);
  std::size_t of_prompt = tokenizer.decode(prompt).size();
  const auto pass_on = [&](std::string_view text) {
    const std::size_t passed = std::min(of_prompt, text.size());
    of_prompt -= passed;
    if (passed < text.size()) take(text.substr(passed));
  };
  options.on_token = [&](std::int64_t id) { pass_on(stream.feed(id)); };
  for (const std::int64_t id : prompt) options.on_token(id);
  model.generate(prompt, options);
  pass_on(stream.finish());
}

}  // namespace samples
