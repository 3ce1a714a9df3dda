#include "shardgrad/nn/tokenizers/tokenizer.h"

#include "shardgrad/autograd/folder_update.h"
#include "shardgrad/nn/tokenizers/decoding/decoder.h"
#include "shardgrad/nn/tokenizers/encoding/encoder.h"
#include "shardgrad/nn/tokenizers/reading/files.h"
#include "shardgrad/nn/tokenizers/reading/folder.h"

namespace shardgrad::models {

Tokenizer::Tokenizer(std::shared_ptr<const detail::Pipeline> pipeline)
    : pipeline_(std::move(pipeline)) {}

Tokenizer Tokenizer::from_pretrained(const std::string& folder) {
  return Tokenizer(std::make_shared<const detail::Pipeline>(detail::read_tokenizer(folder)));
}

Tokenizer Tokenizer::bytes() {
  return Tokenizer(std::make_shared<const detail::Pipeline>(detail::byte_tokenizer()));
}

void Tokenizer::save_pretrained(const std::string& folder) const {
  FolderUpdate update(folder);
  // What another tokenizer left there would be read as part of this one.
  const std::vector<std::string> names = detail::tokenizer_file_names();
  if (detail::read_files(folder, names) == files()) return;
  update.begin(files());
  update.commit(names);
}

const std::map<std::string, std::string>& Tokenizer::files() const { return pipeline_->files; }

std::vector<std::int64_t> Tokenizer::encode(std::string_view text,
                                            const EncodeOptions& options) const {
  return detail::Encoder(pipeline_, options.add_special_tokens).feed(text, true);
}

std::string Tokenizer::decode(const std::vector<std::int64_t>& ids,
                              const DecodeOptions& options) const {
  return detail::TextDecoder(pipeline_, options.skip_special_tokens).feed(ids, true);
}

std::int64_t Tokenizer::vocab_size() const { return pipeline_->end(); }

std::optional<std::int64_t> Tokenizer::token_to_id(std::string_view token) const {
  const std::optional<detail::Token> added = pipeline_->added.find(token);
  return added ? added : pipeline_->vocabulary->find(token);
}

std::optional<std::int64_t> Tokenizer::eos_token_id() const {
  return pipeline_->eos_token.empty() ? std::nullopt : token_to_id(pipeline_->eos_token);
}

struct EncodeStream::State : detail::Encoder {
  using Encoder::Encoder;
};

EncodeStream::EncodeStream(Tokenizer tokenizer, const EncodeOptions& options)
    : state_(std::make_unique<State>(std::move(tokenizer.pipeline_), options.add_special_tokens)) {}

EncodeStream::~EncodeStream() = default;

std::vector<std::int64_t> EncodeStream::feed(std::string_view bytes) {
  return state_->feed(bytes, false);
}

std::vector<std::int64_t> EncodeStream::finish() { return state_->feed({}, true); }

struct DecodeStream::State : detail::TextDecoder {
  using TextDecoder::TextDecoder;
};

DecodeStream::DecodeStream(Tokenizer tokenizer, const DecodeOptions& options)
    : state_(std::make_unique<State>(std::move(tokenizer.pipeline_), options.skip_special_tokens)) {
}

DecodeStream::~DecodeStream() = default;

std::string DecodeStream::feed(std::int64_t id) { return state_->feed({&id, 1}, false); }

std::string DecodeStream::finish() { return state_->feed({}, true); }

}  // namespace shardgrad::models
