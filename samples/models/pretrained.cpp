#include "models/pretrained.h"

#include "models/model_folder.h"

namespace samples {
namespace {

namespace fs = std::filesystem;

/// What an architecture's config.json calls the sizes that both have.
struct SizeKeys {
  const char *context, *layers, *width, *heads;
};

/// The default `Config`, with those of the sizes that the folder states.
template <class Config>
Config read_sizes(const ModelFolder& model, const SizeKeys& keys) {
  Config config;
  config.vocabulary = model.size("vocab_size", config.vocabulary);
  config.context = model.size(keys.context, config.context);
  config.layers = model.size(keys.layers, config.layers, kMostLayers);
  config.width = model.size(keys.width, config.width);
  config.heads = model.size(keys.heads, config.heads);
  return config;
}

/// The tokenizer's files, and a config.json that is `original` with these changes.
Files exported(Files files, const std::string& original, const Json& changes, sg::DType dtype) {
  Json config = Json::parse(original);
  config.update(changes);
  config["dtype"] = to_string(dtype);
  for (const char* superseded : {"torch_dtype", "num_labels"}) config.erase(superseded);
  files[kConfigFile] = config.dump(2) + "\n";
  return files;
}

std::string with_prefix(const std::string& prefix, const std::string& name) {
  return name.starts_with(prefix) ? name : prefix + name;
}

bool is_in_classifier(const std::string& name) {
  return name.starts_with("classifier.") || name.starts_with("pre_classifier.");
}

}  // namespace

GptSource GptSource::read(const fs::path& folder) {
  const ModelFolder model(folder, "gpt2");
  model.require("scale_attn_weights", true);
  model.require("scale_attn_by_inverse_layer_idx", false);
  model.require("add_cross_attention", false);
  model.require("tie_word_embeddings", true);
  if (model.get<std::string>("activation_function", "") != "gelu_pytorch_tanh") {
    model.require("activation_function", "gelu_new");
  }
  auto config = read_sizes<GptConfig>(
      model, {.context = "n_positions", .layers = "n_layer", .width = "n_embd", .heads = "n_head"});
  config.hidden = model.size("n_inner", config.hidden_width());
  config.epsilon = model.probability("layer_norm_epsilon", config.epsilon);
  model.require_parameters(config.parameters());
  GptSource source{config, ByteBpe(folder), std::nullopt, model.config().dump()};
  model.require_tokens(source.tokenizer.size(), config.vocabulary);
  const auto end =
      model.get<std::int64_t>("eos_token_id", model.config().contains("eos_token_id") ? -1 : 50256);
  if (end >= 0 && end < config.vocabulary) source.end_of_text = static_cast<Token>(end);
  return source;
}

Files GptSource::files(sg::DType dtype) const {
  Json changes{{"model_type", "gpt2"},
               {"architectures", Json::array({"GPT2LMHeadModel"})},
               {"vocab_size", config.vocabulary},
               {"n_positions", config.context},
               {"n_layer", config.layers},
               {"n_embd", config.width},
               {"n_head", config.heads},
               {"n_inner", config.hidden_width()},
               {"layer_norm_epsilon", config.epsilon}};
  // Left out, these would be GPT-2's 50256.
  if (!end_of_text) changes["bos_token_id"] = changes["eos_token_id"] = nullptr;
  return exported(tokenizer.files(), json, changes, dtype);
}

void load_pretrained(const Gpt& model, const fs::path& folder) {
  const auto shapes = sg::read_header(folder / kWeightsFile).shapes;
  const bool has_table = shapes.contains("wte.weight") || shapes.contains("transformer.wte.weight");
  const auto rename = [&](const std::string& name) -> std::string {
    if (name.ends_with(".attn.bias") || name.ends_with(".attn.masked_bias")) return "";  // Masks.
    if (name == "lm_head.weight") return has_table ? "" : "transformer.wte.weight";
    return with_prefix("transformer.", name);
  };
  sg::load(model.parameters(), folder / kWeightsFile, {.rename = rename});
}

DistilBertSource DistilBertSource::read(const fs::path& folder) {
  const ModelFolder model(folder, "distilbert");
  model.require("activation", "gelu");
  model.require("sinusoidal_pos_embds", false);
  auto config = read_sizes<DistilBertConfig>(model, {.context = "max_position_embeddings",
                                                     .layers = "n_layers",
                                                     .width = "dim",
                                                     .heads = "n_heads"});
  config.hidden = model.size("hidden_dim", config.hidden);
  config.dropout = model.probability("dropout", 0.1);
  config.attention_dropout = model.probability("attention_dropout", 0.1);
  config.classifier_dropout = model.probability("seq_classif_dropout", 0.2);
  config.padding = model.get<std::int64_t>("pad_token_id", 0);

  std::vector<std::string> classes;
  const auto shapes = sg::read_header(folder / kWeightsFile).shapes;
  const auto head = shapes.find("classifier.bias");
  if (shapes.contains("pre_classifier.bias") && head != shapes.end() && head->second.size() == 1) {
    config.classes = head->second[0];
    const Json names = model.get("id2label", Json::object());
    for (std::int64_t i = 0; i < config.classes; ++i) {
      classes.push_back(setting(names, std::to_string(i).c_str(), fmt::format("LABEL_{}", i),
                                folder / kConfigFile));
    }
  }
  model.require_parameters(config.parameters());
  DistilBertSource source{config, WordPiece(folder), classes, model.config().dump()};
  model.require_tokens(source.tokenizer.size(), config.vocabulary);
  return source;
}

Files DistilBertSource::files(sg::DType dtype) const {
  Json changes{{"architectures", Json::array({"DistilBertForSequenceClassification"})}};
  for (std::size_t i = 0; i < classes.size(); ++i) {
    changes["id2label"][std::to_string(i)] = classes[i];
    changes["label2id"][classes[i]] = i;
  }
  return exported(tokenizer.files(), json, changes, dtype);
}

void load_pretrained(const DistilBert& model, const fs::path& folder, bool classifier) {
  sg::Parameters wanted;
  for (const auto& [name, tensor] : model.parameters()) {
    if (classifier || !is_in_classifier(name)) wanted.add(name, tensor);
  }
  const auto rename = [&](std::string name) -> std::string {
    if (is_in_classifier(name)) return classifier ? name : "";
    // Other tasks' heads, and a buffer.
    if (name.starts_with("vocab_") || name.starts_with("qa_outputs.") ||
        name.ends_with(".position_ids")) {
      return "";
    }
    if (name.ends_with(".gamma")) name.replace(name.rfind('.'), name.size(), ".weight");
    if (name.ends_with(".beta")) name.replace(name.rfind('.'), name.size(), ".bias");
    return with_prefix("distilbert.", name);
  };
  sg::load(wanted, folder / kWeightsFile, {.rename = rename});
}

}  // namespace samples
