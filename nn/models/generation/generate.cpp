#include "shardgrad/nn/models/generation/generate.h"

#include <algorithm>

#include "shardgrad/nn/models/generation/batch.h"
#include "shardgrad/nn/models/generation/sampler.h"
#include "shardgrad/runtime/reporting/fail.h"

namespace shardgrad::detail {
namespace {

using Ids = std::vector<std::int64_t>;

/// A prompt, and what has been drawn after it.
struct Continuation {
  std::size_t index;
  Ids ids;
  std::int64_t drawn;
  Sampler sampler;
};

/// One call of `generate`.
struct Generation {
  const Decoder& decoder;
  const models::GenerateOptions& options;
  const std::function<void(std::size_t, std::int64_t)>& on_token;
  Ids ends = options.eos_token_ids.value_or(decoder.config().eos_token_ids);
  std::int64_t context = decoder.config().max_position_embeddings;

  void require_room(const Continuation& text) const {
    if (std::ssize(text.ids) <= context || options.forget_oldest) return;
    fail(
        "generate: a prompt of {} tokens and {} new ones do not fit the model's context of {}; "
        "shorten the prompt, lower max_new_tokens, or set forget_oldest",
        std::ssize(text.ids) - text.drawn, options.max_new_tokens, context);
  }

  /// Draws a token, and tells whether another is to follow.
  bool draw(Continuation& text, const Tensor& logits) const {
    const std::int64_t id = text.sampler.draw(logits);
    if (std::find(ends.begin(), ends.end(), id) != ends.end()) return false;
    text.ids.push_back(id);
    if (on_token) on_token(text.index, id);
    if (++text.drawn == options.max_new_tokens) return false;
    require_room(text);
    return true;
  }

  /// Continues the texts until each ends or fills the context, and returns the latter. Keys hold
  /// their positions and cannot move up, so those must start again from their newer half.
  std::vector<Continuation*> run(std::vector<Continuation*> texts) const {
    std::vector<std::span<const std::int64_t>> seen;
    for (const Continuation* text : texts) {
      require_room(*text);
      const std::int64_t count =
          text->drawn == 0 ? std::min(std::ssize(text->ids), context) : (context + 1) / 2;
      seen.push_back(std::span(text->ids).last(count));
    }
    CachedBatch batch(decoder, seen);
    std::vector<Continuation*> full;
    while (true) {
      Ids rows, tokens;
      for (std::int64_t row = 0; row < std::ssize(texts); ++row) {
        if (!draw(*texts[row], batch.logits()[row])) continue;
        if (batch.length(row) == context) {
          full.push_back(texts[row]);
          continue;
        }
        tokens.push_back(texts[row]->ids.back());
        texts[rows.size()] = texts[row];
        rows.push_back(row);
      }
      if (rows.empty()) return full;
      texts.resize(rows.size());
      batch.advance(rows, tokens);
    }
  }
};

void check_prompt(const Ids& prompt, const std::string& name, std::int64_t vocabulary) {
  if (prompt.empty()) fail("generate: {} has no tokens", name);
  for (const std::int64_t id : prompt) {
    if (id >= 0 && id < vocabulary) continue;
    fail("generate: {} has the id {}, and the model {} tokens; use its own tokenizer", name, id,
         vocabulary);
  }
}

}  // namespace

std::vector<Ids> generate(const Decoder& decoder, const std::vector<Ids>& prompts,
                          const models::GenerateOptions& options,
                          const std::function<void(std::size_t, std::int64_t)>& on_token) {
  if (options.max_new_tokens < 0) fail("generate: max_new_tokens is {}", options.max_new_tokens);
  std::vector<Continuation> texts;
  std::vector<Continuation*> open;
  texts.reserve(prompts.size());
  for (std::size_t i = 0; i < prompts.size(); ++i) {
    check_prompt(prompts[i], prompts.size() == 1 ? "the prompt" : text("prompt {}", i),
                 decoder.config().vocab_size);
    texts.push_back({i, prompts[i], 0, Sampler(options)});
    if (options.max_new_tokens > 0) open.push_back(&texts.back());
  }
  const std::unique_ptr<Network> without_dropout = decoder.copy();
  without_dropout->eval();
  const Generation generation{static_cast<const Decoder&>(*without_dropout), options, on_token};
  while (!open.empty()) open = generation.run(std::move(open));

  std::vector<Ids> drawn;
  drawn.reserve(texts.size());
  for (const Continuation& one : texts) {
    drawn.emplace_back(one.ids.end() - one.drawn, one.ids.end());
  }
  return drawn;
}

}  // namespace shardgrad::detail
