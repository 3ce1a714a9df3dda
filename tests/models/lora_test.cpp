#include "shardgrad/autograd/engine/tensor_impl.h"
#include "tests/models/support/folders.h"

using namespace testing;

namespace {

CausalLM adapted(const char* name, const sg::models::ModelOptions& options = kDouble) {
  CausalLM model = CausalLM::from_pretrained(fixture(name), options);
  model.load_adapter(fixture(name) / "adapter");
  return model;
}

}  // namespace

TEST_CASE("a new adapter changes nothing, and is all that is trained", "[ranks]") {
  const sg::DType dtype = GENERATE(sg::DType::Float32, sg::DType::BFloat16);
  auto model = CausalLM::from_pretrained(fixture("llama"), {.dtype = dtype});
  const sg::Parameters base = model.parameters(), before = base.clone();
  const sg::Tensor logits = model(some_ids());
  model.add_adapter({.r = 4, .target_modules = {"q_proj", "mlp.down_proj"}});
  sg::shard(model.parameters(), world());
  CHECK(distance(model(some_ids()), logits) == 0);
  const sg::Parameters adapter = model.adapter_parameters();
  CHECK(adapter.numel() == 2 * 4 * ((16 + 32) + (10 + 16)));
  CHECK(adapter[0].dtype() == sg::DType::Float32);

  sg::optim::AdamW optimizer(model.parameters(), {.lr = 0.02});
  const auto first = model.loss(some_ids(), some_ids()).item<double>();
  for (int step = 0; step < 20; ++step) {
    optimizer.zero_grad();
    model.loss(some_ids(), some_ids()).backward();
    optimizer.step();
  }
  CHECK(model.loss(some_ids(), some_ids()).item<double>() < first - 1);
  CHECK(distance(base, before) == 0);
  for (const auto& [name, tensor] : base) CHECK(!tensor.grad().defined());
  // Two moments for each number of the adapter, and a count of steps for each tensor at most.
  CHECK(optimizer.state_dict().numel() <= 2 * adapter.numel() + std::ssize(model.parameters()));
}

TEST_CASE("saving an adapter gathers none of the base", "[ranks]") {
  const std::string history = GENERATE("new", "used", "converted", "cloned");
  CausalLM model = adapted("llama", history == "converted" ? sg::models::ModelOptions() : kDouble);
  if (history == "used") model(some_ids());
  if (history == "converted") model.to(sg::DType::Float64);
  if (history == "cloned") model = sg::clone(model);
  sg::shard(model.parameters(), world());
  const SharedScratch out;
  world().reset_stats();
  model.save_adapter(out / "");
  CHECK(sg::read_header(out / "adapter_model.safetensors").shapes.size() ==
        model.adapter_parameters().size());
  // The base is one unit, and the adapter another.
  CHECK(world().stats().gathers <= 1);
  CHECK(world().stats().peak_gathered_bytes < sizeof(double) * model.parameters().numel() / 4);
}

TEST_CASE("merging keeps the function, and gives a model that can be saved", "[ranks]") {
  const char* name = GENERATE("gpt2", "mistral");
  CausalLM model = adapted(name);
  sg::shard(model.parameters(), world());
  const CausalLM copy = model;
  const sg::Tensor logits = model(some_ids());
  const SharedScratch out;
  CHECK_ERROR(model.save_pretrained(out / ""), "call save_adapter, or merge_adapter first");
  model.merge_adapter();
  CHECK(model.adapter_parameters().empty());
  CHECK(distance(model(some_ids()), logits) < 1e-12);
  CHECK(distance(copy(some_ids()), logits) < 1e-12);
  CHECK(distance(sg::clone(copy)(some_ids()), logits) < 1e-12);
  model.save_pretrained(out / "");
  CHECK(distance(CausalLM::from_pretrained(out / "", kDouble)(some_ids()), logits) < 1e-12);
}

TEST_CASE("merging a clone leaves the original, and bfloat16 only rounds") {
  const CausalLM model = adapted("qwen3", {.dtype = sg::DType::BFloat16});
  const sg::Tensor logits = model(some_ids());
  CausalLM merged = sg::clone(model);
  merged.merge_adapter();
  CHECK(distance(model(some_ids()), logits) == 0);
  const auto base = CausalLM::from_pretrained(fixture("qwen3"), {.dtype = sg::DType::BFloat16});
  CHECK(distance(merged(some_ids()), logits) < distance(base(some_ids()), logits) / 2);
}

TEST_CASE("an adapter can join a model that is sharded already", "[ranks]") {
  auto model = CausalLM::from_pretrained(fixture("qwen2"), kDouble);
  sg::shard(model.parameters(), world());
  model.load_adapter(fixture("qwen2") / "adapter");
  sg::shard(model.adapter_parameters(), world());
  const CausalLM plain = adapted("qwen2");
  for (const CausalLM& one : {model, plain}) one.loss(some_ids(), some_ids()).backward();
  CHECK(distance(model.parameters().grads(), plain.parameters().grads()) < 1e-12);
}

TEST_CASE("an adapter's dropout applies in training mode only") {
  auto model = CausalLM::from_pretrained(fixture("llama"));
  model.add_adapter({.lora_dropout = 0.5});
  model.adapter_parameters().add_(sg::randn_like(model.adapter_parameters()));
  CHECK(distance(model(some_ids()), model(some_ids())) == 0);
  model.train();
  CHECK(distance(model(some_ids()), model(some_ids())) > 1e-2);
}

TEST_CASE("a classifier's adapter has its head and its labels") {
  auto model = SequenceClassifier::from_pretrained(fixture("distilbert"));
  model.new_head({"a", "b", "c"});
  model.add_adapter();
  const Scratch out;
  model.save_adapter(out.path());
  auto again = SequenceClassifier::from_pretrained(fixture("distilbert"));
  again.load_adapter(out.path());
  CHECK(again.labels() == model.labels());
  CHECK(again.parameters()["classifier.weight"].requires_grad());
  CHECK(distance(again(some_ids()), model(some_ids())) == 0);
}

TEST_CASE("an adapter that would not be followed is refused, and changes nothing") {
  auto model = CausalLM::from_pretrained(fixture("llama"));
  const auto with = [&](const char* key, const char* json) {
    const Copy folder("llama/adapter");
    folder.set(key, json, "adapter_config.json");
    model.load_adapter(folder.path());
  };
  CHECK_ERROR(with("peft_type", R"("IA3")"), R"(peft_type is "IA3")");
  CHECK_ERROR(with("use_dora", "true"), "use_dora is true, and only plain LoRA");
  CHECK_ERROR(with("rank_pattern", R"({"q_proj": 4})"), "rank_pattern is");
  CHECK_ERROR(with("alpha_pattern", R"({"q_proj": 4})"), "alpha_pattern is");
  CHECK_ERROR(with("layers_to_transform", "0"), "layers_to_transform is 0");
  CHECK_ERROR(with("lora_bias", "true"), "lora_bias is true");
  CHECK_ERROR(with("bias", R"("all")"), R"(bias is "all")");
  CHECK_ERROR(with("modules_to_save", R"(["lm_head"])"), "1 missing: 'lm_head.weight'");
  CHECK_ERROR(with("init_lora_weights", R"("corda")"), R"(init_lora_weights is "corda")");
  CHECK_ERROR(with("r", "3"), "is [2, 16] in the file and [3, 16] here");
  CHECK_ERROR(with("target_modules", R"(["q_proj"])"), "24 unexpected");
  CHECK_ERROR(with("target_modules", R"("(")"), "target_modules is");
  CHECK_ERROR(model.load_adapter(fixture("gpt2") / "adapter"), "model are q_proj, k_proj");
  CHECK_ERROR(model.load_adapter(fixture("llama")), "holds a whole model, not an adapter");
  CHECK_ERROR(model.add_adapter({.target_modules = {"q_proj", "proj"}}), "is called 'proj'");
  CHECK_ERROR(model.add_adapter({.r = 0}), "the rank r is 0");
  CHECK_ERROR(model.add_adapter({.lora_alpha = NAN}), "lora_alpha is");
  CHECK_ERROR(model.merge_adapter(), "has no adapter");
  CHECK(model.parameters()[0].requires_grad());
  CHECK(model.adapter_parameters().empty());
  model.add_adapter();
  CHECK_ERROR(model.add_adapter(), "has an adapter already");
}

TEST_CASE("a model and an adapter never share a folder") {
  const Copy base("llama"), adapter("llama/adapter");
  CHECK_ERROR(adapted("llama").save_adapter(base.path()), "holds a model");
  CHECK_ERROR(CausalLM::from_pretrained(base.path()).save_pretrained(adapter.path()),
              "holds an adapter");
  CHECK_ERROR(CausalLM::from_pretrained(adapter.path()), "load its base model, llama,");
  base.write("adapter_config.json", "{}");
  CHECK_ERROR(CausalLM::from_pretrained(base.path()), "holds both a model and an adapter");
}

TEST_CASE("merging takes no copy of weights that nothing else holds") {
  CausalLM model = adapted("llama");
  model(some_ids());
  const auto storage = [&] {
    return sg::detail::array_of("", model.parameters()["model.layers.0.mlp.up_proj.weight"])
        .storage->serial();
  };
  const std::uint64_t before = storage();
  model.merge_adapter();
  CHECK(storage() == before);
}

TEST_CASE("an adapter on a tied head trains, is saved, and merges into a head of its own",
          "[ranks]") {
  auto model = CausalLM::from_pretrained(fixture("llama"), kDouble);
  model.add_adapter({.target_modules = {"lm_head", "v_proj"}});
  sg::shard(model.parameters(), world());
  model.adapter_parameters().add_(sg::randn_like(model.adapter_parameters()), 0.1);
  const sg::Tensor logits = model(some_ids());
  const sg::Tensor direct =
      sg::cross_entropy(logits.slice(1, 0, -1).flatten(0, 1), some_ids().slice(1, 1).flatten());
  CHECK(distance(sg::grad(model.loss(some_ids(), some_ids()), model.adapter_parameters()),
                 sg::grad(direct, model.adapter_parameters())) < 1e-12);
  const SharedScratch out;
  model.save_adapter(out / "adapter");
  auto again = CausalLM::from_pretrained(fixture("llama"), kDouble);
  again.load_adapter(out / "adapter");
  CHECK(distance(again(some_ids()), logits) < 1e-12);
  model.merge_adapter();
  model.save_pretrained(out / "merged");
  CHECK(distance(CausalLM::from_pretrained(out / "merged", kDouble)(some_ids()), logits) < 1e-12);
}

TEST_CASE("an adapter's file has every weight that differs from the base's, and no other") {
  CausalLM model = adapted("llama");
  const std::size_t plain = model.adapter_parameters().size();
  model.parameters().copy_(model.parameters().clone());  // as loading a checkpoint of it does
  {
    const sg::NoGrad unrecorded;
    model.parameters()["model.norm.weight"].mul_(2);
  }
  for (const char* name : {"model.embed_tokens.weight", "model.layers.0.self_attn.q_proj.bias"}) {
    const sg::Tensor weight = model.parameters()[name].requires_grad_();
    model.loss(some_ids(), some_ids()).backward();
    const sg::PerRank alone;
    sg::optim::SGD({{name, weight}}, {.lr = 1}).step();
    weight.requires_grad_(false);
  }
  const auto base = CausalLM::from_pretrained(fixture("llama"), kDouble);
  const sg::Tensor base_logits = base(some_ids());
  CausalLM last = model;
  for (int round = 0; round < 2; ++round) {
    const Scratch out;
    last.save_adapter(out.path());
    const auto shapes = sg::read_header(out / "adapter_model.safetensors").shapes;
    CHECK(shapes.size() == plain + 3);
    CHECK(shapes.contains("base_model.model.model.layers.0.self_attn.q_proj.base_layer.bias"));
    last = base;
    last.load_adapter(out.path());
    CHECK(distance(last(some_ids()), model(some_ids())) == 0);
  }
  CHECK(distance(base(some_ids()), base_logits) == 0);
}

TEST_CASE("with_parameters takes an adapter's parameters") {
  const CausalLM model = adapted("llama");
  const auto base = CausalLM::from_pretrained(fixture("llama"), kDouble);
  CHECK(distance(sg::with_parameters(model, sg::zeros_like(model.adapter_parameters()))(some_ids()),
                 base(some_ids())) == 0);
}

TEST_CASE("modules_to_save train whole, and leave the base as it is", "[ranks]") {
  const bool tied = GENERATE(false, true), sharded_first = GENERATE(false, true);
  const std::string module = GENERATE("lm_head", "embed_tokens");
  CAPTURE(tied, sharded_first, module);
  const auto base = CausalLM::from_pretrained(fixture("llama"), kDouble);
  const sg::Tensor logits = base(some_ids()).detach();
  CausalLM model = base;
  if (sharded_first) sg::shard(model.parameters(), world());
  CHECK_ERROR(model.add_adapter({.modules_to_save = {"head"}}), "modules_to_save has 'head'");
  CHECK_ERROR(model.add_adapter({.modules_to_save = {"layers"}}), "leaves no layer to adapt");
  model.add_adapter({.target_modules = {"q_proj"},
                     .modules_to_save = {module, "norm"},
                     .ensure_weight_tying = tied});
  sg::Parameters plain;
  for (const auto& [name, tensor] : model.parameters()) {
    if (!tensor.is_sharded()) plain.add(name, tensor);
  }
  sg::shard(plain, world());
  CHECK(model.parameters().contains("lm_head.weight") != tied);
  CHECK(distance(model(some_ids()), logits) == 0);

  const sg::Parameters trained = model.adapter_parameters(), before = trained.clone();
  REQUIRE(trained.size() == 4 + 2);
  model.loss(some_ids(), some_ids()).backward();
  sg::optim::SGD(trained, {.lr = 0.1}).step();
  for (const auto& [name, tensor] : trained) {
    INFO(name);
    if (name.find("lora_A") == std::string::npos) CHECK(distance(tensor, before[name]) > 1e-5);
  }
  CHECK(distance(base(some_ids()), logits) == 0);
  CHECK(!base(some_ids()).requires_grad());
  const SharedScratch out;
  model.save_adapter(out / "");
  CHECK(sg::read_header(out / "adapter_model.safetensors").shapes.size() == (tied ? 7 : 6));
  auto again = CausalLM::from_pretrained(fixture("llama"), kDouble);
  again.load_adapter(out / "");
  CHECK(distance(again(some_ids()), model(some_ids())) == 0);
}
