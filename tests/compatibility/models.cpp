// The names of <shardgrad/models.h>.

#include <shardgrad/models.h>

#include <filesystem>

#include "expect.h"

namespace {

namespace models = sg::models;
using Ids = std::vector<std::int64_t>;

void use_tokenizer(const std::string& folder) {
  models::Tokenizer::bytes().save_pretrained(folder);
  const models::Tokenizer tokenizer = models::Tokenizer::from_pretrained(folder);
  EXPECT(tokenizer.vocab_size() == 256 && tokenizer.files().contains("tokenizer.json"));
  const Ids ids = tokenizer.encode("ab", models::EncodeOptions{.add_special_tokens = false});
  EXPECT(ids.size() == 2 && tokenizer.token_to_id("a") == ids[0] && !tokenizer.eos_token_id());
  EXPECT(tokenizer.decode(ids, models::DecodeOptions{.skip_special_tokens = true}) == "ab");

  models::EncodeStream encoding(tokenizer, {});
  Ids streamed = encoding.feed("ab");
  for (const std::int64_t id : encoding.finish()) streamed.push_back(id);
  EXPECT(streamed == ids);
  models::DecodeStream decoding(tokenizer, {});
  const std::string start = decoding.feed(ids[0]);
  EXPECT(start + decoding.finish() == "a");
}

void use_causal_lm(const std::string& folder) {
  const models::ModelOptions options{.dtype = DType::Float64, .dropout = 0, .recompute = true};
  const char* shape = R"({"model_type": "llama", "vocab_size": 9, "max_position_embeddings": 16,
      "num_hidden_layers": 1, "hidden_size": 8, "intermediate_size": 6, "num_attention_heads": 2})";
  models::CausalLM::from_config(shape, options).save_pretrained(folder);
  models::CausalLM model = models::CausalLM::from_pretrained(folder, options);
  const models::Model& base = model;
  const models::ModelConfig& c = base.config();
  EXPECT(c.model_type == "llama" && c.vocab_size == 9 && c.max_position_embeddings == 16);
  EXPECT(c.num_hidden_layers == 1 && c.hidden_size == 8 && c.intermediate_size == 6);
  EXPECT(c.num_attention_heads == 2 && c.num_key_value_heads == 2 && c.head_dim == 4);
  EXPECT(c.eos_token_ids == Ids{2} && base.files().contains("config.json"));

  const Tensor ids = ints({1, 5, 3}).unsqueeze(0), mask = sg::ones_like(ids);
  const Tensor logits = model(ids);
  EXPECT(same(model(base.embed(ids), mask), logits));
  const models::CausalLossOptions each{.attention_mask = mask, .reduction = sg::Reduction::None};
  EXPECT(same(model.loss(ids, ids, each).mean(), model.loss(ids, ids)));
  Ids told;
  const models::GenerateOptions drawing{.max_new_tokens = 3,
                                        .temperature = 0.5,
                                        .top_k = 4,
                                        .top_p = 0.9,
                                        .seed = 1,
                                        .eos_token_ids = Ids{},
                                        .on_token = [&](std::int64_t id) { told.push_back(id); }};
  const Ids drawn = model.generate({1}, drawing);
  EXPECT(drawn.size() == 3 && drawn == told);

  models::CausalLM adapted = model;
  adapted.add_adapter(models::LoraOptions{
      .r = 2, .lora_alpha = 4, .target_modules = {"q_proj"}, .lora_dropout = 0.1});
  EXPECT(adapted.adapter_parameters().numel() == 32);
  adapted.save_adapter(folder + "/adapter");
  model.load_adapter(folder + "/adapter");
  model.merge_adapter();
  EXPECT(same(model(ids), logits));
}

void use_classifier(const std::string& folder) {
  const char* shape = R"({"model_type": "distilbert", "vocab_size": 9, "n_layers": 1, "dim": 8,
      "hidden_dim": 6, "n_heads": 2, "max_position_embeddings": 16})";
  models::SequenceClassifier::from_config(shape, {}).save_pretrained(folder);
  models::SequenceClassifier model = models::SequenceClassifier::from_pretrained(folder, {});
  model.new_head({"a", "b", "c"});
  EXPECT(model.labels() == std::vector<std::string>{"a", "b", "c"});
  const Tensor ids = ints({1, 5, 3}).unsqueeze(0), mask = sg::ones_like(ids);
  EXPECT(same(model.classify(model.embedding_output(ids), mask), model(ids, mask)));
}

}  // namespace

void use_models() {
  const std::string folder = "models";
  std::filesystem::remove_all(folder);
  use_tokenizer(folder + "/tokenizer");
  use_causal_lm(folder + "/llama");
  use_classifier(folder + "/distilbert");
  std::filesystem::remove_all(folder);
}
