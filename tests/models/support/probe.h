#pragma once

#include <shardgrad/models.h>

#include <filesystem>

namespace testing {

/// Runs the model of a Hugging Face folder, sharded, as scripts/dev/reference.py runs it in
/// transformers. `given` has inputs.safetensors, and PEFT's adapter. The results are
/// - the first batch's "logits" and "hidden" states, its gradients "grad.NAME", and "hvp.NAME",
/// which is its Hessian
///   times the weights;
/// - the "losses" of training on every batch, and then the first batch's "trained_logits";
/// - for an encoder, what it gives with no head, "encoded" and perhaps "pooled";
/// - for a language model, "padded_logits", "packed_logits", the "greedy" tokens, the gradients
/// "penalised.NAME" of
///   a loss with a penalty, and a last step on that loss;
/// - "adapter_logits" and the gradients "adapter.NAME" with PEFT's adapter;
/// - "own_adapter_logits" with one that it trains itself.
///
/// The trained model goes to `out`/exported, an encoder to `out`/encoder, and that adapter to
/// `out`/own_adapter.
shardgrad::Parameters probe(const std::filesystem::path& folder, const std::filesystem::path& given,
                            const std::filesystem::path& out, shardgrad::World& world,
                            shardgrad::models::ModelOptions options = {});

}  // namespace testing
