#include "shardgrad/autograd/files/loading.h"

#include <algorithm>

#include "shardgrad/autograd/files/elements.h"
#include "shardgrad/autograd/files/seal.h"
#include "shardgrad/kernels/calls/deferred.h"
#include "shardgrad/kernels/calls/map.h"
#include "shardgrad/runtime/memory/pins.h"
#include "shardgrad/runtime/reporting/fail.h"

namespace shardgrad::detail {
namespace {

using Stored = CheckpointReader::Stored;
/// Takes a block of stored elements, and how many of the range came before it.
using Take = FunctionRef<void(std::span<const std::byte> block, std::int64_t done)>;

/// Returns the checksum of the range.
std::uint64_t read_range(const Stored& stored, Range range, Take take) {
  const std::size_t size = element_size(*encoding_named(stored.entry.dtype));
  const auto most = static_cast<std::int64_t>(kBlockElements);
  std::vector<std::byte> block;
  std::uint64_t sum = 0;
  for (std::int64_t at = range.begin; at < range.end; at += most) {
    block.resize(std::min(range.end - at, most) * size);
    stored.file->read(stored.offset + at * size, block);
    sum += checksum(block, size, at);
    take(block, at - range.begin);
  }
  return sum;
}

void drop(std::span<const std::byte> /*block*/, std::int64_t /*done*/) {}

}  // namespace

Loading::Loading(const Match& match, std::size_t& room) : match_(match) {
  const Array& target = match.item->array;
  const Range range = owners_of(target).range(target);
  if (match.repeats) {
    checksum_ = read_range(*match.stored, range, &drop);
    return;
  }

  // Initial values that were never computed need not be now.
  takes_room_ = target.whole() && is_deferred(*target.storage);
  if (!takes_room_) secure_for_write("load", target);
  if (takes_room_ || !target.dense()) {
    room_ = Array::empty("load", target.shape, target.dtype(), target.device());
    checksum_ = read_part(*match.stored, match.item->name, 0, room_.flat());
    return;
  }
  const Encoding from = *encoding_named(match.stored->entry.dtype);
  const Encoding to = encoding_of(target.dtype());
  const std::size_t size = element_size(to);
  if (target.storage->sharded()) {
    reads_again_ = range.size() * size > room;
    if (!reads_again_) room -= range.size() * size;
  }
  staged_.resize(
      (reads_again_ ? std::min<std::size_t>(range.size(), kBlockElements) : range.size()) * size);
  checksum_ =
      read_range(*match.stored, range, [&](std::span<const std::byte> block, std::int64_t done) {
        transcode(&staged_[reads_again_ ? 0 : done * size], to, block, from, match.item->name);
      });
  if (reads_again_) std::vector<std::byte>().swap(staged_);
}

void Loading::read_again() const {
  const Array& target = match_.item->array;
  Owners& owners = owners_of(target);
  owners.written(target);  // even if only some of it is
  try {
    if (read_part(*match_.stored, match_.item->name, owners.range(target).begin,
                  owners.local(target)) != checksum_) {
      fail("'{}' changed while it was being read", match_.stored->file->path());
    }
  } catch (const Error& cause) {
    fail("load: {}; some tensors were overwritten by then, so load them all again", cause.what());
  }
}

void Loading::finish() {
  if (match_.repeats) return;
  if (reads_again_) return read_again();
  const Array& target = match_.item->array;
  Owners& owners = owners_of(target);
  if (takes_room_) {
    target.storage->take_over(*room_.storage);
  } else if (room_.defined()) {
    assign(target, room_);
  } else {
    upload(owners.local(target), staged_.data());
  }
  owners.written(target);
  std::vector<std::byte>().swap(staged_);
}

std::uint64_t read_part(const Stored& stored, std::string_view name, std::int64_t first,
                        const Array& out) {
  const Encoding from = *encoding_named(stored.entry.dtype);
  const Encoding to = encoding_of(out.dtype());
  std::vector<std::byte> converted;
  return read_range(stored, {first, first + out.size()},
                    [&](std::span<const std::byte> block, std::int64_t done) {
                      const std::size_t count = block.size() / element_size(from);
                      converted.resize(count * element_size(to));
                      transcode(converted.data(), to, block, from, name);
                      upload(out.sliced(0, done, static_cast<std::int64_t>(count)),
                             converted.data());
                    });
}

void read_elements(const Stored& stored, std::string_view name, std::int64_t first, DType dtype,
                   std::span<std::byte> out) {
  const Encoding from = *encoding_named(stored.entry.dtype);
  const Encoding to = encoding_of(dtype);
  const std::uint64_t start = stored.offset + first * element_size(from);
  if (from == to && is_floating(dtype)) return stored.file->read(start, out);
  const std::size_t count = out.size() / element_size(to);
  std::vector<std::byte> block;
  for (std::size_t done = 0; done < count; done += kBlockElements) {
    block.resize(std::min(count - done, kBlockElements) * element_size(from));
    stored.file->read(start + done * element_size(from), block);
    transcode(&out[done * element_size(to)], to, block, from, name);
  }
}

std::uint64_t read_checksum(const Stored& stored, Range range) {
  return read_range(stored, range, &drop);
}

std::uint64_t read_checksum(const Stored& stored) {
  const std::uint64_t bytes = stored.entry.end - stored.entry.begin;
  const auto count =
      static_cast<std::int64_t>(bytes / element_size(*encoding_named(stored.entry.dtype)));
  return read_range(stored, {0, count}, &drop);
}

}  // namespace shardgrad::detail
