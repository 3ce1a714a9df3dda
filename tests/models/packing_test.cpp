// Documents that are packed into a row, against the same documents apart.

#include "tests/models/support/folders.h"

using namespace testing;

namespace {

using Documents = std::vector<sg::Tensor>;

/// Rows of ids, which differ from rank to rank. None is a padding token's.
Documents documents_of(const std::vector<int>& lengths, int rank = 0) {
  Documents all;
  for (const int length : lengths) {
    all.push_back(
        (20 + sg::remainder((sg::arange(length) + 5 * length + rank) * 37, 200)).unsqueeze(0));
  }
  return all;
}

sg::Tensor places_of(Documents documents) {
  for (sg::Tensor& ids : documents) ids = sg::arange(ids.size(1)).unsqueeze(0);
  return sg::cat(documents, 1);
}

/// Compares a number for each document, the gradient of a function of them, and its Hessian.
void check_to_second_order(const sg::Tensor& packed, const sg::Tensor& apart,
                           const sg::Parameters& p) {
  CHECK(distance(packed, apart) < 1e-12);
  const sg::Tensor one = packed.square().mean(), other = apart.square().mean();
  const sg::Parameters slope = sg::grad(other, p, {.retain_graph = true});
  CHECK(distance(sg::grad(one, p, {.retain_graph = true}), slope) < 1e-10);
  const sg::Parameters bend = sg::hvp(other, p, slope);
  CHECK((sg::hvp(one, p, slope) - bend).norm().item<double>() < 1e-12 * bend.norm().item<double>());
}

}  // namespace

TEST_CASE("a language model gives packed documents what it gives them apart", "[ranks]") {
  const std::string name = GENERATE("gpt2", "llama", "mistral", "qwen2", "qwen3", "dynamic");
  const Copy folder(name == "dynamic" ? "llama" : name.c_str());
  if (name == "dynamic") {  // whose angles depend on a document's length
    folder.set("max_position_embeddings", "12");
    folder.set("rope_parameters", R"({"rope_type": "dynamic", "factor": 4})");
  }
  const auto model = CausalLM::from_pretrained(
      folder.path(), {.dtype = sg::DType::Float64, .recompute = world().size() == 2});
  sg::shard(model.parameters(), world());
  // Together they outgrow the context, and the last token of one lies past it.
  const Documents documents = documents_of({3 + world().rank(), 49, 2, 17}, world().rank());
  const sg::Tensor ids = sg::cat(documents, 1);
  Documents apart;
  for (const sg::Tensor& one : documents) {
    apart.push_back(-model.loss(one, one, {.reduction = sg::Reduction::Sum}));
  }
  check_to_second_order(model.sequence_log_probs(ids, ids, {}, places_of(documents)),
                        sg::stack(apart), model.parameters());
  CHECK(distance(model.loss(ids, ids, {.position_ids = places_of(documents)}),
                 -sg::stack(apart).sum() / (ids.size(1) - 4)) < 1e-12);
}

TEST_CASE("a classifier gives packed documents what it gives them apart", "[ranks]") {
  auto model = SequenceClassifier::from_pretrained(
      fixture(GENERATE("distilbert", "bert", "roberta")),
      {.dtype = sg::DType::Float64, .recompute = world().size() == 2});
  model.new_head({"a", "b", "c"});
  sg::shard(model.parameters(), world());
  const Documents documents = documents_of({3 + world().rank(), 44, 1, 19}, world().rank());
  const sg::Tensor ids = sg::cat(documents, 1), places = places_of(documents);
  Documents apart;
  for (const sg::Tensor& one : documents) apart.push_back(model(one));
  CHECK(distance(model.logits(model.last_hidden_state(ids, {}, places), {}, places),
                 sg::cat(apart)) < 1e-12);
  check_to_second_order(model(ids, {}, places), sg::cat(apart), model.parameters());
}

TEST_CASE("packed rows may have padding anywhere, at any place") {
  const Documents documents = documents_of({3, 4, 5});
  const sg::Tensor ids = sg::cat(
      {sg::cat({sg::pad(documents[0], {2, 1}), documents[1]}, 1), sg::pad(documents[2], {0, 5})});
  const sg::Tensor mask = ids != 0;
  const sg::Tensor places = sg::where(
      mask,
      sg::from_vector<int>({0, 0, 0, 1, 2, 0, 0, 1, 2, 3, 0, 1, 2, 3, 4, 0, 0, 0, 0, 0}, {2, 10}),
      GENERATE(-1, 0, 1));
  const auto model = CausalLM::from_pretrained(fixture("gpt2"), kDouble);
  auto classifier = SequenceClassifier::from_pretrained(fixture("roberta"), kDouble);
  classifier.new_head({"a", "b"});
  const sg::Tensor sums = model.sequence_log_probs(ids, ids, mask, places);
  const sg::Tensor logits = classifier(ids, mask, places);
  REQUIRE(sums.numel() == 3);
  for (int i = 0; i < 3; ++i) {
    CHECK(distance(sums[i], model.sequence_log_probs(documents[i], documents[i])[0]) < 1e-12);
    CHECK(distance(logits[i], classifier(documents[i])[0]) < 1e-12);
  }
}

TEST_CASE("position_ids may start anywhere in the context, and must fit it") {
  const auto model = CausalLM::from_pretrained(fixture("gpt2"), kDouble);
  const sg::Tensor ids = some_ids(), places = sg::arange(7).unsqueeze(0);
  CHECK(distance(model(ids, {}, places), model(ids)) == 0);
  CHECK(distance(model(ids, {}, places + 41), model(ids)) > 1e-2);
  CHECK_ERROR(model(ids, {}, places + 42),
              "position_ids have 48, and the model takes from 0 to 47");
  CHECK_ERROR(model(ids, {}, places - 1), "position_ids have -1");
  CHECK_ERROR(model(ids, {}, places[0]), "int64 of [7], and must be int64 of [2, 7]");
  CHECK_ERROR(model(ids, {}, places * 1.0), "position_ids are float64");
  CHECK_ERROR(TextEncoder::from_pretrained(fixture("roberta"))(ids, {}, places + 4),
              "must start at 0");
  CHECK_ERROR(
      TextEncoder::from_pretrained(fixture("bert"))(ids, {}, (places > 3).to(sg::DType::Int64)),
      "as token_type_ids are");
}

TEST_CASE("sequence log-probabilities hold no logits") {
  constexpr std::int64_t kTokens = 1200, kVocabulary = 50'000;
  const auto model = CausalLM::from_config(
      R"({"model_type": "gpt2", "vocab_size": 50000, "n_embd": 4, "n_head": 1, "n_layer": 1})");
  const sg::Tensor ids = sg::randint(0, kVocabulary, {1, kTokens});
  const std::size_t before = sg::memory_stats().allocated_bytes;
  const sg::Tensor sums =
      model.sequence_log_probs(ids, ids, {}, sg::remainder(sg::arange(kTokens), 400).unsqueeze(0));
  CHECK(sums.numel() == 3);
  CHECK(sg::memory_stats().allocated_bytes - before < kTokens * kVocabulary / 10);
}
