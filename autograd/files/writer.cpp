#include "shardgrad/autograd/files/writer.h"

#include <algorithm>
#include <map>

#include "shardgrad/autograd/files/elements.h"
#include "shardgrad/autograd/files/reader.h"
#include "shardgrad/autograd/files/seal.h"
#include "shardgrad/autograd/writes/update.h"
#include "shardgrad/kernels/calls/map.h"
#include "shardgrad/runtime/devices/driver.h"
#include "shardgrad/runtime/memory/pins.h"

namespace shardgrad::detail {
namespace {

Encoding written_as(const Item& item, const SaveOptions& options) {
  constexpr std::array encodings{Encoding::F16, Encoding::BF16, Encoding::F32, Encoding::F64};
  return options.precision && is_floating(item.array.dtype())
             ? encodings.at(static_cast<std::size_t>(*options.precision))
             : encoding_of(item.array.dtype());
}

/// Writes elements of an item that starts at `offset`, from its element `first` on. Returns their
/// checksum.
template <class File>
std::uint64_t write_elements(File& file, std::uint64_t offset, const Item& item,
                             const Array& elements, std::int64_t first, Encoding encoding) {
  const auto count = static_cast<std::size_t>(elements.size());
  if (count == 0) return 0;
  const Array array = densified(elements);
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
    sum += checksum(encoded, element_size(encoding), first + done);
    file.write(offset + (first + done) * element_size(encoding), encoded);
  }
  return sum;
}

/// The items in groups that are gathered together, in the order in which each group first comes.
std::vector<std::vector<const Item*>> by_unit(std::span<const Item* const> items) {
  std::vector<std::vector<const Item*>> groups;
  std::map<std::uint64_t, std::size_t> group_of;
  for (const Item* item : items) {
    const Storage& storage = *item->array.storage;
    const std::size_t group =
        storage.sharded()
            ? group_of.try_emplace(owners_of(item->array).unit_of(storage), groups.size())
                  .first->second
            : groups.size();
    if (group == groups.size()) groups.emplace_back();
    groups[group].push_back(item);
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

/// One file on its way to the disk, as one of its writers sees it.
class Writing {
 public:
  Writing(Owners& writers, const std::string& path, std::span<const Item> items,
          const SaveOptions& options)
      : writers_(writers), path_(path), items_(items), options_(options) {}

  std::string run(const std::string& kin) {
    on_first_writer(writers_, "opening for save", [&] {
      start_ = format_sealed(header_, seal_).size();  // which no digest changes
      file_.emplace(path_, kin);
    });
    if (std::any_of(items_.begin(), items_.end(), [&](const Item& one) { return in_parts(one); })) {
      write_parts();
    }
    on_first_writer(writers_, "closing for save", [&] {
      write_wholes();
      file_->write(0, format_sealed(header_, seal_));
      file_->commit();
    });
    return seal_.of_header;
  }

 private:
  bool in_parts(const Item& item) const {
    return item.array.storage->sharded() && item.array.whole() &&
           &owners_of(item.array) == &writers_;
  }
  std::uint64_t offset_of(const Item& item) const {
    return start_ + header_.tensors.at(item.name).begin;
  }

  /// Does nothing unless every writer sees the first one's file.
  void write_parts() {
    const auto size = [&] { return start_ + header_.tensors.at(items_.back().name).end; };
    std::uint64_t password = 0;
    on_first_writer(writers_, "inviting to save",
                    [&] { password = file_->invite(size(), writers_.size()).password; });
    const std::vector<std::uint64_t> told = sum_words(writers_, {start_, password});
    start_ = told[0];
    GuestFile file(path_, {size(), writers_.size(), told[1]}, writers_.rank());
    if (writers_.meet(Meeting("looking for the file to save").flag(!file.admitted()))) return;

    std::vector<std::uint64_t> sums(items_.size());
    naming("save", [&] {
      for (std::size_t i = 0; i < items_.size(); ++i) {
        if (in_parts(items_[i])) sums[i] = write_part(file, items_[i], share_of(items_[i]));
      }
      file.finish();
    });
    sums = sum_words(writers_, sums);
    for (std::size_t i = 0; i < items_.size(); ++i) seal_.of_tensor[items_[i].name] = sums[i];
    file.reopen();
    for (std::size_t i = 0; i < items_.size(); ++i) {
      damaged_[i] = in_parts(items_[i]) && !ends_survive(file, items_[i]) ? 1 : 0;
    }
    damaged_ = sum_words(writers_, damaged_);
  }

  /// Which of its own elements this writer writes. Replicas divide their part between them.
  Range share_of(const Item& item) const {
    const std::int64_t size = writers_.range(item.array).size();
    const auto [index, count] = writers_.replica(item.array);
    return {size * index / count, size * (index + 1) / count};
  }

  template <class File>
  std::uint64_t write_part(File& file, const Item& item, Range share) const {
    return write_elements(file, offset_of(item), item,
                          writers_.local(item.array).sliced(0, share.begin, share.size()),
                          writers_.range(item.array).begin + share.begin,
                          written_as(item, options_));
  }

  /// A host that caches writes may write back a whole page, over what its neighbour put there.
  bool ends_survive(const GuestFile& file, const Item& item) const {
    constexpr std::size_t kLargestPage = 2 << 20;
    struct {
      void write(std::uint64_t offset, std::span<const std::byte> bytes) {
        same = same && file.holds(offset, bytes);
      }
      const GuestFile& file;
      bool same = true;
    } comparison{file};
    const Range share = share_of(item);
    const auto page =
        static_cast<std::int64_t>(kLargestPage / element_size(written_as(item, options_)));
    const std::int64_t inner = std::min(share.begin + page, share.end);
    write_part(comparison, item, {share.begin, inner});
    write_part(comparison, item, {std::max(inner, share.end - page), share.end});
    return comparison.same;
  }

  void write_wholes() {
    const bool has_parts = file_->has_receipts();
    std::vector<const Item*> left;
    for (std::size_t i = 0; i < items_.size(); ++i) {
      if (!has_parts || !in_parts(items_[i]) || damaged_[i] > 0) left.push_back(&items_[i]);
    }
    for (const std::vector<const Item*>& unit : by_unit(left)) {
      // This keeps the unit gathered, whatever the budget, until all its tensors are written.
      const Pins kept("save", {reading(unit.front()->array)});
      for (const Item* item : unit) {
        seal_.of_tensor[item->name] = write_elements(*file_, offset_of(*item), *item, item->array,
                                                     0, written_as(*item, options_));
      }
    }
  }

  Owners& writers_;
  const std::string& path_;
  std::span<const Item> items_;
  const SaveOptions& options_;
  safetensors::Header header_ = header_of(items_, options_);
  Seal seal_;
  std::uint64_t start_ = 0;  // of the data
  std::optional<AtomicFile> file_;
  /// For each item, how many writers found their part of it overwritten.
  std::vector<std::uint64_t> damaged_ = std::vector<std::uint64_t>(items_.size());
};

}  // namespace

std::uint64_t written_bytes(const Item& item, const SaveOptions& options) {
  return static_cast<std::uint64_t>(item.array.size()) * element_size(written_as(item, options));
}

void on_first_writer(Owners& writers, const char* step, FunctionRef<void()> work) {
  writers.all_or_none(step, [&] {
    if (writers.rank() == 0) naming("save", work);
  });
}

std::string write_file(Owners& writers, const std::string& path, std::span<const Item> items,
                       const SaveOptions& options, const std::string& kin) {
  return Writing(writers, path, items, options).run(kin);
}

}  // namespace shardgrad::detail
