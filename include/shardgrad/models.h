#pragma once

/// \file
/// Pretrained language models and their tokenizers, from Hugging Face folders. Link
/// `shardgrad::models`.
///
///     const auto tokenizer = sg::models::Tokenizer::from_pretrained(folder);
///     auto model = sg::models::CausalLM::from_pretrained(folder);
///     sg::shard(model.parameters(), world);  // each rank reads only its own part
///     const sg::Tensor ids = sg::from_vector(tokenizer.encode("The tide")).unsqueeze(0);
///     model.loss(ids, ids).backward();

#include "shardgrad/nn/models/causal_lm.h"
#include "shardgrad/nn/models/sequence_classifier.h"
#include "shardgrad/nn/models/text_encoder.h"
#include "shardgrad/nn/tokenizers/text_file.h"
#include "shardgrad/nn/tokenizers/tokenizer.h"
#include "shardgrad/shardgrad.h"
