// Fine-tunes a Hugging Face BERT, RoBERTa or DistilBERT to classify texts, with a gradient penalty.

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <map>
#include <set>
#include <span>

#include "corpus/language_model.h"
#include "corpus/shuffled.h"
#include "job/refuse.h"
#include "trainers/classifier_loss.h"
#include "trainers/commands.h"
#include "trainers/hold_out.h"
#include "trainers/labelled_corpus.h"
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
  flags.text("--model", s.model, "A Hugging Face folder of BERT, RoBERTa or DistilBERT", true);
  flags.text("--data", s.data, "Labels and texts, as TSV, CSV or JSON lines; a tenth is held out",
             true);
  flags.text("--eval-data", s.eval_data, "A file like --data to test on, in place of that tenth");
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

/// Makes logit 0 of two classes 0. A head that is read `by_softmax` keeps its predictions.
void pin_logit_0(const SequenceClassifier& model, bool by_softmax) {
  const sg::NoGrad unrecorded;
  const std::vector<sg::Tensor> all = model.parameters().tensors();
  for (const sg::Tensor& rows : std::span(all).last(2)) {  // the last layer's weight and bias
    if (by_softmax) rows[1].sub_(rows[0]);
    rows[0].zero_();
  }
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

StepBatch draw_batch(const SequenceClassifier& model, std::span<const Example> examples,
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
  StepBatch drawn{std::vector(all.size(), length)};
  for (const Example* example : all) drawn.tokens += std::ssize(example->ids);
  // Rows of equal cost are dealt in runs.
  drawn.loss = [&model, &s, all = std::move(all), length, padding, scales](const RowNumbers& rows) {
    LabelledBatch batch = padded(Rows(all).subspan(rows[0], rows.size()), length, padding);
    batch.scales = scales.slice(0, rows[0], rows.back() + 1).to(s.parameter_dtype());
    const Loss mean = classifier_loss(model, batch, {s.grad_penalty, s.softmax, s.pinned});
    const auto summed = [&](const sg::Tensor& x) {
      return x.defined() ? x.to(sg::DType::Float32) * std::ssize(rows) : x;
    };
    return Loss{summed(mean.total), summed(mean.penalty)};
  };
  return drawn;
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
  if (begun.empty() && s.eval_data.empty()) rule = fair_hold_out(data.labels);
  s.pinned = !s.softmax && has_current_rules(begun);
  if (s.pinned && begun.empty()) {
    pin_logit_0(model, has_classifier && saved_identity(s.model)["--softmax"] != "off");
  }
  const Framing framing(tokenizer, !has_current_rules(begun));
  LabelledCorpus corpus;
  const auto add = [&](const LabelledTexts& texts, const std::string& file,
                       const std::vector<bool>& held) {
    for (std::size_t i = 0; i < texts.texts.size(); ++i) {
      const Ids ids = framing.encode(texts.texts[i]);
      require_vectors(ids, model, tokenizer, file);
      corpus.add(ids, texts.labels[i], s.seq_len, held[i]);
    }
  };
  add(data, s.data,
      s.eval_data.empty() ? held_out(data.labels, rule) : std::vector(data.labels.size(), false));
  const std::string data_identity = corpus.identity(data.classes);
  if (!s.eval_data.empty()) {
    const LabelledTexts tests = read_with_classes(s.eval_data, data.classes, has_classifier);
    add(tests, s.eval_data, std::vector(tests.labels.size(), true));
  }
  if (!flags.given("--steps")) {
    s.steps = (kEpochs * std::ssize(corpus.training) - 1) / s.global_batch + 1;
  }

  say(world, "{} parameters, {} texts to train on, {} held out, {} cut to --seq-len",
      model.parameters().numel(), corpus.training.size(), corpus.held_out.size(), corpus.cut);
  say(world, "{}", describe_classes(data));

  Shuffled order(std::ssize(corpus.training), s.seed);
  std::int64_t padding =
      tokenizer.token_to_id(model.config().model_type == "roberta" ? "<pad>" : "[PAD]").value_or(0);
  if (padding >= model.config().vocab_size) padding = 0;
  RunIdentity identity{
      {"--data", data_identity},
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
                "the model has no classifier for these classes, so its head is newly initialised");
          }};
  train(task, s, world);
}

}  // namespace

int classify_command(int argc, char** argv) {
  return run_trainer(
      argc, argv,
      "Fine-tunes an encoder to classify texts, for three epochs unless --steps is given.", declare,
      run);
}

}  // namespace samples
