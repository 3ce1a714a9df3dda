#include "corpus/corpus.h"

#include <algorithm>
#include <numeric>

#include "job/job.h"
#include "job/refuse.h"

namespace samples {

void DataSettings::declare(Flags& flags) {
  flags.choice("--data-format", format, "How to read --data; auto goes by its name and first line",
               {"auto", "text", "jsonl"});
  flags.choice("--long-examples", long_examples,
               "What to do with an example that is longer than --seq-len",
               {"refuse", "cut", "skip"});
}

DataFormat DataSettings::data_format() const {
  if (format == "auto") return DataFormat::Detect;
  return format == "text" ? DataFormat::Text : DataFormat::JsonLines;
}

std::int64_t Corpus::longest() const {
  std::int64_t most = length_;
  for (const Sequence& example : examples_) most = std::max(most, example.inputs());
  return most;
}

double Corpus::most_tokens(std::int64_t count) const {
  if (!has_examples()) return static_cast<double>(count) * static_cast<double>(length_);
  std::vector<std::size_t> sizes;
  sizes.reserve(examples_.size());
  for (const Sequence& example : examples_) sizes.push_back(example.ids.size());
  std::sort(sizes.begin(), sizes.end(), std::greater());
  // A batch may have the end of one epoch and the start of the next, and so an example twice.
  const std::int64_t some = std::min((count + 1) / 2, items());
  return std::accumulate(sizes.begin(), sizes.begin() + some, 0.0) * static_cast<double>(count) /
         static_cast<double>(some);
}

std::int64_t Corpus::size() const {
  if (has_examples()) return items();
  return items() < 2 ? 0 : (items() - 2) / length_ + 1;
}

Sequence Corpus::operator[](std::int64_t index) const {
  if (has_examples()) return examples_[index];
  const std::int64_t start = index * length_;
  return {text_.subspan(start, std::min(length_ + 1, items() - start))};
}

std::vector<Sequence> Corpus::draw(std::int64_t step, std::int64_t count, std::uint64_t seed) {
  std::vector<Sequence> rows;
  if (has_examples()) {
    if (!order_) order_.emplace(items(), seed);
    for (std::int64_t i = 0; i < count; ++i) {
      rows.push_back(examples_[order_->at(step * count + i)]);
    }
    return rows;
  }
  sg::Generator generator{seed, static_cast<std::uint64_t>(step)};
  const sg::Tensor starts = sg::randint(0, items() - length_, count,
                                        {.device = sg::Device::cpu(), .generator = &generator});
  for (const std::int64_t start : starts.to_vector<std::int64_t>()) {
    rows.push_back({text_.subspan(start, length_ + 1)});
  }
  return rows;
}

Corpus Corpus::hold_out(double share) {
  const auto part_of = [&](std::int64_t count) {
    return static_cast<std::int64_t>(share * static_cast<double>(count));
  };
  if (!has_examples()) {
    const std::span<const Token> end = text_.last(part_of(items()));
    text_ = text_.first(text_.size() - end.size());
    return {end, length_};
  }
  std::vector<Sequence> kept, held;
  for (std::int64_t i = 0; i < items(); ++i) {
    (part_of(i + 1) > part_of(i) ? held : kept).push_back(examples_[i]);
  }
  examples_ = std::move(kept);
  order_.reset();
  return Corpus(std::move(held));
}

std::int64_t sequence_length(const Flags& flags, std::int64_t length, const TokenFile& file,
                             const sg::models::ModelConfig& config) {
  const std::int64_t context = config.max_position_embeddings;
  if (!flags.given("--seq-len") && file.header().examples > 0) return context;
  return fit_to_context(flags, length, context);
}

Corpus corpus_of(const TokenFile& file, const std::string& data, std::int64_t length,
                 const DataSettings& settings, const sg::World& world) {
  std::span<const Token> rest = file.tokens();
  if (rest.empty()) refuse("{} is empty", data);
  if (file.header().examples == 0) return {rest, length};

  std::vector<Sequence> examples;
  std::optional<StoredExample> first_long;
  std::int64_t cut = 0, skipped = 0, longest = 0;
  for (const StoredExample& example : file.examples()) {
    const bool fits = example.size <= length;
    if (fits || (settings.long_examples == "cut" && example.prompt_size < length)) {
      examples.push_back({rest.first(std::min(example.size, length)), example.prompt_size});
      if (!fits) ++cut;
    } else {
      ++skipped;
    }
    if (!fits && !first_long) first_long = example;
    longest = std::max(longest, example.size);
    rest = rest.subspan(example.size);
  }
  if (!first_long) return Corpus(std::move(examples));
  const std::string fact = fmt::format(
      "{}, line {}: the example has {} tokens, and --seq-len is {}; {} of {} examples are too "
      "long, "
      "with up to {} tokens",
      data, first_long->line, first_long->size, length, cut + skipped, file.header().examples,
      longest);
  if (settings.long_examples == "refuse") {
    refuse("{}; raise --seq-len, or give --long-examples cut or skip", fact);
  }
  if (examples.empty()) refuse("{}, and none is left; raise --seq-len", fact);
  say(world, "{}: {} cut short, {} left out", fact, cut, skipped);
  return Corpus(std::move(examples));
}

}  // namespace samples
