#include <optional>

#include "shardgrad/autograd/files/elements.h"
#include "shardgrad/autograd/files/loading.h"
#include "shardgrad/autograd/recompute/invocation.h"
#include "shardgrad/autograd/save.h"
#include "shardgrad/kernels/calls/recipe.h"
#include "shardgrad/runtime/reporting/fail.h"

namespace shardgrad {

using namespace detail;

namespace {

// How much of its sharded tensors a rank holds twice. It reads the rest twice instead.
constexpr std::size_t kMostStagedBytes = std::size_t{16} << 20;

[[noreturn]] void fail_different_files(const std::string& path) {
  fail(
      "load: the ranks see different files at '{}', so no tensor was changed; if each host has a "
      "copy, bring them up to date, and if another job was replacing it, try again",
      path);
}

/// Each whole tensor's checksum, from those of the ranks' parts. A meeting.
std::vector<std::uint64_t> whole_checksums(Owners& owners, std::span<const Match> matches,
                                           std::span<const Loading> loadings,
                                           const std::string& path) {
  std::vector<PartSum> parts;
  parts.reserve(matches.size());
  for (std::size_t i = 0; i < matches.size(); ++i) {
    parts.push_back({loadings[i].checksum(), owners.replica(matches[i].item->array)});
  }
  const auto summed = sum_checksums(owners, parts);
  if (!summed) fail_different_files(path);
  std::vector<std::uint64_t> sums = *summed;
  for (std::size_t i = 0; i < sums.size(); ++i) {
    if (!matches[i].item->array.storage->sharded()) sums[i] = loadings[i].checksum();
  }
  return sums;
}

void check_digests(const CheckpointReader& checkpoint, std::span<const Match> matches,
                   std::span<const std::uint64_t> sums) {
  constexpr const char* kCure =
      "so no tensor was changed; copy it again, or if it was edited on purpose, call sg::load "
      "with {.verify = false}";
  if (!checkpoint.fault().empty()) fail("load: {}, {}", checkpoint.fault(), kCure);
  for (std::size_t i = 0; i < matches.size(); ++i) {
    if (matches[i].stored->digest.value_or(sums[i]) == sums[i]) continue;
    fail("load: '{}' is damaged: '{}' is not as it was saved, {}", matches[i].stored->file->path(),
         matches[i].name, kCure);
  }
}

void check_ties(std::span<const Match> matches, std::span<const std::uint64_t> sums, bool strict,
                LoadReport& report) {
  for (std::size_t i = 0; i < matches.size(); ++i) {
    const std::size_t first = matches[i].repeats.value_or(i);
    if (sums[i] == sums[first]) continue;
    report.unexpected_keys.push_back(matches[i].name);
    if (!strict) continue;
    fail(
        "load: '{}' and '{}' differ in '{}', but are one tied tensor here, so none was changed; "
        "untie them, or pass one over with .rename",
        matches[first].name, matches[i].name, matches[i].stored->file->path());
  }
}

/// A tensor that can take an entry's elements.
Tensor blank_for(const std::string& path, const std::string& name,
                 const safetensors::Entry& entry) {
  const std::optional<Encoding> encoding = encoding_named(entry.dtype);
  if (!encoding) {
    fail("read_tensors: '{}' of '{}' is {}; save it as I64, BOOL or a floating type", name, path,
         entry.dtype);
  }
  if (entry.shape.size() > Dims::kCapacity) {
    fail("read_tensors: '{}' of '{}' has {} dimensions, and a tensor at most {}", name, path,
         entry.shape.size(), Dims::kCapacity);
  }
  return wrap(deferred(following({}), entry.shape, dtype_for(*encoding), default_device()));
}

}  // namespace

LoadReport load(const Parameters& tensors, const std::string& path, const LoadOptions& options) {
  std::optional<CheckpointReader> opened;
  Renamed names;
  Owners& owners = owners_of_set("load", tensors);
  meet_over(owners, "load", tensors, path);
  owners.all_or_none("opening for load", [&] {
    Invocation::require_inside("load", tensors.tensors());
    naming("load", [&] { names = renamed(opened.emplace(path), path, options); });
  });
  const CheckpointReader& checkpoint = *opened;
  Parameters all;
  owners.prepare(Meeting("load"), [&] {
    all = with_latent(
        tensors, [&](const std::string& name, bool /*exists*/) { return names.contains(name); });
  });
  const std::vector<Item> items = items_of("load", all);
  LoadReport report;
  std::vector<Match> matches;
  std::vector<Loading> loadings;
  owners.all_or_none("reading for load", [&] {
    naming("load", [&] {
      matches = match(items, MoreNames::of(all), checkpoint, names, path, options.strict, report);
      std::size_t room = kMostStagedBytes;
      for (const Match& one : matches) loadings.emplace_back(one, room);
    });
  });
  Digest matched = checkpoint.digest();
  for (const Match& one : matches) matched.add(one.item->name).add(one.name);
  if (!owners.agree(matched.value())) fail_different_files(path);

  // Copies of a file with no digests can be compared only if every rank reads all of its own.
  const bool copies = !owners.agree(checkpoint.stamps().value());
  Digest contents;
  owners.all_or_none("checking for load", [&] {
    const std::vector<std::uint64_t> sums = whole_checksums(owners, matches, loadings, path);
    if (options.verify) check_digests(checkpoint, matches, sums);
    check_ties(matches, sums, options.strict, report);
    for (const Match& one : matches) {
      if (copies && !(options.verify && one.stored->digest)) {
        contents.add(read_checksum(*one.stored));
      }
    }
  });
  if (!owners.agree(contents.value())) fail_different_files(path);

  owners.commit([&] {
    for (Loading& loading : loadings) loading.finish();
  });
  return report;
}

CheckpointHeader read_header(const std::string& path) {
  const CheckpointReader checkpoint(path);
  CheckpointHeader header{{}, checkpoint.metadata()};
  for (const auto& [name, stored] : checkpoint.tensors()) header.shapes[name] = stored.entry.shape;
  return header;
}

Parameters read_tensors(const std::string& path) {
  const CheckpointReader checkpoint(path);
  std::vector<Parameters::Entry> entries;
  for (const auto& [name, stored] : checkpoint.tensors()) {
    entries.emplace_back(name, blank_for(path, name, stored.entry));
  }
  Parameters tensors(std::move(entries));
  load(tensors, path);
  return tensors;
}

}  // namespace shardgrad
