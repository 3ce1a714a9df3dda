#include "shardgrad/runtime/arena.h"

#include <sys/mman.h>

#include <algorithm>

#include "shardgrad/runtime/poison.h"

namespace shardgrad::detail {
namespace {

// Address space costs nothing until it is touched.
constexpr std::size_t kRunBytes = std::size_t{1} << 30;
constexpr std::size_t kHugePage = std::size_t{2} << 20;

std::size_t whole_pages(std::size_t bytes) {
  return (bytes + kHugePage - 1) / kHugePage * kHugePage;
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
  gaps_by_size_.emplace(bytes, data);
}

std::size_t Arena::remove_gap(std::map<std::byte*, std::size_t>::iterator gap) {
  const std::size_t bytes = gap->second;
  gaps_by_size_.erase({bytes, gap->first});
  gaps_.erase(gap);
  return bytes;
}

std::byte* Arena::allocate(std::size_t bytes) {
  if (gaps_by_size_.empty() || gaps_by_size_.rbegin()->first < bytes) {
    std::size_t length = std::max(whole_pages(bytes), kRunBytes);
    std::byte* start = map_pages(length);
    if (start == nullptr) start = map_pages(length = whole_pages(bytes));
    if (start == nullptr) return nullptr;
    runs_.emplace(start, Run{length});
    add_gap(start, length);
  }
  std::byte* data = gaps_by_size_.lower_bound({bytes, nullptr})->second;
  add_gap(data + bytes, remove_gap(gaps_.find(data)) - bytes);

  auto& [start, run] = *std::prev(runs_.upper_bound(data));
  const std::size_t reach = std::max<std::size_t>(run.touched, data + bytes - start);
  touched_ += reach - run.touched;
  run.touched = reach;
  return data;
}

void Arena::free(std::byte* data, std::size_t bytes) {
  // Runs may lie side by side, but are unmapped one by one, so no gap spans two.
  const auto after = gaps_.find(data + bytes);
  if (after != gaps_.end() && !runs_.contains(data + bytes)) bytes += remove_gap(after);
  if (auto before = gaps_.lower_bound(data); before != gaps_.begin() && !runs_.contains(data)) {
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
    const auto found = std::prev(runs_.upper_bound(gap->first));
    auto& [start, run] = *found;
    if (gap->first + gap->second != start + run.bytes) continue;
    const std::size_t kept = whole_pages(gap->first - start);
    if (kept < run.touched) {
      ASAN_UNPOISON_MEMORY_REGION(start + kept, run.touched - kept);
      madvise(start + kept, whole_pages(run.touched) - kept, MADV_DONTNEED);
      touched_ -= run.touched - kept;
      run.touched = kept;
    }
    if (kept > 0) continue;
    munmap(start, run.bytes);
    remove_gap(gap);
    runs_.erase(found);
  }
}

}  // namespace shardgrad::detail
