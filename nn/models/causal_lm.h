#pragma once

#include <functional>

#include "shardgrad/autograd/ops/cross_entropy.h"
#include "shardgrad/autograd/ranks.h"
#include "shardgrad/nn/models/model.h"

namespace shardgrad::models {

/// Options of `CausalLM::loss`.
struct CausalLossOptions {
  /// [batch, positions]: false or 0 at padding, which no position then sees.
  Tensor attention_mask{};
  /// The mean is over the labels that count. `None` gives [batch, positions − 1].
  Reduction reduction = Reduction::Mean;
  /// [batch, positions]: a 0 begins a new document, whose first token is not predicted.
  Tensor position_ids{};
};

/// Options of `CausalLM::generate`.
struct GenerateOptions {
  /// The most tokens to draw.
  std::int64_t max_new_tokens = 100;
  /// What the logits are divided by. 0 always takes the likeliest token.
  double temperature = 1;
  /// If not 0, draws only from this many of the likeliest tokens.
  std::int64_t top_k = 0;
  /// Then draws only from the fewest likeliest tokens whose probabilities add up to this.
  double top_p = 1;
  /// Decides the draws. By default they come from the rank's generator, and differ on each call.
  std::optional<std::uint64_t> seed{};
  /// The tokens that end the text, and are not part of it; by default the model's own.
  std::optional<std::vector<std::int64_t>> eos_token_ids{};
  /// Is told each token as soon as it is drawn.
  std::function<void(std::int64_t id)> on_token{};
  /// Whether a text may outgrow the context. The model then sees only the end of a long prompt, and
  /// forgets the older half of the context whenever that is full.
  bool forget_oldest = false;
};

/// A model that predicts each token from those before it: gpt2, llama, mistral, qwen2 or qwen3.
/// `Model` says what the inputs are.
class CausalLM : public Model {
 public:
  /// The model of a Hugging Face folder, in evaluation mode. Throws for any setting that it would
  /// not follow.
  ///
  /// The weights stay in their file until they are used, and `shard` reads only a rank's own part.
  /// If the file is written to before that, reading it throws.
  static CausalLM from_pretrained(const std::string& folder, const ModelOptions& options = {});
  /// A model with new random weights, in training mode, from the text of a config.json.
  static CausalLM from_config(const std::string& json, const ModelOptions& options = {});

  /// The logits of each position's next token: [batch, positions, vocab_size].
  Tensor operator()(const Tensor& input, const Tensor& attention_mask = {},
                    const Tensor& position_ids = {}) const;
  /// The same from hidden states of [..., hidden_size], such as some of the last.
  Tensor logits(const Tensor& last_hidden_state) const;

  /// The cross entropy of predicting each of the int64 `labels` of [batch, positions] from the
  /// inputs before it. So the labels may be the ids themselves. A label of -100 does not count.
  ///
  /// The logits are never all held. The last input is not used, and may lie past the context.
  Tensor loss(const Tensor& input, const Tensor& labels,
              const CausalLossOptions& options = {}) const;

  /// For each document, the sum of the log-probabilities of its labels that count: [documents],
  /// where a row that is not packed is one document. The arguments are those of `loss`, and as
  /// there the logits are never all held. Padding does not count, whatever its labels are.
  Tensor sequence_log_probs(const Tensor& input, const Tensor& labels,
                            const Tensor& attention_mask = {},
                            const Tensor& position_ids = {}) const;

  /// From now on the ranks of this team share each sequence, or with `{}` none do. Each then passes
  /// its own run of the positions of every argument, as `Ranks::share` gives it, and gets that run
  /// of the logits, the hidden states and the unreduced losses. A reduced loss and the
  /// log-probabilities are the whole sequences' on each. All those calls become meetings;
  /// `generate` does not.
  void share_sequences(const Ranks& team);
  /// That team.
  const Ranks& team() const;

  /// The tokens that follow a prompt, which must have one at least. Any one rank may call this.
  ///
  /// It caches attention's keys and values, and never applies dropout. It throws if the text
  /// outgrows the context, unless `forget_oldest` is set.
  std::vector<std::int64_t> generate(const std::vector<std::int64_t>& prompt,
                                     const GenerateOptions& options = {}) const;
  /// The same for prompts of any lengths, all at once. Each is continued as it would be alone, with
  /// the same `seed`. `on_token` takes the place of the options' own, and is told the prompt's
  /// index.
  std::vector<std::vector<std::int64_t>> generate_batch(
      const std::vector<std::vector<std::int64_t>>& prompts, const GenerateOptions& options = {},
      const std::function<void(std::size_t prompt, std::int64_t id)>& on_token = {}) const;

 private:
  using Model::Model;
};

}  // namespace shardgrad::models
