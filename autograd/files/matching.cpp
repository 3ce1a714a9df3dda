#include "shardgrad/autograd/files/matching.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <functional>
#include <unordered_map>

#include "shardgrad/autograd/files/elements.h"
#include "shardgrad/runtime/reporting/fail.h"

namespace shardgrad::detail {
namespace {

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

/// All the names of each item, its own first.
std::vector<std::vector<std::string>> names_of(const std::vector<Item>& items,
                                               const MoreNames& more) {
  std::vector<std::vector<std::string>> names;
  std::unordered_map<std::string, std::size_t> item_of;
  for (const Item& item : items) {
    item_of.emplace(item.name, names.size());
    names.push_back({item.name});
  }
  for (const auto& [alias, first] : more.aliases) {
    if (!item_of.contains(first)) continue;
    const std::size_t item = item_of.at(first);
    if (item_of.emplace(alias, item).second) names[item].push_back(alias);
  }
  return names;
}

}  // namespace

Renamed renamed(const CheckpointReader& checkpoint, const std::string& path,
                const LoadOptions& options) {
  Renamed names;
  for (const auto& [name, stored] : checkpoint.tensors()) {
    const std::string now = options.rename ? options.rename(name) : name;
    if (options.rename && now.empty()) continue;
    const auto [first, fresh] = names.emplace(now, name);
    if (!fresh) fail("'{}' and '{}' of '{}' both stand for '{}'", first->second, name, path, now);
  }
  return names;
}

std::vector<Match> match(const std::vector<Item>& items, const MoreNames& more,
                         const CheckpointReader& checkpoint, Renamed unclaimed,
                         const std::string& path, bool strict, LoadReport& report) {
  std::vector<Match> matches;
  std::vector<std::string> misshapen;
  std::vector<std::string> mistyped;
  const auto in_file = [&](const std::string& name) { return unclaimed.contains(name); };
  const auto stored_as = [&](const std::string& name) {
    return &checkpoint.tensors().at(unclaimed.at(name));
  };
  for (auto item = items.begin(); std::vector<std::string> & names : names_of(items, more)) {
    const Item& target = *item++;
    std::erase_if(names, std::not_fn(in_file));
    if (names.empty()) {
      report.missing_keys.push_back(target.name);
      continue;
    }
    const safetensors::Entry& entry = stored_as(names.front())->entry;
    const std::optional<Encoding> encoding = encoding_named(entry.dtype);
    const Dims& shape = target.array.shape;
    if (!std::equal(entry.shape.begin(), entry.shape.end(), shape.begin(), shape.end())) {
      misshapen.push_back(text("'{}' is [{}] in the file and {} here", target.name,
                               fmt::to_string(fmt::join(entry.shape, ", ")), shape));
    } else if (!encoding || !converts(*encoding, encoding_of(target.array.dtype()))) {
      mistyped.push_back(text("'{}' is {} in the file and {} here", target.name, entry.dtype,
                              target.array.dtype()));
    } else {
      check_writable(target);
    }
    // A further copy of another shape or type is some other tensor, and so is unexpected.
    std::optional<std::size_t> first;
    for (const std::string& name : names) {
      const CheckpointReader::Stored* stored = stored_as(name);
      if (stored->entry.shape != entry.shape || stored->entry.dtype != entry.dtype) continue;
      matches.push_back({&target, unclaimed.extract(name).mapped(), stored, first});
      if (!first) first = matches.size() - 1;
    }
  }
  for (const auto& [now, name] : unclaimed) report.unexpected_keys.push_back(name);
  std::string faults;
  if (strict) list_faults(faults, "missing", report.missing_keys, "'");
  if (strict) list_faults(faults, "unexpected", report.unexpected_keys, "'");
  list_faults(faults, "misshapen", misshapen, "");
  list_faults(faults, "of a type that does not convert", mistyped, "");
  if (!faults.empty()) {
    fail("'{}' does not fit these tensors, so none was changed:{}", path, faults);
  }
  return matches;
}

}  // namespace shardgrad::detail
