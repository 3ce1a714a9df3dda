#include "models/sampling.h"
#include "tests/samples/fixtures.h"
#include "tests/samples/support/probe.h"
#include "tests/support/scratch.h"
#include "tests/support/testing.h"
#include "text/plumbing.h"

namespace {

namespace fs = std::filesystem;
using samples::Json;
using testing::distance;
using testing::fixture;

/// A copy of a fixture, to spoil.
struct Copy : testing::Scratch {
  explicit Copy(const char* name) { fs::copy(fixture(name), path()); }

  void set(const char* key, const Json& value) const {
    Json config = Json::parse(read("config.json"));
    config[key] = value;
    write("config.json", config.dump());
  }

  /// Stores the weights under other names, in several files, with some tensors more.
  void rename(const std::function<std::string(std::string)>& renamed, sg::Parameters more) const {
    for (const auto& [name, tensor] : sg::read_tensors(*this / "model.safetensors")) {
      more.add(renamed(name), tensor);
    }
    sg::save(more, *this / "model.safetensors", {.max_file_bytes = 10'000});
  }
};

samples::Gpt gpt_from(const fs::path& folder) {
  samples::Gpt model(samples::GptSource::read(folder).config);
  load_pretrained(model, folder);
  return model;
}

samples::DistilBert distilbert_from(const fs::path& folder) {
  sg::manual_seed(0);
  const auto source = samples::DistilBertSource::read(folder);
  samples::DistilBert model(source.config);
  model.eval();
  load_pretrained(model, folder, !source.classes.empty());
  return model;
}

}  // namespace

TEST_CASE("logits, gradients and AdamW's losses are those of transformers", "[ranks]") {
  sg::set_default_dtype(sg::DType::Float32);
  const fs::path folder = fixture(GENERATE("gpt2", "distilbert"));
  const testing::SharedScratch scratch;
  const sg::Parameters ours =
      testing::probe(folder, folder / "inputs.safetensors", scratch / "out", testing::world());
  const sg::Parameters theirs = sg::read_tensors(folder / "expected.safetensors");
  CHECK(ours.size() == theirs.size() + 1);
  for (const auto& entry : theirs) {
    INFO(folder << ": " << entry.first);
    CHECK(distance(ours[entry.first], entry.second) < 2e-5);
  }

  const sg::Parameters inputs = sg::read_tensors(folder / "inputs.safetensors");
  const sg::Tensor again =
      testing::is_classifier(folder)
          ? distilbert_from(scratch / "out")(inputs["ids"][0], inputs["mask"][0])
          : gpt_from(scratch / "out")(inputs["ids"][0].slice(1, 0, -1));
  CHECK(distance(again, ours["trained_logits"]) < 1e-6);
  CHECK(distance(again, ours["logits"]) > 1e-4);
}

TEST_CASE("the cache gives the logits of a whole forward") {
  const samples::Gpt model = gpt_from(fixture("gpt2"));
  const sg::Tensor whole = model(sg::from_vector<int>({5, 80, 3, 41, 7, 300, 9}, {1, 7}))[0];
  samples::KvCache cache;
  CHECK(distance(model.next_logits({5, 80, 3}, cache), whole[2]) < 1e-12);
  CHECK(distance(model.next_logits({41}, cache), whole[3]) < 1e-12);
  CHECK(distance(model.next_logits({7, 300, 9}, cache), whole[6]) < 1e-12);
}

TEST_CASE("sampling follows its seed, outruns the context and ends at the end of a text") {
  samples::GptSource source = samples::GptSource::read(fixture("gpt2"));
  const samples::Gpt model = gpt_from(fixture("gpt2"));
  const auto text = [&](const samples::SamplingOptions& options) {
    std::string all;
    continue_text(model, source, "a", options, [&](std::string_view more) { all += more; });
    return all;
  };
  source.end_of_text.reset();
  CHECK(text({.tokens = 120, .seed = 1}).size() >= 120);
  CHECK(text({.tokens = 10, .seed = 1}) == text({.tokens = 10, .seed = 1}));
  CHECK(text({.tokens = 10, .seed = 1}) != text({.tokens = 10, .seed = 2}));
  samples::KvCache cache;
  source.end_of_text =
      model.next_logits({source.tokenizer.encode("a")[0]}, cache).argmax().item<int>();
  CHECK(text({.temperature = 0}).empty());
}

TEST_CASE("weights load under the names that published files use") {
  const Copy gpt("gpt2");
  gpt.rename([](const std::string& name) { return name.substr(name.find('.') + 1); },
             {{"h.0.attn.bias", sg::ones({1, 1, 4, 4})},
              {"h.1.attn.masked_bias", sg::ones({})},
              {"lm_head.weight", sg::ones({360, 12})}});
  CHECK(distance(gpt_from(gpt.path()).parameters(), gpt_from(fixture("gpt2")).parameters()) == 0);

  const Copy bert("distilbert");
  bert.rename(
      [](std::string name) {
        if (name.starts_with("distilbert.")) name.erase(0, name.find('.') + 1);
        if (name == "embeddings.LayerNorm.weight") name = "embeddings.LayerNorm.gamma";
        if (name == "embeddings.LayerNorm.bias") name = "embeddings.LayerNorm.beta";
        return name;
      },
      {{"embeddings.position_ids", sg::arange(48)}});
  CHECK(distance(distilbert_from(bert.path()).parameters(),
                 distilbert_from(fixture("distilbert")).parameters()) == 0);
}

TEST_CASE("a folder that cannot be used gets its cause") {
  const auto with = [](const char* key, const Json& value) {
    const Copy folder("gpt2");
    folder.set(key, value);
    return gpt_from(folder.path());
  };
  CHECK_ERROR(with("model_type", "llama"),
              "architecture is llama, and this program supports only gpt2");
  CHECK_ERROR(with("scale_attn_by_inverse_layer_idx", true), "only false is supported");
  CHECK_ERROR(with("tie_word_embeddings", false), "tie_word_embeddings is false");
  CHECK_ERROR(with("activation_function", "relu"), "activation_function is \"relu\"");
  CHECK_ERROR(with("n_head", 0), "n_head is 0");
  CHECK_ERROR(with("n_head", "3"), "n_head is \"3\"");
  CHECK_ERROR(with("n_head", 5), "cannot be divided among 5 heads");
  CHECK_ERROR(with("n_layer", 3), "12 missing: 'transformer.h.2.ln_1.weight'");
  CHECK_ERROR(with("n_inner", 24), "'transformer.h.0.mlp.c_fc.weight' is [12, 48] in the file");
  CHECK_ERROR(with("vocab_size", 300), "the tokenizer has 360 tokens");
  CHECK_ERROR(with("n_layer", 1'000'000'000), "must be from 1 to 10000");
  CHECK_ERROR(with("n_embd", 12'000), "and the weights have only 8688");

  const Copy folder("gpt2");
  CHECK_ERROR(gpt_from(folder / "absent"), "is not a folder");
  fs::resize_file(folder / "model.safetensors", 20'000);
  CHECK_ERROR(gpt_from(folder.path()), "truncated");
  folder.write("model.safetensors", "version https://git-lfs.github.com/spec/v1\n");
  CHECK_ERROR(gpt_from(folder.path()), "Git LFS pointer");
  fs::rename(folder / "model.safetensors", folder / "pytorch_model.bin");
  CHECK_ERROR(gpt_from(folder.path()), "only as pytorch_model.bin");
  fs::remove(folder / "pytorch_model.bin");
  CHECK_ERROR(gpt_from(folder.path()), "has no model.safetensors");
  folder.write("config.json", "{\n\"n_head\" 3}");
  CHECK_ERROR(gpt_from(folder.path()), "line 2");
  folder.write("config.json",
               "{\"a\": " + std::string(1 << 20, '[') + std::string(1 << 20, ']') + "}");
  CHECK_ERROR(gpt_from(folder.path()), "nests values over 100 deep");
}

TEST_CASE("a configuration counts its model's parameters") {
  const samples::Gpt gpt = gpt_from(fixture("gpt2"));
  CHECK(gpt.config().parameters() == static_cast<double>(gpt.parameters().numel()));
  const samples::DistilBert bert = distilbert_from(fixture("distilbert"));
  CHECK(bert.config().parameters() == static_cast<double>(bert.parameters().numel()));
}
