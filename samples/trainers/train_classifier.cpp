// Fine-tunes a Hugging Face DistilBERT to classify texts, with a gradient penalty.

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <map>
#include <set>
#include <span>

#include "corpus/language_model.h"
#include "corpus/shuffled.h"
#include "job/checksum.h"
#include "job/refuse.h"
#include "text/labelled.h"
#include "trainers/classifier_loss.h"
#include "trainers/commands.h"
#include "trainers/hold_out.h"
#include "trainers/memory_plan.h"

namespace samples {
namespace {

using sg::models::SequenceClassifier;

constexpr std::int64_t kEpochs = 3;
/// Is in the identity of the runs that hold out by class.
constexpr const char* kByClassKey = "held out by class";

struct Settings : TrainingSettings {
  bool softmax = false, trust_labels = false;
  /// Whether logit 0 stays 0, so that a softmax of the logits is the sigmoid of logit 1.
  bool pinned = false;
};

void declare(Flags& flags, Settings& s) {
  s.seq_len = 128;
  s.dropout = 0.1;
  s.global_batch = 16;
  s.lr = 5e-5;
  s.warm_up = 10;
  s.steps = 0;
  flags.text("--model", s.model, "A Hugging Face DistilBERT folder", true);
  flags.text("--data", s.data, "Labels and texts, as TSV, CSV or JSON lines; a tenth is held out",
             true);
  flags.toggle("--trust-labels", s.trust_labels,
               "Take every label for a class, even one that looks like an id or a missing value");
  flags.integer("--seq-len", s.seq_len, "The most tokens of a text", 3);
  flags.number("--dropout", s.dropout,
               "The probability of all dropout, in place of the model's own", 0, 1);
  flags.number("--grad-penalty", s.grad_penalty,
               "The weight of the logits' gradient norm's squared distance from 1");
  flags.toggle("--softmax", s.softmax,
               "Cross entropy for two classes too, in place of BCE on logit 1");
  s.declare(flags);
}

struct Example {
  std::vector<std::int32_t> ids;
  std::int64_t label;
};

/// Renumbers the labels to the classes of a model's classifier, if it has them all, by name or by
/// number.
bool adopt_classes(LabelledTexts& data, const std::vector<std::string>& classes) {
  std::map<std::string, std::int64_t> known;
  for (std::int64_t i = 0; i < std::ssize(classes); ++i) known.emplace(classes[i], i);
  for (std::int64_t i = 0; i < std::ssize(classes); ++i) known.emplace(std::to_string(i), i);
  std::vector<std::int64_t> places;
  for (const std::string& name : data.classes) {
    if (!known.contains(name)) return false;
    places.push_back(known[name]);
  }
  if (std::set(places.begin(), places.end()).size() < places.size()) return false;
  for (std::int64_t& label : data.labels) label = places[label];
  data.classes = classes;
  return true;
}

/// Each class and its number of texts. Of many, the rarest are shown, since slips are among those.
std::string describe_classes(const LabelledTexts& data) {
  constexpr std::size_t kMostShown = 30;
  std::vector<std::pair<std::int64_t, std::string>> sizes;
  sizes.reserve(data.classes.size());
  for (const std::string& name : data.classes) sizes.emplace_back(0, name);
  for (const std::int64_t label : data.labels) ++sizes[label].first;
  const bool many = sizes.size() > kMostShown;
  if (many) std::sort(sizes.begin(), sizes.end());
  std::string line =
      fmt::format("{} classes{}", sizes.size(), many ? ", of which the rarest are" : "");
  for (std::size_t i = 0; i < std::min(sizes.size(), kMostShown); ++i) {
    line += fmt::format("{} {:.40} ({})", i == 0 ? ":" : ",", sizes[i].second, sizes[i].first);
  }
  return line;
}

/// Makes logit 0 of two classes 0. A head that is read `by_softmax` keeps its predictions.
void pin_logit_0(const SequenceClassifier& model, bool by_softmax) {
  const sg::NoGrad unrecorded;
  for (const char* name : {"classifier.weight", "classifier.bias"}) {
    const sg::Tensor rows = model.parameters()[name];
    if (by_softmax) rows[1].sub_(rows[0]);
    rows[0].zero_();
  }
}

struct Corpus {
  std::vector<Example> training, held_out;
  std::int64_t longest = 0;  ///< The most tokens of an example.
  std::int64_t cut = 0;      ///< How many texts were too long.
};

/// Cuts each text to `length` tokens, and holds out a tenth.
Corpus tokenise(const LabelledTexts& data, const std::function<Ids(const std::string&)>& encode,
                std::int64_t length, HoldOut rule) {
  const std::vector<bool> held = held_out(data.labels, rule);
  Corpus corpus;
  for (std::size_t i = 0; i < data.texts.size(); ++i) {
    const Ids ids = encode(data.texts[i]);
    Example example{{ids.begin(), ids.begin() + std::min(length, std::ssize(ids))}, data.labels[i]};
    if (std::ssize(ids) > length) {
      example.ids.back() = static_cast<std::int32_t>(ids.back());  // [SEP]
      ++corpus.cut;
    }
    corpus.longest = std::max<std::int64_t>(corpus.longest, std::ssize(example.ids));
    (held[i] ? corpus.held_out : corpus.training).push_back(std::move(example));
  }
  return corpus;
}

/// The value of --data in a `RunIdentity`. It is of the tokens, so the tokenizer counts too.
std::string identity_of(const Corpus& corpus, const std::vector<std::string>& classes) {
  std::string lines;
  for (const auto* examples : {&corpus.training, &corpus.held_out}) {
    for (const Example& example : *examples) {
      lines += fmt::format("{}\t{}\n", classes[example.label], fmt::join(example.ids, " "));
    }
  }
  return fmt::format("{} texts with the tokens {}", corpus.training.size() + corpus.held_out.size(),
                     Checksum().add(lines).text());
}

using Rows = std::span<const Example* const>;

std::int64_t longest_of(Rows rows) {
  std::int64_t length = 0;
  for (const Example* example : rows) {
    length = std::max<std::int64_t>(length, std::ssize(example->ids));
  }
  return length;
}

LabelledBatch padded(Rows rows, std::int64_t length, std::int64_t padding) {
  std::vector<std::int64_t> ids, sizes, labels;
  for (const Example* example : rows) {
    ids.insert(ids.end(), example->ids.begin(), example->ids.end());
    ids.insert(ids.end(), length - example->ids.size(), padding);
    sizes.push_back(std::ssize(example->ids));
    labels.push_back(example->label);
  }
  return {sg::from_vector(ids, {std::ssize(rows), length}),
          sg::arange(length) < sg::from_vector(sizes).unsqueeze(1),
          sg::from_vector(labels),
          {}};
}

BatchLoss draw_batch(const SequenceClassifier& model, std::span<const Example> examples,
                     Shuffled& order, std::int64_t padding, std::int64_t step, const Settings& s) {
  std::vector<const Example*> all;
  all.reserve(s.global_batch);
  for (std::int64_t i = 0; i < s.global_batch; ++i) {
    all.push_back(&examples[order.at(step * s.global_batch + i)]);
  }
  // The penalty depends on the padding, so that must not depend on how the rows are shared.
  const std::int64_t length = longest_of(all);
  // The shuffles have the even draws.
  sg::Generator generator{static_cast<std::uint64_t>(s.seed),
                          static_cast<std::uint64_t>(2 * step + 1)};
  const sg::Tensor scales = sg::rand(s.global_batch, {.generator = &generator});
  return [&model, &s, all = std::move(all), length, padding, scales](Share rows) {
    LabelledBatch batch = padded(Rows(all).subspan(rows.first, rows.count), length, padding);
    batch.scales = scales.slice(0, rows.first, rows.first + rows.count).to(s.parameter_dtype());
    return classifier_loss(model, batch, {s.grad_penalty, s.softmax, s.pinned})
               .to(sg::DType::Float32) *
           rows.count;
  };
}

Score score(const SequenceClassifier& model, std::span<const Example> examples,
            std::span<const std::int64_t> numbers, std::int64_t padding, const Settings& s) {
  std::vector<const Example*> rows(numbers.size());
  std::transform(numbers.begin(), numbers.end(), rows.begin(),
                 [&](auto i) { return &examples[i]; });
  const LabelledBatch batch = padded(rows, longest_of(rows), padding);
  sg::Tensor logits = model(batch.ids, batch.mask).to(sg::DType::Float64);
  // BCE on logit 1 is cross entropy against a logit of 0.
  if (!s.softmax) logits = logits * sg::arange(2);
  return {static_cast<double>(rows.size()),
          sg::cross_entropy(logits, batch.labels, {.reduction = sg::Reduction::Sum}).item<double>(),
          (logits.argmax(1) == batch.labels).sum().item<double>()};
}

Activations activations_of(const sg::models::ModelConfig& config, std::int64_t length,
                           const Settings& s, const sg::World& world) {
  const double tokens = static_cast<double>(s.micro_batch(world)) * static_cast<double>(length);
  const Activations loss = block_activations(config, tokens, false, s);
  if (s.grad_penalty == 0) return loss;
  // The penalty has a forward pass of its own.
  const Activations penalty = block_activations(config, tokens, true, s);
  return {loss.kept + penalty.kept, penalty.passing};
}

void run(const Flags& flags, Settings s, sg::World& world) {
  sg::models::ModelOptions options{.dtype = s.parameter_dtype(), .recompute = s.recompute};
  if (flags.given("--dropout")) options.dropout = s.dropout;
  sg::manual_seed(s.seed);
  auto model = SequenceClassifier::from_pretrained(s.model, options);
  const auto tokenizer = sg::models::Tokenizer::from_pretrained(s.model);
  s.seq_len = fit_to_context(flags, s.seq_len, model.config().max_position_embeddings);
  // A run goes on with the classes and the split that it began with.
  const RunIdentity begun = s.resume ? saved_identity(s.out) : RunIdentity{};
  const bool trusted = s.trust_labels || !begun.empty();
  LabelledTexts data = read_labelled(s.data, trusted ? Doubtful::Trust : Doubtful::Refuse);
  const bool has_classifier = adopt_classes(data, model.labels());
  if (data.classes.size() < 2) {
    refuse("{} has only the label '{}'; a classifier needs two", s.data, data.classes[0]);
  }
  if (!has_classifier) model.new_head(data.classes);
  s.softmax = s.softmax || data.classes.size() > 2;

  HoldOut rule = begun.contains(kByClassKey) ? HoldOut::ByClass : HoldOut::EveryTenth;
  if (begun.empty()) rule = fair_hold_out(data.labels);
  s.pinned = !s.softmax && has_current_rules(begun);
  if (s.pinned && begun.empty()) {
    pin_logit_0(model, has_classifier && saved_identity(s.model)["--softmax"] != "off");
  }
  const Framing framing(tokenizer, !has_current_rules(begun));
  const auto encode = [&](const std::string& text) {
    Ids ids = framing.encode(text);
    require_vectors(ids, model, tokenizer, s.data);
    return ids;
  };
  const Corpus corpus = tokenise(data, encode, s.seq_len, rule);
  if (!flags.given("--steps")) {
    s.steps = (kEpochs * std::ssize(corpus.training) - 1) / s.global_batch + 1;
  }

  say(world, "{} parameters, {} texts to train on, {} held out, {} cut to --seq-len",
      model.parameters().numel(), corpus.training.size(), corpus.held_out.size(), corpus.cut);
  say(world, "{}", describe_classes(data));

  Shuffled order(std::ssize(corpus.training), s.seed);
  std::int64_t padding = tokenizer.token_to_id("[PAD]").value_or(0);
  if (padding >= model.config().vocab_size) padding = 0;
  RunIdentity identity{
      {"--data", identity_of(corpus, data.classes)},
      {"--softmax", s.softmax ? "on" : "off"},
      {"--dropout", flags.given("--dropout") ? fmt::format("{}", s.dropout) : "the model's"}};
  if (rule == HoldOut::ByClass) identity[kByClassKey] = "yes";
  if (has_current_rules(begun)) identity[kRulesKey] = "2";
  Files files = model.files();
  files.insert(tokenizer.files().begin(), tokenizer.files().end());
  const Task task{
      .model = model,
      .trained = model.parameters(),
      .files = files,
      .identity = identity,
      .items = static_cast<double>(s.global_batch),
      .unit = "texts",
      .activations = activations_of(model.config(), corpus.longest, s, world),
      .batch =
          [&](std::int64_t step) {
            return draw_batch(model, corpus.training, order, padding, step, s);
          },
      .held_out = {.rows = std::ssize(corpus.held_out),
                   .has_accuracy = true,
                   .score =
                       [&](auto rows) { return score(model, corpus.held_out, rows, padding, s); }},
      .begin =
          [&](bool resumed) {
            if (resumed || has_classifier) return;
            say(world,
                "the model has no classifier for these classes: pre_classifier and classifier are "
                "newly initialised");
          }};
  train(task, s, world);
}

}  // namespace

int classify_command(int argc, char** argv) {
  return run_trainer(
      argc, argv,
      "Fine-tunes a DistilBERT to classify texts, for three epochs unless --steps is given.",
      declare, run);
}

}  // namespace samples
