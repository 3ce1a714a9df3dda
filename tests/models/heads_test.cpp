// What a head of one's own needs: hidden states, encoders, and another vocabulary.

#include "tests/models/support/folders.h"

using namespace testing;

TEST_CASE("the logits come from the hidden states, and have a gradient for each", "[ranks]") {
  const auto model =
      CausalLM::from_pretrained(fixture(GENERATE("gpt2", "qwen3")),
                                {.dtype = sg::DType::Float64, .recompute = GENERATE(false, true)});
  sg::shard(model.parameters(), world());
  const std::vector<sg::Tensor> states = model.hidden_states(some_ids());
  REQUIRE(states.size() == 3);
  CHECK(distance(states[2], model.last_hidden_state(some_ids())) == 0);
  const sg::Tensor logits = model.logits(states[2]), embedded = model.embed(some_ids());
  CHECK(distance(logits, model(some_ids())) == 0);
  const auto penalty = [&](const sg::Tensor& y, const sg::Tensor& x) {
    return sg::grad(sg::grad(y.mean(), {x}, {.create_graph = true})[0].square().sum(),
                    model.parameters(), {.allow_unused = true});
  };
  CHECK(distance(penalty(logits, states[0]), penalty(model(embedded), embedded)) < 1e-12);
}

TEST_CASE("an encoder has AutoModel's names, takes an adapter, and becomes a classifier") {
  const char* name = GENERATE("distilbert", "bert", "roberta");
  auto model = TextEncoder::from_pretrained(fixture(name));
  CHECK(model.parameters().begin()->first == "embeddings.word_embeddings.weight");
  const Scratch out;
  model.add_adapter();
  model.adapter_parameters().add_(sg::randn_like(model.adapter_parameters()), 0.1);
  model.save_adapter(out / "adapter");
  CHECK(Settings::read(out / "adapter/adapter_config.json").word("task_type", "") ==
        "FEATURE_EXTRACTION");
  auto again = TextEncoder::from_pretrained(fixture(name));
  again.load_adapter(out / "adapter");
  CHECK(distance(again(some_ids()), model(some_ids())) == 0);

  again.merge_adapter();
  again.save_pretrained(out / "merged");
  auto classifier = SequenceClassifier::from_pretrained(out / "merged");
  CHECK(distance(classifier.last_hidden_state(some_ids()), model(some_ids())) < 1e-5);
  classifier.new_head({"a", "b"});
  classifier.save_pretrained(out / "classifier");
  CHECK(distance(SequenceClassifier::from_pretrained(out / "classifier")(some_ids()),
                 classifier(some_ids())) == 0);
  CHECK(distance(TextEncoder::from_pretrained(out / "classifier")(some_ids()), again(some_ids())) ==
        0);
}

TEST_CASE("a BERT with no pooler gets one with its head, and in its adapter") {
  const Copy folder("bert");
  folder.rename([](const std::string& name) { return name.starts_with("bert.pooler") ? "" : name; },
                {});
  const auto encoder = TextEncoder::from_pretrained(folder.path());
  CHECK_ERROR(encoder.pooler_output(encoder(some_ids())), "has no pooler");
  auto model = SequenceClassifier::from_pretrained(folder.path());
  auto again = model;
  model.new_head({"a", "b"});
  model.add_adapter();
  CHECK(model.parameters()["bert.pooler.dense.weight"].requires_grad());
  model.save_adapter(folder / "adapter");
  again.load_adapter(folder / "adapter");
  CHECK(distance(again(some_ids()), model(some_ids())) == 0);
}

TEST_CASE("an encoder refuses what it would not follow, and another task's head") {
  const auto with = [](const char* name, const char* key, const char* json) {
    const Copy folder(name);
    folder.set(key, json);
    return TextEncoder::from_pretrained(folder.path());
  };
  CHECK_ERROR(with("bert", "model_type", R"("albert")"), "the architecture is albert");
  CHECK_ERROR(with("bert", "hidden_act", R"("relu")"), R"(hidden_act is "relu")");
  CHECK_ERROR(with("bert", "position_embedding_type", R"("relative_key")"), "relative_key");
  CHECK_ERROR(with("roberta", "is_decoder", "true"), "is_decoder is true");
  CHECK_ERROR(with("roberta", "pad_token_id", "null"), "pad_token_id is null");
  CHECK_ERROR(with("roberta", "", "")(sg::arange(45).unsqueeze(0)), "takes from 1 to 44");
  CHECK_ERROR(with("distilbert", "", "")(some_ids(), {}, {}, some_ids()),
              "distilbert takes no token_type_ids");

  const Copy folder("bert");
  folder.rename([](std::string name) { return name; },
                {{"classifier.weight", sg::ones({5, 12})}, {"classifier.bias", sg::ones(5)}});
  CHECK(SequenceClassifier::from_pretrained(folder.path()).labels().size() == 5);
  folder.set("architectures", R"(["BertForTokenClassification"])");
  CHECK(SequenceClassifier::from_pretrained(folder.path()).labels().empty());
}

TEST_CASE("a resized vocabulary keeps the old tokens, and is saved", "[ranks]") {
  const char* name = GENERATE("gpt2", "mistral");
  const std::int64_t size = GENERATE(300, 363), common = std::min<std::int64_t>(size, 360);
  const auto base = CausalLM::from_pretrained(fixture(name), kDouble);
  CausalLM model = base;
  model.resize_token_embeddings(size);
  CHECK(model.parameters().size() == base.parameters().size());
  CHECK(base.config().vocab_size == 360);
  const sg::Tensor logits = model(some_ids()).detach(), old = base(some_ids());
  CHECK(distance(logits.slice(2, 0, common), old.slice(2, 0, common)) < 1e-12);
  if (size > common) CHECK(distance(logits.select(2, -1), old.mean(2)) < 1e-12);

  const SharedScratch out;
  model.save_pretrained(out / std::to_string(world().rank()));
  CHECK(
      distance(CausalLM::from_pretrained(out / std::to_string(world().rank()), kDouble)(some_ids()),
               logits) == 0);
  model.add_adapter();
  CHECK_ERROR(model.resize_token_embeddings(400), "has an adapter");
  sg::shard(model.parameters(), world());
  model.save_adapter(out / "adapter");
  auto again = CausalLM::from_pretrained(fixture(name), kDouble);
  again.load_adapter(out / "adapter");
  CHECK(again.config().vocab_size == size);
  CHECK(distance(again(some_ids()), logits) == 0);
  again = base;
  again.resize_token_embeddings(400);
  CHECK_ERROR(again.load_adapter(out / "adapter"), "in the file and [400, ");
}

TEST_CASE("a vocabulary that cannot be had is refused", "[ranks]") {
  auto model = CausalLM::from_pretrained(fixture("llama"));
  CHECK_ERROR(model.resize_token_embeddings(0), "the size is 0");
  CHECK_ERROR(model.resize_token_embeddings(12), "leave out the pad_token_id, 12");
  sg::shard(model.parameters(), world());
  CHECK_ERROR(model.resize_token_embeddings(400), "call this before shard");
  CHECK(model.config().vocab_size == 360);
}
