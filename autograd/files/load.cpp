#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <optional>

#include "shardgrad/autograd/files/elements.h"
#include "shardgrad/autograd/files/items.h"
#include "shardgrad/autograd/files/reader.h"
#include "shardgrad/autograd/ops/create.h"
#include "shardgrad/autograd/save.h"
#include "shardgrad/kernels/calls/map.h"
#include "shardgrad/kernels/calls/recipe.h"
#include "shardgrad/runtime/memory/pins.h"
#include "shardgrad/runtime/reporting/fail.h"

namespace shardgrad {

using namespace detail;

namespace {

/// One tensor's way from the file to this rank's part of it.
struct Delivery {
  const Item* item;
  const CheckpointReader::Stored* stored;
  std::vector<std::byte> staged{};
};

/// Such as "2 missing: 'a', 'b'".
void list_faults(std::string& out, const char* kind, const std::vector<std::string>& faults,
                 const char* quote) {
  constexpr std::size_t kShown = 30;
  if (faults.empty()) return;
  out += text("\n  {} {}: ", faults.size(), kind);
  for (std::size_t i = 0; i < std::min(faults.size(), kShown); ++i) {
    out += text("{}{}{}{}", i > 0 ? ", " : "", quote, faults[i], quote);
  }
  if (faults.size() > kShown) out += text(" and {} more", faults.size() - kShown);
}

void check_writable(const Item& item) {
  if (item.array.repeats()) fail("'{}' is expanded, so its elements cannot differ", item.name);
  if (item.array.storage->sharded() && !item.array.whole()) {
    fail("'{}' is a view of a sharded tensor; load into a plain tensor, and copy_ that", item.name);
  }
}

/// Pairs the items with the file's tensors, and throws a list of all that do not fit.
std::vector<Delivery> match(const std::vector<Item>& items, const CheckpointReader& checkpoint,
                            const std::string& path, const LoadOptions& options,
                            LoadReport& report) {
  std::map<std::string, std::string> unclaimed;
  for (const auto& [name, stored] : checkpoint.tensors()) {
    const std::string renamed = options.rename ? options.rename(name) : name;
    if (options.rename && renamed.empty()) continue;
    const auto [first, fresh] = unclaimed.emplace(renamed, name);
    if (!fresh) {
      fail("'{}' and '{}' of '{}' both stand for '{}'", first->second, name, path, renamed);
    }
  }
  std::vector<Delivery> deliveries;
  std::vector<std::string> misshapen;
  std::vector<std::string> mistyped;
  for (const Item& item : items) {
    const auto claimed = unclaimed.extract(item.name);
    if (claimed.empty()) {
      report.missing_keys.push_back(item.name);
      continue;
    }
    const CheckpointReader::Stored& stored = checkpoint.tensors().at(claimed.mapped());
    const std::vector<std::int64_t>& shape = stored.entry.shape;
    const std::optional<Encoding> encoding = encoding_named(stored.entry.dtype);
    if (!std::equal(shape.begin(), shape.end(), item.array.shape.begin(), item.array.shape.end())) {
      misshapen.push_back(text("'{}' is [{}] in the file and {} here", item.name,
                               fmt::to_string(fmt::join(shape, ", ")), item.array.shape));
    } else if (!encoding || !converts(*encoding, encoding_of(item.array.dtype()))) {
      mistyped.push_back(text("'{}' is {} in the file and {} here", item.name, stored.entry.dtype,
                              item.array.dtype()));
    } else {
      check_writable(item);
      deliveries.push_back({&item, &stored});
    }
  }
  for (const auto& [renamed, name] : unclaimed) report.unexpected_keys.push_back(name);
  std::string faults;
  if (options.strict) list_faults(faults, "missing", report.missing_keys, "'");
  if (options.strict) list_faults(faults, "unexpected", report.unexpected_keys, "'");
  list_faults(faults, "misshapen", misshapen, "");
  list_faults(faults, "of a type that does not convert", mistyped, "");
  if (!faults.empty()) {
    fail("'{}' does not fit these tensors, so none was changed:{}", path, faults);
  }
  return deliveries;
}

/// Reads this rank's part into the host's memory, as the item's type.
void stage(Delivery& delivery) {
  const Array& target = delivery.item->array;
  const Range range = owners_of(target).range(target);
  const auto count = static_cast<std::size_t>(range.size());
  const Encoding from = *encoding_named(delivery.stored->entry.dtype);
  const Encoding to = encoding_of(target.dtype());
  delivery.staged.resize(count * element_size(to));
  std::vector<std::byte> block;
  for (std::size_t done = 0; done < count; done += kBlockElements) {
    block.resize(std::min(count - done, kBlockElements) * element_size(from));
    delivery.stored->file->read(delivery.stored->offset + (range.begin + done) * element_size(from),
                                block);
    transcode(&delivery.staged[done * element_size(to)], to, block, from, delivery.item->name);
  }
}

void deliver(Delivery& delivery) {
  const Array& target = delivery.item->array;
  Owners& owners = owners_of(target);
  // Initial values that were never computed need not be now.
  if (!target.storage->sharded() && target.size() == target.storage->size() &&
      recipe_of(*target.storage)) {
    defer(*target.storage, Recipe{});
  }
  const Array part = owners.local(target);
  if (part.dense()) {
    upload(part, delivery.staged.data());
  } else {
    const Array dense = Array::empty("load", part.shape, part.dtype(), part.device());
    upload(dense, delivery.staged.data());
    assign(part, dense);
  }
  owners.written(target);
  std::vector<std::byte>().swap(delivery.staged);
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
  return zeros(entry.shape, {.dtype = dtype_for(*encoding)});
}

}  // namespace

// Every rank has read all of its part before any tensor is written.
LoadReport load(const Parameters& tensors, const std::string& path, const LoadOptions& options) {
  const std::vector<Item> items = items_of("load", tensors);
  Owners& owners = meet_over("load", tensors, path);
  LoadReport report;
  std::optional<CheckpointReader> checkpoint;
  std::vector<Delivery> deliveries;
  owners.all_or_none("reading for load", [&] {
    naming("load", [&] {
      deliveries = match(items, checkpoint.emplace(path), path, options, report);
      for (Delivery& delivery : deliveries) stage(delivery);
    });
  });
  Digest matched = checkpoint->digest();
  for (const Delivery& delivery : deliveries) {
    matched.add(delivery.item->name).add(delivery.stored->offset);
  }
  owners.meet(Meeting("load").with("the file's header", matched));
  for (Delivery& delivery : deliveries) deliver(delivery);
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
