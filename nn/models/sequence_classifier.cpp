#include "shardgrad/nn/models/sequence_classifier.h"

#include <set>

#include "shardgrad/nn/models/folder/labels.h"
#include "shardgrad/nn/models/networks/bert.h"

namespace shardgrad::models {

using namespace detail;

namespace {

constexpr const char* kOp = "SequenceClassifier";

const Bert& encoder(const Network& network) { return static_cast<const Bert&>(network); }

}  // namespace

SequenceClassifier SequenceClassifier::from_pretrained(const std::string& folder,
                                                       const ModelOptions& options) {
  auto network = std::make_unique<Bert>(read_model_config(folder), Bert::Role::Classifier, options);
  network->load(folder);
  return SequenceClassifier(std::move(network));
}

SequenceClassifier SequenceClassifier::from_config(const std::string& json,
                                                   const ModelOptions& options) {
  const Settings settings = Settings::parse(json, "the configuration");
  SequenceClassifier model(Bert::fresh(settings, Bert::Role::Classifier, options));
  const std::int64_t named = std::ssize(settings.section("id2label").in_use());
  model.new_head(read_labels(settings, settings.size("num_labels", named > 0 ? named : 2)));
  model.train();
  return model;
}

std::vector<std::string> SequenceClassifier::labels() const { return network().labels(); }

void SequenceClassifier::new_head(const std::vector<std::string>& labels) {
  if (labels.empty()) fail("new_head: there are no labels");
  std::set<std::string> seen;
  for (const std::string& label : labels) {
    if (!seen.insert(label).second) fail("new_head: two classes are called '{}'", label);
  }
  network().new_classifier(labels);
}

Tensor SequenceClassifier::operator()(const Tensor& input, const Tensor& attention_mask,
                                      const Tensor& position_ids,
                                      const Tensor& token_type_ids) const {
  const BatchLayout layout =
      network().layout_of(kOp, input, attention_mask, position_ids, token_type_ids);
  return encoder(network()).classify(encoder(network()).embedding_output(input, layout), layout);
}

Tensor SequenceClassifier::embedding_output(const Tensor& input, const Tensor& attention_mask,
                                            const Tensor& position_ids,
                                            const Tensor& token_type_ids) const {
  const BatchLayout layout =
      network().layout_of(kOp, input, attention_mask, position_ids, token_type_ids);
  return encoder(network()).embedding_output(input, layout);
}

Tensor SequenceClassifier::classify(const Tensor& embedding_output, const Tensor& attention_mask,
                                    const Tensor& position_ids) const {
  network().check_hidden(kOp, embedding_output);
  return encoder(network()).classify(
      embedding_output, network().layout_of(kOp, embedding_output, attention_mask, position_ids));
}

Tensor SequenceClassifier::logits(const Tensor& last_hidden_state, const Tensor& attention_mask,
                                  const Tensor& position_ids) const {
  return encoder(network()).logits(
      network().first_tokens(kOp, last_hidden_state, attention_mask, position_ids));
}

}  // namespace shardgrad::models
