#include "shardgrad/nn/models/sequence_classifier.h"

#include <set>

#include "shardgrad/nn/models/folder/labels.h"
#include "shardgrad/nn/models/networks/distilbert.h"

namespace shardgrad::models {

using namespace detail;

namespace {

constexpr const char* kOp = "SequenceClassifier";

const DistilBert& encoder(const Network& network) {
  return static_cast<const DistilBert&>(network);
}

}  // namespace

SequenceClassifier SequenceClassifier::from_pretrained(const std::string& folder,
                                                       const ModelOptions& options) {
  auto network = std::make_unique<DistilBert>(read_model_config(folder), options);
  network->load(folder);
  return SequenceClassifier(std::move(network));
}

SequenceClassifier SequenceClassifier::from_config(const std::string& json,
                                                   const ModelOptions& options) {
  const Settings settings = Settings::parse(json, "the configuration");
  // Such a table is stored like any other, so only a new model would have to compute it.
  settings.require("sinusoidal_pos_embds", false);
  SequenceClassifier model(std::make_unique<DistilBert>(settings, options));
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

Tensor SequenceClassifier::operator()(const Tensor& input, const Tensor& attention_mask) const {
  return classify(embedding_output(input, attention_mask), attention_mask);
}

Tensor SequenceClassifier::embedding_output(const Tensor& input,
                                            const Tensor& attention_mask) const {
  const Tensor x = network().embeddings_of(kOp, input);
  return encoder(network()).embedding_output(x, Network::visible_keys(kOp, attention_mask, x));
}

Tensor SequenceClassifier::classify(const Tensor& embedding_output,
                                    const Tensor& attention_mask) const {
  network().check_embeddings(kOp, embedding_output);
  return encoder(network()).classify(embedding_output,
                                     Network::visible_keys(kOp, attention_mask, embedding_output));
}

}  // namespace shardgrad::models
