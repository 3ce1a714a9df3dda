#include "shardgrad/autograd/files/reader.h"

#include <algorithm>
#include <filesystem>
#include <set>

#include "shardgrad/runtime/reporting/fail.h"

namespace shardgrad::detail {
namespace {

namespace fs = std::filesystem;

/// Runs a parser, whose messages speak of "it", and adds the file's name to them.
template <class Parse>
auto about(const std::string& path, Parse parse) {
  try {
    return parse();
  } catch (const Error& error) {
    fail("cannot use '{}': {}", path, error.what());
  }
}

}  // namespace

safetensors::Index read_index(const std::string& path) {
  const InputFile file(path);
  if (file.size() > safetensors::kMaxHeaderBytes) {
    fail("'{}' has {} bytes, which is too many for an index", path, file.size());
  }
  const std::string json = file.read(0, file.size());
  return about(path, [&] { return safetensors::parse_index(json); });
}

CheckpointReader::CheckpointReader(const std::string& path) {
  std::error_code ignored;
  if (fs::is_directory(path, ignored)) {
    fail("'{}' is a folder; name the file in it, such as model.safetensors", path);
  }
  if (path.ends_with(index_path(""))) {
    open_split(path);
  } else if (!fs::exists(path, ignored) && fs::exists(index_path(path), ignored)) {
    open_split(index_path(path));
  } else {
    open_file(path);
  }
}

void CheckpointReader::open_file(const std::string& path) {
  const InputFile& file = files_.emplace_back(path);
  const std::string opening =
      file.read(0, std::min<std::uint64_t>(file.size(), safetensors::kOpeningBytes));
  const std::uint64_t length =
      about(path, [&] { return safetensors::header_length(opening, file.size()); });
  const std::string json = file.read(sizeof length, length);
  const std::uint64_t start = sizeof length + length;
  auto header = about(path, [&] { return safetensors::parse_header(json, file.size() - start); });

  const auto version = header.metadata.find(kFormatKey);
  if (version != header.metadata.end() && version->second != kFormatVersion) {
    fail("'{}' has format version {}, and this shardgrad reads version {}; upgrade it", path,
         version->second, kFormatVersion);
  }
  for (auto& [name, entry] : header.tensors) {
    const auto [first, fresh] = tensors_.emplace(name, Stored{&file, start + entry.begin, entry});
    if (!fresh) fail("'{}' is in both '{}' and '{}'", name, first->second.file->path(), path);
  }
  metadata_.merge(header.metadata);
  digest_.add(json);
}

void CheckpointReader::open_split(const std::string& path) {
  const safetensors::Index index = read_index(path);
  const auto beside = [&](const std::string& name) {
    return fs::path(path).replace_filename(name).string();
  };
  std::set<std::string> opened;
  for (const auto& [name, part] : index) {
    if (opened.insert(part).second) open_file(beside(part));
    const auto found = tensors_.find(name);
    if (found == tensors_.end() || found->second.file->path() != beside(part)) {
      fail("'{}' puts '{}' in '{}', which does not hold it", path, name, part);
    }
  }
  for (const auto& [name, stored] : tensors_) {
    if (!index.contains(name)) {
      fail("'{}' does not list '{}', which '{}' holds", path, name, stored.file->path());
    }
  }
}

}  // namespace shardgrad::detail
