// Reading and writing Hugging Face folders.

#include "tests/models/support/folders.h"

using namespace testing;
namespace fs = std::filesystem;

namespace {

CausalLM load(const std::string& folder) { return CausalLM::from_pretrained(folder); }

CausalLM with(const char* name, const std::string& key, const std::string& json) {
  const Copy folder(name);
  folder.set(key, json);
  return load(folder.path());
}

std::string same(const std::string& name) { return name; }

/// Writes a model of 4 MiB, in no large tensors.
void write_larger(const std::string& folder) {
  CausalLM::from_config(R"({"model_type": "llama", "vocab_size": 64, "hidden_size": 128,
      "intermediate_size": 512, "num_hidden_layers": 4, "num_attention_heads": 4})")
      .save_pretrained(folder);
}

}  // namespace

TEST_CASE("weights load under the names that published files use") {
  const auto unprefixed = [](const std::string& name) { return name.substr(name.find('.') + 1); };
  const Copy gpt("gpt2");
  gpt.rename(unprefixed,
             {{"h.0.attn.bias", sg::ones({1, 1, 4, 4})}, {"h.1.attn.masked_bias", sg::ones({})}});
  CHECK(distance(load(gpt.path()).parameters(), load(fixture("gpt2")).parameters()) == 0);

  const Copy llama("llama");
  llama.rename(unprefixed, {{"layers.0.self_attn.rotary_emb.inv_freq", sg::ones(4)}});
  CHECK(distance(load(llama.path()).parameters(), load(fixture("llama")).parameters()) == 0);

  const Copy bert("distilbert");
  bert.set("sinusoidal_pos_embds", "true");
  bert.rename(
      [](std::string name) {
        if (name.starts_with("distilbert.")) name.erase(0, name.find('.') + 1);
        if (name == "embeddings.LayerNorm.weight") name = "embeddings.LayerNorm.gamma";
        if (name == "embeddings.LayerNorm.bias") name = "embeddings.LayerNorm.beta";
        return name;
      },
      {{"embeddings.position_ids", sg::arange(48)}, {"classifier.bias", sg::ones(9)}});
  CHECK(distance(SequenceClassifier::from_pretrained(bert.path()).parameters(),
                 SequenceClassifier::from_pretrained(fixture("distilbert")).parameters()) == 0);
}

TEST_CASE("a tied weight has either name or both, and a head of its own unties it") {
  const char* name = GENERATE("gpt2", "llama");
  const CausalLM tied = load(fixture(name));
  const auto [table_name, table] = *tied.parameters().begin();
  const std::string dropped = GENERATE(true, false) ? table_name : "";
  const Copy both(name);
  both.rename([&](const std::string& stored) { return stored == dropped ? "" : stored; },
              {{"lm_head.weight", table.detach()}});
  CHECK(distance(load(both.path()).parameters(), tied.parameters()) == 0);

  const Copy own(name);
  own.rename(same, {{"lm_head.weight", 2 * table.detach()}});
  const CausalLM untied = load(own.path());
  CHECK(distance(untied(some_ids()), 2 * tied(some_ids())) == 0);
  untied.save_pretrained(own / "again");
  CHECK(!Settings::read(own / "again/config.json").flag("tie_word_embeddings", true));
}

TEST_CASE("older spellings of a setting, and its default, give the same model") {
  const Copy folder("mistral");
  const sg::Tensor logits = load(folder.path())(some_ids());
  folder.set("rope_parameters", "");
  CHECK(distance(load(folder.path())(some_ids()), logits) > 1e-2);
  folder.set("rope_theta", "100");
  folder.set("rope_scaling", R"({"type": "linear", "factor": 2})");
  folder.set("head_dim", "");
  CHECK(distance(load(folder.path())(some_ids()), logits) == 0);
  CHECK(distance(with("qwen2", "layer_types", "")(some_ids()),
                 load(fixture("qwen2"))(some_ids())) == 0);
  CHECK(distance(with("mistral", "sliding_window", "null")(some_ids()),
                 with("mistral", "sliding_window", "")(some_ids())) == 0);
  CHECK(with("gpt2", "num_attention_heads", "2").config().head_dim == 6);
}

TEST_CASE("generation_config.json says what ends a text, and stays with its model") {
  using Ids = std::vector<std::int64_t>;
  CHECK(with("gpt2", "eos_token_id", "").config().eos_token_ids.empty());
  CHECK(with("llama", "eos_token_id", "[3, 5]").config().eos_token_ids == Ids{3, 5});
  const Copy folder("llama");
  folder.write("generation_config.json", R"({"eos_token_id": [7, 8]})");
  load(folder.path()).save_pretrained(folder / "out");
  CHECK(load(folder / "out").config().eos_token_ids == Ids{7, 8});
  load(fixture("llama")).save_pretrained(folder / "out");
  CHECK(load(folder / "out").config().eos_token_ids == Ids{0});
}

TEST_CASE("a setting that would not be followed is refused") {
  CHECK_ERROR(with("gpt2", "model_type", R"("gemma")"), "architecture is gemma, and a causal");
  CHECK_ERROR(SequenceClassifier::from_pretrained(fixture("gpt2")), "must be distilbert");
  CHECK_ERROR(with("gpt2", "add_cross_attention", "true"), "only false is supported");
  CHECK_ERROR(with("gpt2", "activation_function", R"("relu")"), R"(activation_function is "relu")");
  CHECK_ERROR(with("llama", "hidden_act", R"("gelu")"), R"(only "silu" or "swish" is)");
  CHECK_ERROR(with("llama", "rope_scaling", R"({"rope_type": "longrope"})"),
              R"(rope_type is "longrope")");
  CHECK_ERROR(with("llama", "rope_scaling", R"({"type": "linear"})"), "factor is absent");
  CHECK_ERROR(with("llama", "partial_rotary_factor", "0.5"), "partial_rotary_factor is 0.5");
  CHECK_ERROR(with("llama", "quantization_config", R"({"bits": 4})"), "only floating weights");
  CHECK_ERROR(with("llama", "is_causal", "false"), "is_causal is false");
  CHECK_ERROR(with("qwen2", "use_sliding_window", "false"), R"(cannot be "sliding_attention")");
  CHECK_ERROR(with("qwen2", "layer_types", R"(["full_attention"])"), "there are 2 layers");
}

TEST_CASE("a folder that cannot be used gets its cause") {
  CHECK_ERROR(with("gpt2", "tie_word_embeddings", "false"), "1 missing: 'lm_head.weight'");
  CHECK_ERROR(with("gpt2", "n_head", "0"), "n_head is 0");
  CHECK_ERROR(with("gpt2", "n_head", R"("3")"), R"(n_head is "3")");
  CHECK_ERROR(with("gpt2", "n_head", "5"), "cannot be divided among 5 heads");
  CHECK_ERROR(with("gpt2", "n_layer", "3"), "12 missing: 'transformer.h.2.ln_1.weight'");
  CHECK_ERROR(with("gpt2", "n_layer", "1000000000"), "must be from 1 to 10000");
  CHECK_ERROR(with("gpt2", "n_embd", "12000"), "is [360, 12] in the file and [360, 12000] here");
  CHECK_ERROR(with("gpt2", "n_embd", "12000000"), "parameters, over the limit of 1e+13");
  CHECK_ERROR(with("llama", "num_key_value_heads", "3"), "4 heads cannot share 3");
  CHECK_ERROR(with("llama", "head_dim", "7"), "rotary positions need pairs");
  CHECK_ERROR(with("llama", "mlp_bias", "false"), "6 unexpected");
  CHECK_ERROR(with("llama", "eos_token_id", R"(["end"])"), "where a whole number");

  const Copy folder("gpt2");
  CHECK_ERROR(load(folder / "absent"), "is not a folder");
  fs::resize_file(folder / "model.safetensors", 20'000);
  CHECK_ERROR(load(folder.path()), "truncated");
  folder.write("model.safetensors", "version https://git-lfs.github.com/spec/v1\n");
  CHECK_ERROR(load(folder.path()), "Git LFS pointer");
  fs::rename(folder / "model.safetensors", folder / "pytorch_model.bin");
  CHECK_ERROR(load(folder.path()), "only as pytorch_model.bin");
  fs::remove(folder / "pytorch_model.bin");
  CHECK_ERROR(load(folder.path()), "has no model.safetensors");
  folder.write("config.json", "{\n\"n_head\" 3}");
  CHECK_ERROR(load(folder.path()), "line 2");
  folder.write("config.json",
               "{\"a\": " + std::string(1 << 20, '[') + std::string(1 << 20, ']') + "}");
  CHECK_ERROR(load(folder.path()), "nests values over 100 deep");
}

TEST_CASE("a model can be saved over the file that it has not read yet") {
  const Copy folder("qwen3");
  const CausalLM model = load(folder.path()), unread = load(folder.path());
  model.save_pretrained(folder.path());
  CHECK(distance(load(folder.path()).parameters(), unread.parameters()) == 0);
}

TEST_CASE("a rank reads only its own part of the weights, in any type", "[ranks]") {
  const SharedScratch folder;
  if (world().rank() == 0) write_larger(folder / "");
  world().barrier();
  const sg::DType dtype = GENERATE(sg::DType::Float32, sg::DType::BFloat16);
  std::optional<CausalLM> model;
  CHECK(rise_of([&] { model = CausalLM::from_pretrained(folder / "", {.dtype = dtype}); }) == 0);
  const sg::Parameters p = model->parameters();
  world().reset_stats();
  const std::size_t share = p.numel() * sg::element_size(dtype) / world().size();
  CHECK(rise_of([&] { sg::shard(p, world()); }) < share + share / 20);
  for (const auto& [name, stored] : sg::read_tensors(folder / "model.safetensors")) {
    CHECK(distance(p[name], stored.to(dtype)) == 0);
  }
}

TEST_CASE("a file that changes before it is read throws on every rank", "[ranks]") {
  const Copy folder("llama");
  const CausalLM model = load(folder.path());
  if (world().rank() == world().size() - 1) {
    std::ofstream(folder / "model.safetensors", std::ios::app) << "more";
    CHECK_ERROR(model(some_ids()), "changed");
  }
  CHECK_ERROR(sg::shard(model.parameters(), world()), "changed");
  CHECK(!model.parameters()[0].is_sharded());
}

TEST_CASE("ranks may have copies of a file, but not different or damaged ones", "[ranks]") {
  const Copy folder("llama");
  const CausalLM copies = load(folder.path());
  sg::shard(copies.parameters(), world());
  CHECK(distance(copies.parameters(), load(fixture("llama")).parameters()) == 0);

  const auto spoil = [&] {
    std::string bytes = folder.read("model.safetensors");
    bytes[bytes.size() - 3] ^= 1;
    folder.write("model.safetensors", bytes);
  };
  if (world().size() > 1) {
    if (world().rank() == 1) spoil();
    CHECK_ERROR(sg::shard(load(folder.path()).parameters(), world()), "see different weights");
  }
  load(fixture("llama")).save_pretrained(folder.path());
  spoil();
  CHECK_ERROR(sg::shard(load(folder.path()).parameters(), world()), "is damaged");
  CHECK_ERROR(load(folder.path())(some_ids()), "is damaged");
}

TEST_CASE("a rank that has changed or read a weight still gets rank 0's", "[ranks]") {
  const CausalLM model = load(fixture("llama"));
  const sg::Parameters p = model.parameters(), expected = load(fixture("llama")).parameters();
  const sg::NoGrad unrecorded;
  if (world().rank() == 0) p[1].fill_(3);
  if (world().rank() == 1) p[2].fill_(4);
  expected[1].fill_(3);
  sg::shard(p, world());
  CHECK(distance(p, expected) == 0);
}

TEST_CASE("a save that fails does so on every rank", "[ranks]") {
  const CausalLM model = load(fixture("llama"));
  sg::shard(model.parameters(), world());
  CHECK_ERROR(model.save_pretrained(fixture("llama") / "config.json/out"),
              "cannot make the folder");
}
