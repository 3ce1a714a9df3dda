#include "shardgrad/autograd/files/reader.h"

#include <algorithm>
#include <filesystem>
#include <set>

#include "shardgrad/autograd/files/seal.h"
#include "shardgrad/runtime/reporting/fail.h"

namespace shardgrad::detail {
namespace {

namespace fs = std::filesystem;

// An open file can still be read when it has been replaced, but a process may have only so many.
constexpr std::size_t kMostOpenFiles = 64;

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

std::string without_index_suffix(const std::string& path) {
  const std::string suffix = index_path("");
  return path.ends_with(suffix) ? path.substr(0, path.size() - suffix.size()) : path;
}

safetensors::Index read_index(const InputFile& file) {
  const std::string& path = file.path();
  if (file.size() > safetensors::kMaxHeaderBytes) {
    fail("'{}' has {} bytes, which is too many for an index", path, file.size());
  }
  const std::string json = file.read(0, file.size());
  return about(path, [&] { return safetensors::parse_index(json); });
}

std::set<std::string> part_files(const std::string& path) {
  std::set<std::string> names;
  if (std::error_code ignored; !fs::exists(index_path(path), ignored)) return names;
  const std::string stem = fs::path(path).stem().string() + "-";
  try {
    for (const auto& [tensor, name] : read_index(InputFile(index_path(path))).files) {
      if (name.starts_with(stem) && name.find("-of-") != std::string::npos) names.insert(name);
    }
  } catch (const Error&) {
  }
  return names;
}

CheckpointReader::CheckpointReader(const std::string& path) {
  std::error_code ignored;
  if (fs::is_directory(path, ignored)) {
    fail("'{}' is a folder; name the file in it, such as model.safetensors", path);
  }
  // What was named wins if it is there, and else the other form of the same checkpoint.
  const std::string single = without_index_suffix(path);
  const std::string other = path == single ? index_path(single) : single;
  const std::string& chosen =
      fs::exists(path, ignored) || !fs::exists(other, ignored) ? path : other;
  if (chosen == single) {
    open_file(chosen);
  } else {
    open_split(chosen);
  }
}

std::optional<std::string> CheckpointReader::open_file(const std::string& path) {
  InputFile& file = files_.emplace_back(path);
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
  const std::optional<Seal> seal = seal_of(header, json);
  for (auto& [name, entry] : header.tensors) {
    const Stored stored{&file, start + entry.begin, entry,
                        seal ? std::optional(seal->of_tensor.at(name)) : std::nullopt};
    const auto [first, fresh] = tensors_.emplace(name, stored);
    if (!fresh) fail("'{}' is in both '{}' and '{}'", name, first->second.file->path(), path);
  }
  if (seal && seal->header_damaged) {
    fault_ = text("'{}' is damaged: its header is not as it was saved", path);
  }
  header.metadata.erase(kDigestKey);
  metadata_.merge(header.metadata);
  digest_.add(json);
  stamps_.add(file.stamp());
  if (files_.size() > kMostOpenFiles) file.close();
  return seal ? std::optional(seal->of_header) : std::nullopt;
}

void CheckpointReader::open_split(const std::string& path) {
  const InputFile file(path);
  const safetensors::Index index = read_index(file);
  const auto beside = [&](const std::string& name) {
    return fs::path(path).replace_filename(name).string();
  };
  std::set<std::string> opened;
  for (const auto& [name, part] : index.files) {
    if (opened.insert(part).second) {
      const std::optional<std::string> digest = open_file(beside(part));
      const auto listed = index.digests.find(part);
      if (digest && listed != index.digests.end() && listed->second != *digest) {
        fault_ = text("'{}' comes from another save than its index", beside(part));
      }
    }
    const auto found = tensors_.find(name);
    if (found == tensors_.end() || found->second.file->path() != beside(part)) {
      fail("'{}' puts '{}' in '{}', which does not hold it", path, name, part);
    }
  }
  // A writer leaves the files of the index in force alone, so these were all of one checkpoint.
  file.check_in_place();
  for (const auto& [name, stored] : tensors_) {
    if (!index.files.contains(name)) {
      fail("'{}' does not list '{}', which '{}' holds", path, name, stored.file->path());
    }
  }
}

}  // namespace shardgrad::detail
