// What a model takes and gives, and what it keeps for the backward pass.

#include "tests/models/support/folders.h"
#include "tests/support/products.h"

using namespace testing;

namespace {

std::size_t bytes_kept(const std::function<sg::Tensor()>& forward) {
  const std::size_t before = sg::memory_stats().allocated_bytes;
  const sg::Tensor kept = forward();
  return sg::memory_stats().allocated_bytes - before;
}

}  // namespace

TEST_CASE("the loss is that of the logits, at the labels that count") {
  const auto model = CausalLM::from_pretrained(fixture("mistral"), kDouble);
  const sg::Tensor ids = some_ids(), mask = ids != 3;
  const sg::Tensor labels = sg::where(ids > 6, ids, -100);
  const sg::Tensor logits = model(ids, mask).slice(1, 0, -1).transpose(1, 2);
  for (const auto reduction : {sg::Reduction::Mean, sg::Reduction::Sum, sg::Reduction::None}) {
    CHECK(distance(model.loss(ids, labels, {.attention_mask = mask, .reduction = reduction}),
                   sg::cross_entropy(logits, labels.slice(1, 1), {.reduction = reduction})) <
          1e-12);
  }
}

TEST_CASE("the padding token's vector gets no gradient from being looked up") {
  const auto model = CausalLM::from_pretrained(fixture("llama"));
  model.embed(some_ids()).sum().backward();
  CHECK(model.parameters()[0].grad()[12].norm().item<double>() == 0);
  CHECK(model.parameters()[0].grad()[5].norm().item<double>() == 4);
}

TEST_CASE("input that does not fit gets its cause") {
  const auto model = CausalLM::from_pretrained(fixture("llama"));
  const sg::Tensor ids = some_ids(), many = sg::arange(50).unsqueeze(0);
  CHECK_ERROR(model(ids[0]), "give int64 ids of [batch, positions]");
  CHECK_ERROR(model(sg::zeros({2, 7, 16})), "float64 of [2, 7, 16]");
  CHECK_ERROR(model(sg::Tensor()), "undefined");
  CHECK_ERROR(model(many), "50 positions, and the model takes from 1 to 48");
  CHECK_ERROR(model(ids + 300), "360");
  CHECK_ERROR(model(ids, ids[0]), "the attention mask is [7]");
  CHECK_ERROR(model.loss(ids, ids.slice(1, 1)), "are not both [batch, positions]");
  CHECK_ERROR(model.loss(ids.slice(1, 6), ids.slice(1, 6)), "predicting one takes 2");
  CHECK(model.loss(many.slice(1, 1), many.slice(1, 1)).item<double>() > 0);
  CHECK_ERROR(CausalLM::from_pretrained(fixture("llama"), {.dropout = 2}), "dropout is 2");
  CHECK_ERROR(CausalLM::from_pretrained(fixture("llama"), {.dtype = sg::DType::Int64}), "floating");
}

TEST_CASE("dropout applies in training mode only, and recomputing replays it") {
  const char* name = GENERATE("gpt2", "qwen3");
  const auto gradients = [&](bool recompute, bool training) {
    auto model = CausalLM::from_pretrained(
        fixture(name), {.dtype = sg::DType::Float64, .dropout = 0.3, .recompute = recompute});
    if (training) model.train();
    sg::manual_seed(1);
    // The graph outlives the copy of the model that made it.
    const sg::Tensor loss = CausalLM(model).loss(some_ids(), some_ids());
    loss.backward();
    return model.parameters().grads();
  };
  CHECK(distance(gradients(true, true), gradients(false, true)) < 1e-12);
  CHECK(distance(gradients(false, false), gradients(false, true)) > 1e-3);
}

TEST_CASE("a model is a value that clone and with_parameters copy") {
  const auto model = CausalLM::from_pretrained(fixture("llama"));
  const CausalLM other = sg::clone(model);
  const sg::Tensor logits = model(some_ids());
  other.parameters().mul_(2);
  CHECK(distance(model(some_ids()), logits) == 0);
  CHECK(distance(sg::with_parameters(model, other.parameters())(some_ids()), other(some_ids())) ==
        0);
}

TEST_CASE("rounding a model to bfloat16 leaves its positions exact") {
  const Copy folder("qwen3");
  folder.set("max_position_embeddings", "4096");
  auto rounded = CausalLM::from_pretrained(folder.path());
  rounded.to(sg::DType::BFloat16);
  CHECK(rounded.buffers().empty());
  const sg::Tensor ids = sg::randint(0, 360, {1, 3000});
  const sg::NoGrad unrecorded;
  const sg::Tensor exact = CausalLM::from_pretrained(folder.path())(ids).slice(1, -200);
  CHECK((rounded(ids).slice(1, -200) - exact).norm().item<double>() <
        0.03 * exact.norm().item<double>());
}

TEST_CASE("a classifier has the head of its folder, or asks for one") {
  auto model = SequenceClassifier::from_pretrained(fixture("distilbert"));
  CHECK(model.labels().empty());
  CHECK_ERROR(model(some_ids()), "call new_head first");
  CHECK_ERROR(model.add_adapter(), "call new_head first");
  CHECK_ERROR(model.new_head({"a", "a"}), "two classes are called 'a'");
  const std::vector<std::string> labels{"\"low\"", "10", "é\n"};
  model.new_head(labels);
  const Scratch out;
  model.save_pretrained(out.path());
  const auto again = SequenceClassifier::from_pretrained(out.path());
  CHECK(again.labels() == labels);
  CHECK(distance(again(some_ids()), model(some_ids())) == 0);
  CHECK(SequenceClassifier::from_config(out.read("config.json")).labels() == labels);
}

TEST_CASE("a classifier's last block works on the first position alone, once it has attended") {
  constexpr std::int64_t kTokens = 50, kWidth = 8, kInner = 32;
  const auto model = SequenceClassifier::from_config(
      R"({"model_type": "distilbert", "vocab_size": 8, "dim": 8, "hidden_dim": 32, "n_heads": 2,
          "n_layers": 2})");
  const sg::Tensor ids = sg::randint(0, 8, {1, kTokens});
  const std::int64_t before = 3 * kWidth * kWidth, after = kWidth * (kWidth + 2 * kInner);
  const std::int64_t head = kWidth * (kWidth + 2);
  CHECK(multiplications_of([&] { model(ids); }) == kTokens * (2 * before + after) + after + head);
}

TEST_CASE("a GPT-2 block does not keep the result of its activation") {
  constexpr std::int64_t kTokens = 256, kWidth = 64;
  const auto kept = [&](int layers) {
    const auto model = CausalLM::from_config(
        R"({"model_type": "gpt2", "vocab_size": 8, "n_embd": 64, "n_head": 4, "n_layer": )" +
            std::to_string(layers) + "}",
        {.dropout = 0});
    const sg::Tensor ids = sg::randint(0, 8, {1, kTokens});
    model(ids);
    return bytes_kept([&] { return model(ids); });
  };
  // Two norms' inputs and outputs, attention's three inputs and its output, and GELU's input.
  CHECK(kept(3) - kept(2) <= 4 * kTokens * (12 * kWidth + 16));
}

TEST_CASE("a Llama block keeps only the inputs of its norms, attention, gate and most products") {
  constexpr std::int64_t kTokens = 256, kWidth = 64, kShared = 32, kInner = 192;
  const auto kept = [&](int layers, bool recompute) {
    const auto model = CausalLM::from_config(
        R"({"model_type": "llama", "vocab_size": 8, "hidden_size": 64, "intermediate_size": 192,
            "num_attention_heads": 4, "num_key_value_heads": 2, "num_hidden_layers": )" +
            std::to_string(layers) + "}",
        {.recompute = recompute});
    const sg::Tensor ids = sg::randint(0, 8, {1, kTokens});
    model(ids);  // The weights take their memory now.
    return bytes_kept([&] { return model(ids); });
  };
  // Two norms' inputs and outputs, the query, attention's output, the key and the value, and the
  // gate's two inputs. A few numbers a token are statistics.
  const std::size_t block = 4 * kTokens * (6 * kWidth + 2 * kShared + 2 * kInner + 16);
  CHECK(kept(3, false) - kept(2, false) <= block);
  CHECK(kept(3, true) - kept(2, true) <= 4 * kTokens * (kWidth + 1));
}

TEST_CASE("padding before a text changes nothing") {
  const sg::Tensor text = some_ids().slice(0, 0, 1);
  const sg::Tensor padded = sg::cat({sg::pad(text, {3, 0}), sg::pad(text, {1, 2})});
  const sg::Tensor mask = padded != 0;
  for (const char* name : {"gpt2", "mistral"}) {
    const auto model = CausalLM::from_pretrained(fixture(name), kDouble);
    CHECK(distance(model(padded, mask)[0].slice(0, 3), model(text)[0]) < 1e-5);
    CHECK(distance(model.loss(padded, sg::where(mask, padded, -100), {.attention_mask = mask}),
                   model.loss(text, text)) < 1e-5);
  }
  auto classifier = SequenceClassifier::from_pretrained(fixture("distilbert"), kDouble);
  classifier.new_head({"a", "b"});
  CHECK(distance(classifier(padded, mask), classifier(text).expand({2, 2})) < 1e-12);
}
