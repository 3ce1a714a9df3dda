#pragma once

#include <shardgrad/shardgrad.h>

#include <filesystem>

namespace testing {

/// Runs the model of a Hugging Face folder, sharded, as scripts/dev/reference.py runs it in
/// transformers.
///
/// Gives the first batch's "logits", its gradients as "grad.NAME", the "losses" of training on
/// every batch, and the first batch's "trained_logits". The trained model goes to `exported`.
shardgrad::Parameters probe(const std::filesystem::path& folder, const std::string& inputs_file,
                            const std::filesystem::path& exported, shardgrad::World& world);

/// Whether a folder holds a DistilBERT, and not a GPT-2.
bool is_classifier(const std::filesystem::path& folder);

}  // namespace testing
