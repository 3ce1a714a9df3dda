#include "shardgrad/autograd/save.h"

#include <filesystem>
#include <set>

#include "shardgrad/autograd/files/copies.h"
#include "shardgrad/autograd/files/reader.h"
#include "shardgrad/autograd/files/writer.h"
#include "shardgrad/runtime/reporting/fail.h"

namespace shardgrad {

using namespace detail;

namespace {

namespace fs = std::filesystem;

/// The items of each file, in order. A tensor is never cut.
std::vector<std::span<const Item>> parts_of(std::span<const Item> items,
                                            const SaveOptions& options) {
  std::vector<std::span<const Item>> parts;
  std::size_t first = 0;
  std::uint64_t bytes = 0;
  for (std::size_t i = 0; i < items.size(); ++i) {
    const std::uint64_t more = written_bytes(items[i], options);
    if (i > first && bytes + more > options.max_file_bytes.value_or(SIZE_MAX)) {
      parts.push_back(items.subspan(first, i - first));
      first = i;
      bytes = 0;
    }
    bytes += more;
  }
  parts.push_back(items.subspan(first));
  return parts;
}

/// As transformers names them, or with a "b" more: new parts must not replace those in force.
std::string part_name(const fs::path& path, std::size_t i, std::size_t count, bool alternate) {
  return text("{}-{:05}-of-{:05}{}{}", path.stem().string(), i + 1, count, alternate ? "b" : "",
              path.extension().string());
}

void remove_beside(const fs::path& path, const std::string& name) {
  std::error_code ignored;
  fs::remove(fs::path(path).replace_filename(name), ignored);
}

void write_split(Owners& writers, const std::string& path,
                 const std::vector<std::span<const Item>>& parts,
                 const std::set<std::string>& in_force, const SaveOptions& options,
                 const std::string& kin) {
  const bool alternate =
      writers.meet(Meeting("naming the files to save")
                       .flag(in_force.contains(part_name(path, 0, parts.size(), false))));
  std::optional<AtomicFile> index_file;
  on_first_writer(writers, "opening the index", [&] { index_file.emplace(index_path(path), kin); });
  safetensors::Index index;
  std::uint64_t total = 0;
  try {
    for (std::size_t i = 0; i < parts.size(); ++i) {
      const std::string name = part_name(path, i, parts.size(), alternate);
      index.digests[name] =
          write_file(writers, fs::path(path).replace_filename(name), parts[i], options, kin);
      for (const Item& item : parts[i]) {
        index.files[item.name] = name;
        total += written_bytes(item, options);
      }
    }
    if (!index_file) return;
    naming("save", [&] {
      index_file->write(0, safetensors::format_index(index, total));
      index_file->commit();
    });
  } catch (...) {
    for (const auto& [name, digest] : index.digests) {
      if (index_file) remove_beside(path, name);
    }
    throw;
  }
}

// A single file wins over an index, so each step below leaves one whole checkpoint in force.
void write_checkpoint(Owners& writers, const std::string& path, std::span<const Item> items,
                      const SaveOptions& options) {
  std::optional<LockedFile> turn;  // one job must not clear away what another has written
  std::set<std::string> old_parts;
  on_first_writer(writers, "taking a turn to save", [&] {
    turn.emplace(path, ".shardgrad-lock");
    old_parts = part_files(path);
  });
  std::string kin =
      old_parts.empty() ? path : fs::path(path).replace_filename(*old_parts.begin()).string();
  if (std::error_code absent; !fs::exists(kin, absent)) kin = options.permissions_of;
  const std::vector<std::span<const Item>> parts = parts_of(items, options);
  const bool split = parts.size() > 1;
  split ? write_split(writers, path, parts, old_parts, options, kin)
        : void(write_file(writers, path, items, options, kin));
  if (!turn) return;
  std::error_code error;
  fs::remove(split ? path : index_path(path), error);
  if (split && error) fail("save: cannot remove the older '{}': {}", path, error.message());
  for (const std::string& name : old_parts) remove_beside(path, name);
}

/// Equal on ranks that would put every item in the same place.
std::uint64_t layout_of(std::span<const Item> items, const SaveOptions& options) {
  Digest layout;
  layout.add(options.max_file_bytes.value_or(SIZE_MAX));
  layout.add(options.precision ? static_cast<std::uint64_t>(*options.precision) : UINT64_MAX);
  for (const Item& item : items) layout.add(item.name).add(written_bytes(item, options));
  return layout.value();
}

}  // namespace

void save(const Parameters& tensors, const std::string& path, const SaveOptions& options) {
  Owners& owners = owners_of_set("save", tensors);
  std::vector<Item> items;
  owners.all_or_none("the start of save", [&] {
    const Parameters all =
        with_latent(tensors, [](const std::string&, bool exists) { return exists; });
    meet_over(owners, "save", all, path);
    items = items_of("save", reconciled(owners, all));
    // A GPU reports errors late, and an owner that writes nothing may be the one to have met one.
    for (const Item& item : items) synchronize(item.array.device());
  });
  // Rank 0's options count. If others have different ones, they only serve it.
  const bool together = owners.agree(layout_of(items, options));
  try {
    owners.all_or_none("the end of save", [&] {
      if (!together && owners.rank() != 0) return;
      write_checkpoint(together ? owners : sole_owner(), without_index_suffix(path), items,
                       options);
    });
  } catch (...) {
    owners.meet(Meeting("the end of a failed save"));  // by when rank 0 has cleared up
    throw;
  }
}

void save_bytes(std::string_view bytes, const std::string& path) {
  AtomicFile file(path);
  file.write(0, bytes);
  file.commit();
}

}  // namespace shardgrad
