#include "shardgrad/nn/models/generation/generate.h"

#include <algorithm>

#include "shardgrad/autograd/grad_mode.h"
#include "shardgrad/autograd/ops/create.h"
#include "shardgrad/nn/models/generation/sampler.h"
#include "shardgrad/runtime/reporting/fail.h"

namespace shardgrad::detail {
namespace {

using Ids = std::vector<std::int64_t>;

/// The logits of the token after `ids`, which follow those in the caches and join them there.
Tensor next_logits(const Decoder& decoder, const Ids& ids, std::span<KvCache> caches) {
  const NoGrad unrecorded;
  const Tensor input = from_vector(ids, {1, std::ssize(ids)}, {.device = decoder.device()});
  const Tensor hidden = decoder.hidden(decoder.embed(input), {}, caches);
  return decoder.head()(hidden.select(1, -1))[0];
}

}  // namespace

Ids generate(const Decoder& decoder, const Ids& prompt, const models::GenerateOptions& options) {
  const models::ModelConfig& config = decoder.config();
  if (prompt.empty()) fail("generate: the prompt has no tokens");
  for (const std::int64_t id : prompt) {
    if (id >= 0 && id < config.vocab_size) continue;
    fail("generate: the prompt has the id {}, and the model {} tokens; use its own tokenizer", id,
         config.vocab_size);
  }
  if (options.max_new_tokens < 0) fail("generate: max_new_tokens is {}", options.max_new_tokens);
  Sampler sampler(options);
  const Ids ends = options.eos_token_ids.value_or(config.eos_token_ids);
  const std::int64_t context = config.max_position_embeddings;

  Ids ids = prompt;
  std::vector<KvCache> caches(config.num_hidden_layers);
  std::int64_t unseen = std::min<std::int64_t>(std::ssize(ids), context);
  for (std::int64_t i = 0; i < options.max_new_tokens; ++i, unseen = 1) {
    if (std::ssize(ids) > context && !options.forget_oldest) {
      fail(
          "generate: a prompt of {} tokens and {} new ones do not fit the model's context of {}; "
          "shorten the prompt, lower max_new_tokens, or set forget_oldest",
          prompt.size(), options.max_new_tokens, context);
    }
    if (caches[0].length() == context) {  // Keys hold their positions, so they cannot move up.
      caches.assign(caches.size(), {});
      unseen = (context + 1) / 2;
    }
    const std::int64_t id =
        sampler.draw(next_logits(decoder, {ids.end() - unseen, ids.end()}, caches));
    if (std::find(ends.begin(), ends.end(), id) != ends.end()) break;
    ids.push_back(id);
    if (options.on_token) options.on_token(id);
  }
  return {ids.begin() + std::ssize(prompt), ids.end()};
}

}  // namespace shardgrad::detail
