#include "shardgrad/nn/models/folder/weights.h"

#include "shardgrad/autograd/files/backed.h"
#include "shardgrad/autograd/files/elements.h"
#include "shardgrad/autograd/files/loading.h"
#include "shardgrad/autograd/ops/compare.h"
#include "shardgrad/autograd/ops/create.h"
#include "shardgrad/autograd/writes/update.h"
#include "shardgrad/runtime/reporting/fail.h"

namespace shardgrad::detail {
namespace fs = std::filesystem;

bool has_checkpoint(const fs::path& file) {
  std::error_code ignored;
  return fs::exists(file, ignored) || fs::exists(index_path(file), ignored);
}

Weights::Weights(const fs::path& file, const char* pickle, Rename rename)
    : path_(file), rename_(std::move(rename)) {
  if (!has_checkpoint(file)) {
    const std::string folder = file.parent_path(), name = file.filename();
    if (!has_checkpoint(file.parent_path() / pickle)) fail("{} has no {}", folder, name);
    fail(
        "{} has its weights only as {}, a pickle that needs Python; download its {}, or load it "
        "there and call save_pretrained",
        folder, pickle, name);
  }
  checkpoint_ = std::make_shared<const CheckpointReader>(path_);
  for (const auto& [name, stored] : checkpoint_->tensors()) stored_.emplace(rename_(name), name);
}

std::optional<std::vector<std::int64_t>> Weights::shape_of(const std::string& name) const {
  if (!has(name)) return std::nullopt;
  return checkpoint_->tensors().at(stored_.at(name)).entry.shape;
}

bool Weights::differ(const std::string& one, const std::string& other) const {
  if (!has(one) || !has(other)) return false;
  const CheckpointReader::Stored* a = &checkpoint_->tensors().at(stored_.at(one));
  const CheckpointReader::Stored* b = &checkpoint_->tensors().at(stored_.at(other));
  if (a->entry.shape != b->entry.shape || a->entry.dtype != b->entry.dtype) return true;
  return encoding_named(a->entry.dtype) && read_checksum(*a) != read_checksum(*b);
}

bool Weights::holds(const std::string& name, const Tensor& weight) const {
  if (!has(name) || Dims(*shape_of(name)) != weight.shape()) return false;
  const Array& array = optional_array_of(weight);
  Owners& owners = array.whole() ? owners_of(array) : sole_owner();
  const Tensor own = wrap(owners.local(array)).flatten(), stored = zeros_like(own);
  read_part(checkpoint_->tensors().at(stored_.at(name)), name, owners.range(array).begin,
            optional_array_of(stored));
  return !(stored != own).any().item<bool>();
}

void Weights::back(const Parameters& tensors) const {
  back_by_file(tensors, checkpoint_, path_, {.rename = rename_});
}

}  // namespace shardgrad::detail
