#include "shardgrad/nn/models/generation/sampler.h"
#include "tests/models/support/folders.h"
#include "tests/support/products.h"

using namespace testing;

namespace {

using Ids = std::vector<std::int64_t>;
using sg::models::GenerateOptions;

std::int64_t likeliest(const CausalLM& model, const Ids& ids) {
  return model(sg::from_vector(ids).unsqueeze(0))[0][-1].argmax().item<std::int64_t>();
}

/// How often each token is drawn, from probabilities of 0.1, 0.4, 0.2 and 0.3.
sg::Tensor shares(const GenerateOptions& options) {
  constexpr int kDraws = 2000;
  sg::detail::Sampler sampler(options);
  const sg::Tensor logits = sg::from_vector<double>({0.1, 0.4, 0.2, 0.3}).log();
  std::vector<double> counts(4);
  for (int i = 0; i < kDraws; ++i) counts[sampler.draw(logits)] += 1.0 / kDraws;
  return sg::from_vector(counts);
}

}  // namespace

TEST_CASE("the cache gives the tokens of whole forward passes, also past the context") {
  const char* name = GENERATE("gpt2", "llama", "mistral", "qwen2", "qwen3");
  auto model =
      CausalLM::from_pretrained(fixture(name), {.dtype = sg::DType::Float64, .dropout = 0.5});
  Ids seen = sg::randint(0, 360, GENERATE(1, 9, 60)).to_vector<std::int64_t>();
  model.train();
  const Ids drawn = model.generate(
      seen,
      {.max_new_tokens = 52, .temperature = 0, .eos_token_ids = Ids{}, .forget_oldest = true});
  CHECK(model.is_training());
  model.eval();
  REQUIRE(drawn.size() == 52);
  if (seen.size() > 48) seen.erase(seen.begin(), seen.end() - 48);
  for (const std::int64_t id : drawn) {
    if (seen.size() > 48) seen.erase(seen.begin(), seen.end() - 24);
    CHECK(id == likeliest(model, seen));
    seen.push_back(id);
  }
}

TEST_CASE("each prompt of a batch gets the tokens that it gets alone") {
  const std::string name = GENERATE("gpt2", "mistral", "qwen2", "dynamic");
  const Copy folder(name == "dynamic" ? "llama" : name.c_str());
  if (name == "dynamic") {
    folder.set("max_position_embeddings", "12");
    folder.set("rope_parameters", R"({"rope_type": "dynamic", "factor": 4})");
  }
  const auto model =
      CausalLM::from_pretrained(folder.path(), {.dtype = sg::DType::Float64, .recompute = true});
  std::vector<Ids> prompts;
  for (const int size : {9, 1, 60, 30, 9, 44}) {
    prompts.push_back(sg::randint(0, 360, size).to_vector<std::int64_t>());
  }
  GenerateOptions options{.max_new_tokens = 30,
                          .temperature = GENERATE(0.0, 0.3),
                          .seed = 3,
                          .eos_token_ids = Ids{},
                          .forget_oldest = true};
  // One ends early, and others fill the context at different times.
  options.eos_token_ids = Ids{model.generate(prompts[0], options)[7]};
  std::vector<Ids> told(prompts.size());
  const std::vector<Ids> drawn = model.generate_batch(
      prompts, options, [&](std::size_t prompt, std::int64_t id) { told[prompt].push_back(id); });
  CHECK(told == drawn);
  for (std::size_t i = 0; i < prompts.size(); ++i) {
    CHECK(drawn[i] == model.generate(prompts[i], options));
  }
}

TEST_CASE("a batch of prompts multiplies no padding") {
  const auto model = CausalLM::from_pretrained(fixture("llama"));
  const GenerateOptions options{.max_new_tokens = 3, .eos_token_ids = Ids{}};
  const auto work = [&](const std::vector<Ids>& prompts) {
    return multiplications_of([&] { model.generate_batch(prompts, options); });
  };
  CHECK(work({Ids(40, 1), {2}}) == work({Ids(40, 1)}) + work({{2}}));
  CHECK(model.generate_batch({}).empty());
  CHECK_ERROR(model.generate_batch({{1}, {}}), "prompt 1 has no tokens");
  CHECK_ERROR(model.generate_batch({{1}}, {.on_token = [](std::int64_t) {}}), "third argument");
}

TEST_CASE("the cache grows with the text, and not with the context") {
  const Copy folder("llama");
  folder.set("max_position_embeddings", "16000000");
  const auto model = CausalLM::from_pretrained(folder.path());
  CHECK(rise_of([&] { model.generate({1, 2}, {.max_new_tokens = 20}); }) < 1 << 20);
}

TEST_CASE("generation follows its seed, reports each token, and stops at an end") {
  const auto model = CausalLM::from_pretrained(fixture("gpt2"));
  Ids told;
  const Ids drawn = model.generate(
      {5}, {.max_new_tokens = 10, .seed = 1, .on_token = [&](auto id) { told.push_back(id); }});
  CHECK(drawn.size() == 10);
  CHECK(told == drawn);
  CHECK(model.generate({5}, {.max_new_tokens = 10, .seed = 1}) == drawn);
  CHECK(model.generate({5}, {.max_new_tokens = 10, .seed = 2}) != drawn);
  CHECK(model.generate({5}, {.seed = 1, .eos_token_ids = Ids{999, drawn[2]}}) ==
        Ids{drawn[0], drawn[1]});
}

TEST_CASE("temperature, top-k and top-p give their distributions") {
  const auto are = [](const sg::Tensor& found, const std::vector<double>& weights) {
    const sg::Tensor expected = sg::from_vector(weights) / sg::from_vector(weights).sum();
    return distance(found, expected) < 0.04 && distance(found == 0, expected == 0) == 0;
  };
  CHECK(are(shares({}), {1, 4, 2, 3}));
  CHECK(are(shares({.temperature = 0.5}), {1, 16, 4, 9}));
  CHECK(are(shares({.top_k = 2}), {0, 4, 0, 3}));
  CHECK(are(shares({.top_k = 99, .top_p = 0.75}), {0, 4, 2, 3}));
  CHECK(are(shares({.temperature = 0.5, .top_p = 0.75}), {0, 16, 0, 9}));
  CHECK(are(shares({.top_k = 2, .top_p = 0.5}), {0, 1, 0, 0}));
}

TEST_CASE("generation refuses what it cannot do") {
  const auto model = CausalLM::from_pretrained(fixture("gpt2"));
  CHECK_ERROR(model.generate({}), "the prompt has no tokens");
  CHECK_ERROR(model.generate({360}), "the id 360");
  CHECK_ERROR(model.generate(Ids(49, 1)), "do not fit the model's context of 48");
  CHECK_ERROR(model.generate(Ids(47, 1), {.max_new_tokens = 3, .eos_token_ids = Ids{}}),
              "forget_oldest");
  CHECK(model.generate(Ids(47, 1), {.max_new_tokens = 2, .eos_token_ids = Ids{}}).size() == 2);
  CHECK_ERROR(model.generate({1}, {.max_new_tokens = -1}), "max_new_tokens is -1");
  CHECK_ERROR(model.generate({1}, {.temperature = NAN}), "the temperature is");
  CHECK_ERROR(model.generate({1}, {.top_k = -1}), "top_k is -1");
  CHECK_ERROR(model.generate({1}, {.top_p = 0}), "top_p is 0");
  model.parameters().mul_(NAN);
  CHECK_ERROR(model.generate({1}), "logits are not finite");
}

TEST_CASE("one rank generates from a sharded model while the others wait", "[ranks]") {
  const auto model = CausalLM::from_pretrained(fixture("qwen2"));
  const Ids expected =
      CausalLM::from_pretrained(fixture("qwen2")).generate({4}, {.max_new_tokens = 5, .seed = 0});
  sg::shard(model.parameters(), world());
  if (world().rank() == 0) CHECK(model.generate({4}, {.max_new_tokens = 5, .seed = 0}) == expected);
  world().barrier();
}

TEST_CASE("with no seed each call draws anew, from the default generator") {
  const auto model = CausalLM::from_pretrained(fixture("gpt2"));
  const auto draw = [&] {
    return model.generate({5}, {.max_new_tokens = 10, .eos_token_ids = Ids{}});
  };
  sg::manual_seed(7);
  const Ids first = draw();
  CHECK(draw() != first);
  sg::manual_seed(7);
  CHECK(draw() == first);
}
