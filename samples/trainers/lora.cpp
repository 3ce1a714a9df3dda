#include "trainers/lora.h"

#include <fmt/ranges.h>

#include <fstream>
#include <iterator>
#include <set>
#include <sstream>

#include "job/checksum.h"
#include "job/limits.h"
#include "job/refuse.h"
#include "text/json.h"

namespace samples {
namespace {

namespace fs = std::filesystem;

std::set<fs::path> weight_files(const fs::path& folder) {
  if (fs::exists(folder / kWeightsFile)) return {folder / kWeightsFile};
  std::set<fs::path> files;
  const Json index = read_json(folder / kWeightsIndexFile);
  for (const Json& name : index.at("weight_map")) files.insert(folder / name.get<std::string>());
  return files;
}

/// The names of a list with commas or spaces, in order and once each.
std::vector<std::string> names_in(std::string list) {
  std::replace(list.begin(), list.end(), ',', ' ');
  std::istringstream words(list);
  const std::set<std::string> names{std::istream_iterator<std::string>(words), {}};
  return {names.begin(), names.end()};
}

}  // namespace

void LoraSettings::declare(Flags& flags) {
  flags.integer("--lora-rank", rank, "Freeze --model, and train a LoRA adapter of this rank", 0,
                kMostSize);
  flags.number("--lora-alpha", alpha, "Scales the adapter by alpha / rank; by default 2 x rank");
  flags.text("--lora-targets", targets,
             "The layers to adapt, such as q_proj,v_proj; by default all in the blocks");
  flags.text("--lora-modules-to-save", whole,
             "Modules to train whole, such as embed_tokens,lm_head");
}

std::optional<sg::models::LoraOptions> LoraSettings::options(const Flags& flags) const {
  if (rank == 0) {
    for (const char* flag : {"--lora-alpha", "--lora-targets", "--lora-modules-to-save"}) {
      if (flags.given(flag)) refuse("{} needs an adapter: add --lora-rank", flag);
    }
    return std::nullopt;
  }
  if (!flags.given("--model")) refuse("--lora-rank adapts a pretrained model: add --model");
  if (flags.given("--lora-alpha") && alpha == 0) {
    refuse("--lora-alpha is 0, so the adapter could learn nothing; raise it");
  }
  const std::vector<std::string> names = names_in(targets);
  if (flags.given("--lora-targets") && names.empty()) {
    refuse("--lora-targets is empty; name some layers, or leave it out to adapt all");
  }
  return sg::models::LoraOptions{.r = rank,
                                 .lora_alpha = alpha > 0 ? alpha : 2 * static_cast<double>(rank),
                                 .target_modules = names,
                                 .modules_to_save = names_in(whole)};
}

RunIdentity identity_of(const std::optional<sg::models::LoraOptions>& adapter) {
  if (!adapter) return {{"--lora-rank", ""}};
  return {{"--lora-rank", std::to_string(adapter->r)},
          {"--lora-alpha", fmt::format("{}", *adapter->lora_alpha)},
          {"--lora-targets", fmt::to_string(fmt::join(adapter->target_modules, ","))},
          {"--lora-modules-to-save", fmt::to_string(fmt::join(adapter->modules_to_save, ","))}};
}

// It is a sum over blocks, so it does not depend on which rank reads which.
std::string base_identity(const fs::path& folder, sg::World& world) {
  std::string block(1 << 20, '\0');
  std::uint64_t own = 0;
  std::int64_t number = 0;
  for (const fs::path& path : weight_files(folder)) {
    std::ifstream file(path, std::ios::binary);
    const auto size = static_cast<std::streamsize>(fs::file_size(path));
    for (std::streamsize at = 0; at < size; at += std::ssize(block)) {
      if (++number % world.size() != world.rank()) continue;
      const std::streamsize count = std::min<std::streamsize>(std::ssize(block), size - at);
      if (!file.seekg(at).read(block.data(), count)) refuse("cannot read {}", path.string());
      own += Checksum()
                 .add(std::to_string(number))
                 .add(std::string_view(block).substr(0, count))
                 .value;
    }
  }
  Checksum all = Checksum().add(read_json(folder / kConfigFile).dump());
  const sg::Tensor shares =
      world.all_gather(sg::from_vector(std::vector{static_cast<std::int64_t>(own)}));
  for (const std::int64_t share : shares.to_vector<std::int64_t>()) {
    all.value += static_cast<std::uint64_t>(share);
  }
  return "the base with the checksum " + all.text();
}

}  // namespace samples
