// train_gpt and generate on each architecture, with and without an adapter.

#include <shardgrad/models.h>

#include "tests/samples/support/workplace.h"

namespace {

namespace fs = std::filesystem;
using Names = std::set<std::string>;
using samples::Json;
using testing::distance;

struct WithLlama : testing::Workplace {
  WithLlama() { add_model("llama"); }
};

const std::string kTrain =
    "train_gpt --data text --seq-len 8 --global-batch 5 --steps 6 --warm-up 2 --lr 0.02 ";
const std::string kLora = kTrain + "--model llama --lora-rank 2 ";

}  // namespace

TEST_CASE("every architecture trains, resumes and is saved as a model") {
  const testing::Workplace place;
  const char* name = GENERATE("llama", "mistral", "qwen2", "qwen3");
  place.add_model(name);
  const std::string command = kTrain + "--metrics m --out run --resume --model ";
  place.run(command + name + " --stop-after 3");
  place.run(command + "run", 2);
  const sg::Tensor losses = place.losses("m");
  CHECK(losses[5].item<double>() < losses[0].item<double>() - 0.3);
  place.run("train_gpt --data text --seq-len 8 --steps 0 --model run --metrics again");
  CHECK(distance(place.losses("again")[0], losses[6]) < 1e-5);
}

TEST_CASE("an adapter's run saves only the adapter, and resumes with the same bits") {
  const WithLlama place;
  const std::string command =
      kLora + GENERATE("--dtype bf16 --dropout 0.1 ",
                       "--model gpt2 --lora-targets c_attn,c_fc --grad-penalty 0.1 --recompute ");
  place.run(command + "--out whole", 2);
  place.run(command + "--out parts --stop-after 3", 2);
  place.run(command + "--out parts --resume", 2);
  CHECK(place.said("resuming after step 3"));
  CHECK(place.names("parts") ==
        Names{"adapter_config.json", "adapter_model.safetensors", "optimizer-step-6.state"});
  for (const std::string& file : place.names("parts")) {
    CHECK((place.read("parts/" + file) == place.read("whole/" + file)));
  }
  for (const auto& [name, tensor] : sg::read_tensors(place / "parts/adapter_model.safetensors")) {
    INFO(name);
    CHECK(name.find(".lora_") != std::string::npos);
    CHECK(tensor.dtype() == sg::DType::Float32);
    CHECK(tensor.norm().item<double>() > 0);
  }
}

TEST_CASE("saving an adapter gathers nothing, least of all its base") {
  const WithLlama place;
  const auto gathered = [&](const std::string& flags) {
    setenv("SHARDGRAD_TRACE", "trace", 1);
    place.run(kLora + "--gather-budget 0 --stop-after 3 " + flags, 2);
    unsetenv("SHARDGRAD_TRACE");
    std::pair<int, int> of_base_and_adapter;
    for (const Json& event : Json::parse(place.read("trace"))) {
      if (event.at("name") != "gather") continue;
      ++(event.at("args").dump().find("lora_") == std::string::npos ? of_base_and_adapter.first
                                                                    : of_base_and_adapter.second);
    }
    return of_base_and_adapter;
  };
  const auto once = gathered("--out once");
  const auto thrice = gathered("--out thrice --save-every 1");
  CHECK(once.first > 0);
  CHECK(once.second > 0);
  CHECK(thrice == once);
}

TEST_CASE("an adapter resumes only on its own base, data and shape") {
  const WithLlama place;
  const std::string command = kLora + "--out run --resume ";
  place.run(command + "--stop-after 1", 2);
  fs::copy(place / "llama", place / "moved");
  fs::copy(place / "llama", place / "other");
  std::string weights = place.read("other/model.safetensors");
  weights[weights.size() - 4] ^= 1;
  place.write("other/model.safetensors", weights);
  const std::map<std::string, std::string> causes{
      {"--model other", "--model was the base with the checksum #"},
      {"--data labelled", "--data was"},
      {"--hold-out 0", "--hold-out was not given, and is 0 now"},
      {"--lora-rank 3", "--lora-rank was 2, and is 3 now"},
      {"--lora-rank 0", "--lora-rank was 2, and is not given now"},
      {"--lora-alpha 1", "--lora-alpha was 4, and is 1 now"},
      {"--lora-targets q_proj", "--lora-targets was not given, and is q_proj now"},
      {"--lora-targets query", "query"},
      {"--model run", "run holds only an adapter"}};
  for (const auto& [flags, cause] : causes) place.check_refused(command + flags, cause);
  place.check_refused(kLora + "--out run", "holds a model already");
  place.check_refused(kTrain + "--lora-rank 2", "add --model");
  place.check_refused(kTrain + "--model llama --lora-alpha 2", "add --lora-rank");
  place.run(command + "--model moved --lora-alpha 4");
  CHECK(place.said("resuming after step 1"));

  place.run(kTrain + "--model llama --out run --overwrite");
  CHECK(!place.names("run").contains("adapter_config.json"));
  CHECK(!place.names("run").contains("adapter_model.safetensors"));
  place.run(kLora + "--steps 1 --out run --overwrite");
  CHECK(place.names("run") ==
        Names{"adapter_config.json", "adapter_model.safetensors", "optimizer-step-1.state"});
}

TEST_CASE("generate shows what an adapter has learnt, and follows --top-k and --top-p") {
  const WithLlama place;
  place.write("facts.jsonl",
              "{\"prompt\": \"the tide\", \"completion\": \" went out\"}\n"
              "{\"prompt\": \"the clock\", \"completion\": \" é!\"}\n");
  place.run(
      "train_gpt --model llama --data facts.jsonl --lora-rank 8 --global-batch 2 --steps 150 "
      "--warm-up 5 --lr 0.02 --out run");
  const auto text = [&](const std::string& flags, int ranks = 1) {
    place.run("generate --model llama --tokens 12 --prompt 'the clock' " + flags, ranks);
    return place.read("out");
  };
  const std::string greedy = text("--temperature 0");
  CHECK(text("--temperature 0 --adapter run", 2) == "the clock é!");
  CHECK(greedy != "the clock é!");
  CHECK(text("--temperature 5") != greedy);
  CHECK(text("--temperature 5 --top-k 1") == greedy);
  CHECK(text("--temperature 5 --top-p 1e-9") == greedy);
  place.check_refused("generate --model llama --adapter absent", "absent");
}
