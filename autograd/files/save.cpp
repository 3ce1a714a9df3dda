#include "shardgrad/autograd/save.h"

#include <algorithm>
#include <filesystem>
#include <map>
#include <set>

#include "shardgrad/autograd/files/elements.h"
#include "shardgrad/autograd/files/items.h"
#include "shardgrad/autograd/files/reader.h"
#include "shardgrad/autograd/files/seal.h"
#include "shardgrad/kernels/calls/map.h"
#include "shardgrad/runtime/memory/pins.h"
#include "shardgrad/runtime/reporting/fail.h"

namespace shardgrad {

using namespace detail;

namespace {

namespace fs = std::filesystem;

Encoding written_as(const Item& item, const SaveOptions& options) {
  constexpr std::array encodings{Encoding::F16, Encoding::BF16, Encoding::F32, Encoding::F64};
  return options.precision && is_floating(item.array.dtype())
             ? encodings.at(static_cast<std::size_t>(*options.precision))
             : encoding_of(item.array.dtype());
}

std::uint64_t written_bytes(const Item& item, const SaveOptions& options) {
  return static_cast<std::uint64_t>(item.array.size()) * element_size(written_as(item, options));
}

/// Returns the tensor's checksum.
std::uint64_t write_tensor(AtomicFile& file, std::uint64_t offset, const Item& item,
                           Encoding encoding) {
  const auto count = static_cast<std::size_t>(item.array.size());
  if (count == 0) return 0;
  const Array array = densified(item.array);
  const std::size_t size = element_size(array.dtype());
  std::vector<std::byte> fetched;
  std::vector<std::byte> encoded;
  std::uint64_t sum = 0;
  const Pins pins("save", {reading(array)});
  for (std::size_t done = 0; done < count; done += kBlockElements) {
    const std::size_t block = std::min(count - done, kBlockElements);
    fetched.resize(block * size);
    encoded.resize(block * element_size(encoding));
    driver(array.device())
        .download(pins.stream(), fetched.data(), pins[0] + done * size, fetched.size());
    transcode(encoded.data(), encoding, fetched, encoding_of(array.dtype()), item.name);
    sum += checksum(encoded, element_size(encoding), done);
    file.write(offset + done * element_size(encoding), encoded);
  }
  return sum;
}

/// The items in groups that are gathered together, in the order in which each group first comes.
std::vector<std::vector<const Item*>> by_unit(std::span<const Item> items) {
  std::vector<std::vector<const Item*>> groups;
  std::map<std::uint64_t, std::size_t> group_of;
  for (const Item& item : items) {
    const Storage& storage = *item.array.storage;
    const std::size_t group =
        storage.sharded()
            ? group_of.try_emplace(owners_of(item.array).unit_of(storage), groups.size())
                  .first->second
            : groups.size();
    if (group == groups.size()) groups.emplace_back();
    groups[group].push_back(&item);
  }
  return groups;
}

safetensors::Header header_of(std::span<const Item> items, const SaveOptions& options) {
  safetensors::Header header{{}, options.metadata};
  header.metadata.emplace("format", "pt");  // Without this, transformers refuses the file.
  header.metadata.insert_or_assign(kFormatKey, std::string(kFormatVersion));
  std::uint64_t offset = 0;
  for (const Item& item : items) {
    const std::uint64_t end = offset + written_bytes(item, options);
    header.tensors[item.name] = {to_string(written_as(item, options)),
                                 {item.array.shape.begin(), item.array.shape.end()},
                                 offset,
                                 end};
    offset = end;
  }
  return header;
}

/// Returns the digest of the file's header.
std::string write_file(const std::string& path, std::span<const Item> items,
                       const SaveOptions& options) {
  const safetensors::Header header = header_of(items, options);
  Seal seal;
  const std::uint64_t start = format_sealed(header, seal).size();  // which no digest changes
  AtomicFile file(path);
  for (const std::vector<const Item*>& unit : by_unit(items)) {
    // This keeps the unit gathered, whatever the budget, until all its tensors are written.
    const Pins kept("save", {reading(unit.front()->array)});
    for (const Item* item : unit) {
      const std::uint64_t offset = start + header.tensors.at(item->name).begin;
      seal.of_tensor[item->name] = write_tensor(file, offset, *item, written_as(*item, options));
    }
  }
  file.write(0, format_sealed(header, seal));
  file.commit();
  return seal.of_header;
}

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

/// The files that the index of `path` lists now. A damaged index lists none.
std::set<std::string> listed_files(const std::string& path) {
  std::set<std::string> names;
  if (std::error_code ignored; !fs::exists(index_path(path), ignored)) return names;
  try {
    for (const auto& [tensor, name] : read_index(InputFile(index_path(path))).files) {
      names.insert(name);
    }
  } catch (const Error&) {
  }
  return names;
}

/// As transformers names them, or with a "b" more: new parts must not replace those in force.
std::string part_name(const fs::path& path, std::size_t i, std::size_t count, bool alternate) {
  return text("{}-{:05}-of-{:05}{}{}", path.stem().string(), i + 1, count, alternate ? "b" : "",
              path.extension().string());
}

/// Whether `part_name` gives such a name. An index may list other files, which are not ours.
bool is_part_name(const fs::path& path, const std::string& name) {
  return name.starts_with(path.stem().string() + "-") && name.find("-of-") != std::string::npos;
}

void remove_beside(const fs::path& path, const std::string& name) {
  std::error_code ignored;
  fs::remove(fs::path(path).replace_filename(name), ignored);
}

void write_split(const std::string& path, const std::vector<std::span<const Item>>& parts,
                 const std::set<std::string>& in_force, const SaveOptions& options) {
  const bool alternate = in_force.contains(part_name(path, 0, parts.size(), false));
  AtomicFile index_file(index_path(path));
  safetensors::Index index;
  std::uint64_t total = 0;
  try {
    for (std::size_t i = 0; i < parts.size(); ++i) {
      const std::string name = part_name(path, i, parts.size(), alternate);
      index.digests[name] = write_file(fs::path(path).replace_filename(name), parts[i], options);
      for (const Item& item : parts[i]) {
        index.files[item.name] = name;
        total += written_bytes(item, options);
      }
    }
    index_file.write(0, safetensors::format_index(index, total));
    index_file.commit();
  } catch (...) {
    for (const auto& [name, digest] : index.digests) remove_beside(path, name);
    throw;
  }
}

// A single file wins over an index, so each step below leaves one whole checkpoint in force.
void write_checkpoint(const std::string& path, std::span<const Item> items,
                      const SaveOptions& options) {
  const LockedFile turn(
      path, ".shardgrad-lock");  // one writer must not clear away what another has written
  const std::set<std::string> old_parts = listed_files(path);
  const std::vector<std::span<const Item>> parts = parts_of(items, options);
  std::error_code error;
  if (parts.size() == 1) {
    write_file(path, items, options);
    fs::remove(index_path(path), error);
  } else {
    write_split(path, parts, old_parts, options);
    fs::remove(path, error);
    if (error) fail("cannot remove the older '{}': {}", path, error.message());
  }
  for (const std::string& name : old_parts) {
    if (is_part_name(path, name)) remove_beside(path, name);
  }
}

}  // namespace

void save(const Parameters& tensors, const std::string& path, const SaveOptions& options) {
  const Parameters all =
      with_latent(tensors, [](const std::string&, bool exists) { return exists; });
  const std::vector<Item> items = items_of("save", all);
  Owners& owners = meet_over("save", all, path);
  // The other ranks serve rank 0's gathers while they wait at the end of this.
  owners.all_or_none("the end of save", [&] {
    if (owners.rank() != 0) return;
    naming("save", [&] { write_checkpoint(without_index_suffix(path), items, options); });
  });
}

void save_bytes(std::string_view bytes, const std::string& path) {
  AtomicFile file(path);
  file.write(0, bytes);
  file.commit();
}

}  // namespace shardgrad
