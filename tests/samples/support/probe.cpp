#include "tests/samples/support/probe.h"

#include "job/job.h"
#include "models/model_folder.h"
#include "models/pretrained.h"
#include "text/plumbing.h"

namespace testing {
namespace {

namespace fs = std::filesystem;
namespace sg = shardgrad;

// As in scripts/dev/reference.py.
constexpr double kLearningRate = 2e-5;
constexpr double kPenalty = 0.1;

struct Subject {
  sg::Parameters parameters;
  samples::Files files;
  std::function<sg::Tensor()> logits;
  /// The mean loss of some rows of a step's batch.
  std::function<sg::Tensor(std::int64_t step, samples::Share rows)> loss;
};

sg::Tensor part(const sg::Tensor& batches, std::int64_t step, samples::Share rows) {
  return batches[step].slice(0, rows.first, rows.first + rows.count);
}

Subject language_model(const fs::path& folder, const sg::Parameters& inputs, sg::World& world) {
  const auto source = samples::GptSource::read(folder);
  const samples::Gpt model(source.config);
  sg::shard(model.parameters(), world, {.unit_bytes = model.block_bytes()});
  load_pretrained(model, folder);
  return {model.parameters(), source.files(sg::DType::Float32),
          [=] { return model(inputs["ids"][0].slice(1, 0, -1)); },
          [=](std::int64_t step, samples::Share rows) {
            return gpt_loss(model, part(inputs["ids"], step, rows)).prediction / rows.count;
          }};
}

Subject classifier(const fs::path& folder, const sg::Parameters& inputs, sg::World& world) {
  const auto source = samples::DistilBertSource::read(folder);
  samples::DistilBert model(source.config);
  model.eval();
  sg::shard(model.parameters(), world, {.unit_bytes = model.block_bytes()});
  load_pretrained(model, folder, false);
  for (const auto& [name, tensor] : model.parameters()) {
    const sg::NoGrad unrecorded;
    if (inputs.contains(name)) tensor.copy_(inputs[name]);
  }
  return {model.parameters(), source.files(sg::DType::Float32),
          [=] { return model(inputs["ids"][0], inputs["mask"][0]); },
          [=](std::int64_t step, samples::Share rows) {
            const auto of = [&](const char* name) { return part(inputs[name], step, rows); };
            return classifier_loss(model, {of("ids"), of("mask"), of("labels"), of("scales")},
                                   {.penalty = kPenalty});
          }};
}

}  // namespace

bool is_classifier(const fs::path& folder) {
  return samples::read_json(folder / samples::kConfigFile)["model_type"] == "distilbert";
}

sg::Parameters probe(const fs::path& folder, const std::string& inputs_file,
                     const fs::path& exported, sg::World& world) {
  const sg::Parameters inputs = sg::read_tensors(inputs_file);
  const Subject subject =
      (is_classifier(folder) ? classifier : language_model)(folder, inputs, world);
  sg::Parameters results{{"logits", subject.logits().detach()}};
  sg::optim::AdamW optimizer(subject.parameters, {.lr = kLearningRate});
  const std::int64_t batch = inputs["ids"].size(1);
  const samples::Share rows = samples::share_of(batch, world);
  std::vector<sg::Tensor> losses;
  for (std::int64_t step = 0; step < inputs["ids"].size(0); ++step) {
    const sg::Tensor loss = subject.loss(step, rows) * (rows.count * world.size()) / batch;
    loss.backward();
    if (step == 0) results.add("grad", subject.parameters.grads().clone());
    optimizer.step();
    optimizer.zero_grad();
    losses.push_back(world.all_reduce(loss.detach(), sg::ReduceOp::Mean));
  }
  results.add("losses", sg::stack(losses));
  results.add("trained_logits", subject.logits().detach());
  if (world.rank() == 0) {
    fs::create_directories(exported);
    for (const auto& [name, bytes] : subject.files) sg::save_bytes(bytes, exported / name);
  }
  sg::save(subject.parameters, exported / samples::kWeightsFile);
  return results;
}

}  // namespace testing
