#include "shardgrad/nn/models/folder/folder.h"

#include "shardgrad/autograd/files/items.h"
#include "shardgrad/autograd/files/reader.h"
#include "shardgrad/autograd/save.h"
#include "shardgrad/nn/models/model.h"
#include "shardgrad/runtime/reporting/fail.h"

namespace shardgrad::detail {
namespace {

namespace fs = std::filesystem;

/// What a folder may hold.
struct Kind {
  const char* name;
  const char* config;
  const char* weights;
  /// A file that only some have, and that must not outlast the weights that it came with.
  const char* optional;

  bool is_in(const fs::path& folder) const {
    std::error_code ignored;
    return fs::exists(folder / config, ignored);
  }
};

constexpr Kind kModel{"a model", kConfigFile, kWeightsFile, kGenerationFile};
constexpr Kind kAdapter{"an adapter", kAdapterConfigFile, kAdapterWeightsFile, kAdapterLabelsFile};

Settings read_config(const fs::path& folder, const Kind& kind) {
  if (std::error_code ignored; !fs::is_directory(folder, ignored)) {
    fail(
        "{} is not a folder; give one with {} and {}, as `hf download NAME --local-dir FOLDER` "
        "makes",
        folder.string(), kind.config, kind.weights);
  }
  return Settings::read(folder / kind.config);
}

/// The file, or an index and its parts.
std::vector<std::string> weight_file_names(const fs::path& folder, const char* name) {
  std::vector<std::string> names{name, index_path(name)};
  for (const std::string& part : part_files(folder / name)) names.push_back(part);
  return names;
}

void write(const char* op, const fs::path& folder, const Kind& kind, const Kind& other,
           const Parameters& tensors, const Files& files) {
  Owners& owners = owners_of_set(op, tensors);
  meet_over(owners, op, tensors, folder);
  const auto on_first_owner = [&](FunctionRef<void()> work) {
    owners.all_or_none(op, [&] {
      if (owners.rank() == 0) naming(op, work);
    });
  };
  const std::vector<std::string> small{kind.config, kind.optional};
  std::optional<FolderUpdate> update;
  bool in_place = false;  // if only the weights change, which one rename does
  on_first_owner([&] {
    update.emplace(folder);
    // transformers applies an adapter that it finds beside a model, even one that was merged.
    if (other.is_in(folder)) {
      fail("{} holds {}; give {} a folder of its own", folder.string(), other.name, kind.name);
    }
    in_place = read_files(folder, small) == files;
    if (!in_place) update->begin(files);
  });
  if (owners.meet(Meeting(op).flag(in_place))) return save(tensors, folder / kind.weights);
  save(tensors, FolderUpdate::staging(folder) + "/" + kind.weights);
  on_first_owner([&] {
    std::vector<std::string> old = weight_file_names(folder, kind.weights);
    old.insert(old.end(), small.begin(), small.end());
    update->commit(old);
  });
}

}  // namespace

Settings read_model_config(const fs::path& folder) {
  FolderUpdate::finish(folder);
  if (kAdapter.is_in(folder) && kModel.is_in(folder)) {
    fail(
        "{} holds both a model and an adapter, which may or may not be merged into it; move the "
        "adapter's files to a folder of their own",
        folder.string());
  }
  if (kAdapter.is_in(folder)) {
    fail("{} holds an adapter, not a model; load its base model, {}, and then the adapter",
         folder.string(),
         read_config(folder, kAdapter).word("base_model_name_or_path", "which it does not name"));
  }
  return read_config(folder, kModel);
}

Settings read_adapter_config(const fs::path& folder) {
  FolderUpdate::finish(folder);
  if (kModel.is_in(folder) && !kAdapter.is_in(folder)) {
    fail("{} holds a whole model, not an adapter", folder.string());
  }
  return read_config(folder, kAdapter);
}

void write_model(const fs::path& folder, const Parameters& tensors, const Files& files) {
  write("save_pretrained", folder, kModel, kAdapter, tensors, files);
}

void write_adapter(const fs::path& folder, const Parameters& tensors, const Files& files) {
  write("save_adapter", folder, kAdapter, kModel, tensors, files);
}

}  // namespace shardgrad::detail

std::vector<std::string> shardgrad::models::folder_file_names(const std::string& folder) {
  using namespace detail;
  std::vector<std::string> names = weight_file_names(folder, kWeightsFile);
  names.insert(names.begin(), kAdapterWeightsFile);
  for (const std::string& name : tokenizer_file_names()) names.push_back(name);
  names.insert(names.end(), {kConfigFile, kGenerationFile, kAdapterConfigFile, kAdapterLabelsFile});
  return names;
}
