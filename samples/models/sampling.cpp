#include "models/sampling.h"

#include "job/refuse.h"
#include "text/plumbing.h"

namespace samples {
namespace {

std::int64_t draw(const sg::Tensor& logits, double temperature, sg::Generator& generator) {
  if (!sg::isfinite(logits.sum()).item<bool>()) refuse("the model's logits are not finite");
  if (temperature == 0) return logits.argmax().item<std::int64_t>();
  // Adding Gumbel noise makes the largest logit a draw from their softmax.
  const sg::Tensor noise = -sg::log(-sg::log(sg::rand_like(logits, {.generator = &generator})));
  return (logits + temperature * noise).argmax().item<std::int64_t>();
}

}  // namespace

void continue_text(const Gpt& model, const GptSource& source, std::string_view prompt,
                   const SamplingOptions& options,
                   const std::function<void(std::string_view)>& take) {
  std::vector<Token> ids = source.tokenizer.encode(prompt);
  if (ids.empty()) ids.push_back(source.end_of_text.value_or(source.tokenizer.encode("\n").back()));
  const std::int64_t context = model.config().context;
  std::int64_t unseen = std::min<std::int64_t>(std::ssize(ids), context);
  KvCache cache;
  sg::Generator generator{options.seed};
  Utf8Stream text;
  for (std::int64_t i = 0; i < options.tokens; ++i, unseen = 1) {
    if (cache.length == context) {  // Positions are absolute, so the cache cannot slide.
      cache.length = 0;
      unseen = (context + 1) / 2;
    }
    const sg::Tensor logits = model.next_logits({ids.end() - unseen, ids.end()}, cache);
    const auto id =
        static_cast<Token>(draw(logits.to(sg::DType::Float64), options.temperature, generator));
    if (id == source.end_of_text) break;
    ids.push_back(id);
    take(text.feed(source.tokenizer.decode(id)));
  }
  take(text.finish());
}

}  // namespace samples
