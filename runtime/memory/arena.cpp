#include "shardgrad/runtime/memory/arena.h"

#include <sys/mman.h>

#include <algorithm>
#include <cstdint>
#include <tuple>

#include "shardgrad/runtime/memory/poison.h"

namespace shardgrad::detail {
namespace {

// Address space costs nothing until it is touched.
constexpr std::size_t kMappingBytes = std::size_t{1} << 30;
constexpr std::size_t kHugePage = std::size_t{2} << 20;

std::size_t whole_pages(std::size_t bytes) {
  return (bytes + kHugePage - 1) / kHugePage * kHugePage;
}

std::byte* page_of(std::byte* data) {
  return data - reinterpret_cast<std::uintptr_t>(data) % kHugePage;
}

std::byte* map_pages(std::size_t bytes) {
  void* data = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (data == MAP_FAILED) return nullptr;
#ifdef MADV_HUGEPAGE
  madvise(data, bytes, MADV_HUGEPAGE);
#endif
  return static_cast<std::byte*>(data);
}

}  // namespace

void Arena::add_gap(std::byte* data, std::size_t bytes) {
  if (bytes == 0) return;
  gaps_.emplace(data, bytes);
  const auto& [start, mapping] = *std::prev(mappings_.upper_bound(data));
  if (data + bytes != start + mapping.bytes) gaps_by_size_.emplace(bytes, data);
}

std::size_t Arena::remove_gap(std::map<std::byte*, std::size_t>::iterator gap) {
  const std::size_t bytes = gap->second;
  gaps_by_size_.erase({bytes, gap->first});
  gaps_.erase(gap);
  return bytes;
}

std::byte* Arena::find_gap(std::size_t bytes) const {
  const auto between_blocks = gaps_by_size_.lower_bound({bytes, nullptr});
  if (between_blocks != gaps_by_size_.end()) return between_blocks->second;
  std::byte* best = nullptr;
  std::size_t fewest_new = SIZE_MAX;
  for (const auto& [start, mapping] : mappings_) {
    const auto after = gaps_.lower_bound(start + mapping.bytes);
    if (after == gaps_.begin()) continue;
    const auto& [data, length] = *std::prev(after);
    if (data + length != start + mapping.bytes || length < bytes) continue;
    const std::size_t reach = data + bytes - start;
    const std::size_t new_bytes = reach - std::min(reach, mapping.touched);
    if (new_bytes < fewest_new) std::tie(best, fewest_new) = std::pair(data, new_bytes);
  }
  return best;
}

std::byte* Arena::allocate(std::size_t bytes) {
  std::byte* data = find_gap(bytes);
  if (data == nullptr) {
    std::size_t length = std::max(whole_pages(bytes), kMappingBytes);
    data = map_pages(length);
    if (data == nullptr) data = map_pages(length = whole_pages(bytes));
    if (data == nullptr) return nullptr;
    mappings_.emplace(data, Mapping{length});
    add_gap(data, length);
  }
  add_gap(data + bytes, remove_gap(gaps_.find(data)) - bytes);

  auto& [start, mapping] = *std::prev(mappings_.upper_bound(data));
  const std::size_t reach = std::max<std::size_t>(mapping.touched, data + bytes - start);
  touched_ += reach - mapping.touched;
  mapping.touched = reach;
  reclaim(data, data + bytes);
  return data;
}

void Arena::reclaim(std::byte* begin, std::byte* end) {
  for (auto page = shed_.lower_bound(page_of(begin)); page != shed_.end() && *page < end;) {
    page = shed_.erase(page);
    touched_ += kHugePage;
  }
}

void Arena::shed(std::size_t bytes) {
  for (auto gap = gaps_.rbegin(); gap != gaps_.rend() && touched_ > bytes; ++gap) {
    const auto& [start, mapping] = *std::prev(mappings_.upper_bound(gap->first));
    std::byte* page = page_of(std::min(gap->first + gap->second, start + mapping.touched));
    while (touched_ > bytes && page - gap->first >= static_cast<std::ptrdiff_t>(kHugePage)) {
      page -= kHugePage;
      if (!shed_.insert(page).second) continue;
      madvise(page, kHugePage, MADV_DONTNEED);
      touched_ -= kHugePage;
    }
  }
}

void Arena::free(std::byte* data, std::size_t bytes) {
  // Mappings may lie side by side, but are unmapped one by one, so no gap spans two.
  const auto after = gaps_.find(data + bytes);
  if (after != gaps_.end() && !mappings_.contains(data + bytes)) bytes += remove_gap(after);
  if (auto before = gaps_.lower_bound(data); before != gaps_.begin() && !mappings_.contains(data)) {
    if (--before; before->first + before->second == data) {
      data = before->first;
      bytes += remove_gap(before);
    }
  }
  add_gap(data, bytes);
}

void Arena::trim() {
  for (auto next = gaps_.begin(); next != gaps_.end();) {
    const auto gap = next++;
    const auto found = std::prev(mappings_.upper_bound(gap->first));
    auto& [start, mapping] = *found;
    if (gap->first + gap->second != start + mapping.bytes) continue;
    const std::size_t kept = whole_pages(gap->first - start);
    if (kept < mapping.touched) {
      reclaim(start + kept, start + mapping.touched);
      ASAN_UNPOISON_MEMORY_REGION(start + kept, mapping.touched - kept);
      madvise(start + kept, whole_pages(mapping.touched) - kept, MADV_DONTNEED);
      touched_ -= mapping.touched - kept;
      mapping.touched = kept;
    }
    if (kept > 0) continue;
    munmap(start, mapping.bytes);
    remove_gap(gap);
    mappings_.erase(found);
  }
}

}  // namespace shardgrad::detail
