// fine_tune MODEL OUT: teaches a pretrained model one sentence, and saves it.

#include <shardgrad/models.h>

namespace sg = shardgrad;

int main(int argc, char** argv) {
  if (argc != 3) return 2;
  sg::World world;
  const auto tokenizer = sg::models::Tokenizer::from_pretrained(argv[1]);
  auto model = sg::models::CausalLM::from_pretrained(argv[1]);
  sg::shard(model.parameters(), world);
  sg::optim::AdamW optimizer(model.parameters(), {.lr = 1e-2});

  const std::vector<std::int64_t> text = tokenizer.encode("The tide went out.");
  const sg::Tensor ids = sg::from_vector(text).unsqueeze(0);
  for (int step = 0; step < 60; ++step) {
    optimizer.zero_grad();
    model.loss(ids, ids).backward();
    optimizer.step();
  }
  model.save_pretrained(argv[2]);
  tokenizer.save_pretrained(argv[2]);

  const auto rest =
      model.generate({text[0]}, {.max_new_tokens = std::ssize(text) - 1, .temperature = 0});
  return rest == std::vector(text.begin() + 1, text.end()) ? 0 : 1;
}
