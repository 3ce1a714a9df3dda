// Every architecture against what transformers and PEFT computed for it.

#include "tests/models/support/folders.h"
#include "tests/models/support/probe.h"

using namespace testing;

namespace {

/// What the fixtures keep of a result.
sg::Tensor thinned(const sg::Tensor& x) {
  return x.numel() > 100 ? x.flatten().slice(0, 0, x.numel(), 7) : x;
}

}  // namespace

TEST_CASE("logits, derivatives, losses and adapters are those of transformers", "[ranks]") {
  sg::set_default_dtype(sg::DType::Float32);
  const std::filesystem::path folder =
      fixture(GENERATE("gpt2", "gpt2_untied", "llama", "mistral", "qwen2", "qwen3", "distilbert",
                       "bert", "roberta"));
  const SharedScratch out;
  const sg::Parameters ours =
      probe(folder, folder, out / "", world(), {.recompute = world().size() == 2});
  const sg::Parameters theirs = sg::read_tensors(folder / "expected.safetensors");
  CHECK(ours.size() == theirs.size() + 1);
  for (const auto& entry : theirs) {
    INFO(folder << ": " << entry.first);
    CHECK(distance(thinned(ours[entry.first]), entry.second) < 2e-5);
  }

  const sg::Parameters inputs = sg::read_tensors(folder / "inputs.safetensors");
  const auto logits = [&](const std::string& base, const std::string& adapter) {
    const auto adapted = [&](auto model) {
      if (!adapter.empty()) model.load_adapter(adapter);
      return model;
    };
    const sg::Tensor ids = inputs["ids"][0];
    return inputs.contains("mask")
               ? adapted(SequenceClassifier::from_pretrained(base))(ids, inputs["mask"][0])
               : adapted(CausalLM::from_pretrained(base))(ids.slice(1, 0, -1));
  };
  CHECK(distance(logits(out / "exported", ""), ours["trained_logits"]) < 1e-6);
  CHECK(distance(logits(folder, out / "own_adapter"), ours["own_adapter_logits"]) < 1e-6);
  for (const char* changed : {"trained_logits", "own_adapter_logits", "adapter_logits"}) {
    CHECK(distance(ours[changed], ours["logits"]) > 1e-4);
  }
}

TEST_CASE("rotary scalings and PEFT's kinds of adapter give transformers' logits") {
  const std::filesystem::path variants = fixture("variants");
  const auto last_logits = [](const CausalLM& model, std::int64_t length) {
    return model(sg::arange(length).unsqueeze(0))[0][-1].slice(0, 0, 40);
  };
  const sg::Parameters expected = sg::read_tensors(variants / "expected.safetensors");
  CHECK(expected.size() == 12);
  for (const auto& entry : expected) {
    const std::string& name = entry.first;
    INFO(name);
    if (!is_directory(variants / name)) {
      const Copy folder("llama");
      folder.set("rope_parameters", Settings::read(variants / (name + ".json")).dump());
      CHECK(distance(last_logits(CausalLM::from_pretrained(folder.path()), 70), entry.second) <
            2e-5);
      continue;
    }
    const auto base = CausalLM::from_pretrained(fixture(name.substr(0, name.find('-')).c_str()));
    const Scratch out;
    for (const std::string& folder : {(variants / name).string(), out.path()}) {
      CausalLM model = base;
      model.load_adapter(folder);
      CHECK(distance(last_logits(model, 10), entry.second) < 2e-5);
      model.save_adapter(out.path());
      model.merge_adapter();
      CHECK(distance(last_logits(model, 10), entry.second) < 2e-5);
    }
  }
}
