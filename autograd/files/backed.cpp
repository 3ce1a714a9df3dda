#include "shardgrad/autograd/files/backed.h"

#include "shardgrad/autograd/files/elements.h"
#include "shardgrad/autograd/files/loading.h"
#include "shardgrad/autograd/writes/update.h"
#include "shardgrad/kernels/calls/deferred.h"
#include "shardgrad/runtime/memory/offloaded.h"
#include "shardgrad/runtime/reporting/fail.h"

namespace shardgrad::detail {
namespace {

class FileSource final : public Source {
 public:
  FileSource(std::shared_ptr<const CheckpointReader> checkpoint, std::string name)
      : checkpoint_(std::move(checkpoint)),
        name_(std::move(name)),
        stored_(checkpoint_->tensors().at(name_)) {}

  void fill(const Array& out) const override { verify(read(0, out)); }

  std::shared_ptr<const Source> rounded_to(DType dtype) const override {
    const DType exact = dtype_for(*encoding_named(stored_.entry.dtype));
    if (element_size(dtype) < element_size(exact)) return nullptr;
    return std::make_shared<FileSource>(checkpoint_, name_);
  }

  /// Returns the part's checksum.
  std::uint64_t read(std::int64_t first, const Array& out) const {
    const bool stays = offloaded(out) != nullptr && !offloaded(out)->takes_room();
    return stays ? read_checksum(stored_, {first, first + out.size()})
                 : read_part(stored_, name_, first, out);
  }

  /// A file that is not held open would be lost to a save that replaces it.
  std::optional<StoredPart> part(Range range, DType dtype) const {
    if (!stored_.file->is_open()) return {};
    return StoredPart(checkpoint_, name_, range, dtype);
  }

  void verify(std::uint64_t checksum) const {
    if (stored_.digest.value_or(checksum) == checksum) return;
    fail("'{}' is damaged: '{}' is not as it was saved; copy the file again", path(), name_);
  }

  const std::string& path() const { return stored_.file->path(); }

  /// Equal on ranks that have the very same file.
  std::uint64_t stamp() const { return Digest().add(name_).add(stored_.file->stamp()).value(); }
  /// Equal on ranks that have copies of it.
  std::uint64_t contents() const {
    return stored_.digest ? *stored_.digest : read_checksum(stored_);
  }

 private:
  std::shared_ptr<const CheckpointReader> checkpoint_;
  std::string name_;
  const CheckpointReader::Stored& stored_;
};

const FileSource* unread_file_of(const Storage& storage) {
  return is_deferred(storage) ? dynamic_cast<const FileSource*>(source_of(storage)) : nullptr;
}

[[noreturn]] void fail_different(const FileSource& file) {
  fail(
      "shard: the ranks see different weights at '{}'; if each host has a copy, bring them up to "
      "date",
      file.path());
}

void check_same_files(Owners& owners, std::span<const FileSource* const> files) {
  const auto agree_on = [&](std::uint64_t (FileSource::*value)() const) {
    Digest all;
    owners.all_or_none("comparing files", [&] {
      for (const FileSource* file : files) all.add((file->*value)());
    });
    return owners.agree(all.value());
  };
  if (!agree_on(&FileSource::stamp) && !agree_on(&FileSource::contents)) {
    fail_different(*files.front());
  }
}

}  // namespace

void back_by_file(const Parameters& tensors,
                  const std::shared_ptr<const CheckpointReader>& checkpoint,
                  const std::string& path, const LoadOptions& options) {
  if (!checkpoint->fault().empty()) fail("{}; copy it again", checkpoint->fault());
  const std::vector<Item> items = items_of("load", tensors);
  LoadReport report;
  for (const Match& one : match(items, MoreNames::of(tensors), *checkpoint,
                                renamed(*checkpoint, path, options), path, true, report)) {
    defer(*one.item->array.storage, std::make_shared<FileSource>(checkpoint, one.name));
  }
}

bool is_in_file(const Storage& storage) { return unread_file_of(storage) != nullptr; }

std::optional<StoredPart> StoredPart::of(const Storage& whole, Range range) {
  const FileSource* file = unread_file_of(whole);
  return file != nullptr ? file->part(range, whole.dtype()) : std::nullopt;
}

void StoredPart::read(std::int64_t first, std::span<std::byte> to) const {
  read_elements(checkpoint_->tensors().at(name_), name_, range_.begin + first, dtype_, to);
}

void StoredPart::read_ahead() const {
  const CheckpointReader::Stored& stored = checkpoint_->tensors().at(name_);
  const std::size_t size = element_size(*encoding_named(stored.entry.dtype));
  stored.file->read_ahead(stored.offset + range_.begin * size, range_.size() * size);
}

std::vector<bool> read_backed_parts(Owners& owners, std::span<const Part> parts, Replica replica) {
  std::vector<std::uint64_t> unread;
  for (const Part& part : parts) unread.push_back(is_in_file(*part.whole) ? 1 : 0);
  unread = sum_words(owners, unread);

  std::vector<bool> backed;
  std::vector<const FileSource*> files;
  std::vector<PartSum> checksums;
  for (std::size_t i = 0; i < parts.size(); ++i) {
    backed.push_back(unread[i] == static_cast<std::uint64_t>(owners.size()));
    if (!backed.back()) continue;
    files.push_back(unread_file_of(*parts[i].whole));
    naming("shard", [&] {
      checksums.push_back({files.back()->read(parts[i].first, parts[i].place), replica});
    });
  }
  if (files.empty()) return backed;
  check_same_files(owners, files);
  const auto sums = sum_checksums(owners, checksums);
  if (!sums) fail_different(*files.front());
  naming("shard", [&] {
    for (std::size_t i = 0; i < files.size(); ++i) files[i]->verify((*sums)[i]);
  });
  return backed;
}

}  // namespace shardgrad::detail
