#include "shardgrad/autograd/rules/blocks.h"

#include <algorithm>

#include "shardgrad/autograd/grad_mode.h"
#include "shardgrad/autograd/random/keys.h"
#include "shardgrad/autograd/rules/rule_watcher.h"
#include "shardgrad/autograd/writes/update.h"
#include "shardgrad/kernels/calls/elementwise.h"
#include "shardgrad/kernels/calls/fingerprint.h"
#include "shardgrad/kernels/calls/map.h"
#include "shardgrad/kernels/interface/backend.h"
#include "shardgrad/runtime/language/this_thread.h"
#include "shardgrad/runtime/memory/offloaded.h"
#include "shardgrad/runtime/reporting/fail.h"

namespace shardgrad::detail {
namespace {

std::int64_t block_length(Device device, int threads = num_threads()) {
  return traits(device).rule_elements * (traits(device).threaded ? threads : 1);
}

// Random numbers are drawn by the block, so replicas cut theirs alike, whatever their threads.
std::int64_t block_length(const Blocks::Rows& rows) {
  const Device device = rows.arrays.front().device();
  return rows.replicated_at ? fixed_block_length(device) : block_length(device);
}

Range all_of(const Blocks::Rows& rows) { return {0, rows.arrays.front().size()}; }

}  // namespace

std::int64_t fixed_block_length(Device device) { return block_length(device, 4); }

void Blocks::Rows::are_of(const Array& tensor) {
  const Owners& owners = owners_of(tensor);
  if (owners.replica(tensor).count > 1) replicated_at = owners.range(tensor).begin;
}

void Blocks::rehearse(const Rows& rows, Rule rule) {
  const std::int64_t length = rows.arrays.front().size();
  const std::int64_t most = block_length(rows);
  Generator own;
  Generator& generator = rows.replicated_at ? rehearsed_ : own;
  const Scoped drawing(this_thread.generator, &generator);
  bool depends_on_values = false;
  const auto try_on = [&](Range elements) {
    each_block(rows, elements, most, 0, [&](std::span<const Array> block) {
      RuleWatcher watcher(op_, block);
      rule(block);
      watcher.finish();
      depends_on_values = depends_on_values || watcher.depends_on_values();
    });
  };
  // Unless the values matter, one block stands for all of its length.
  const std::int64_t first_end = std::min(length, most);
  const std::int64_t last_begin = std::max(first_end, length - length % most);
  try_on({0, first_end});
  try_on({last_begin, length});
  if (depends_on_values) try_on({first_end, last_begin});
  if (length > 1 && !std::exchange(lengths_compared_, true)) compare_lengths(rows, rule);
}

// No op shows that a rule has used the length of its block, or has counted its calls.
void Blocks::compare_lengths(const Rows& rows, Rule rule) {
  const std::int64_t some = std::min<std::int64_t>(rows.arrays.front().size() / 2, 16);
  std::vector<Array> results;
  const Generator start = *this_thread.generator;
  for (const std::int64_t length : {some, 2 * some}) {
    *this_thread.generator = start;
    each_block(rows, {0, length}, length, 0, [&](std::span<const Array> block) {
      // Zeros, as an embedding's gradient mostly has, would hide a factor.
      if (const Array& last = block.back(); is_floating(last.dtype())) {
        map<functors::Where>(op_, last, {last, last, Scalar(1e-3)});
      }
      rule(block);
      for (const Array& target : block.first(rows.targets)) {
        results.push_back(target.sliced(0, 0, some));
      }
    });
  }
  const std::vector<Fingerprint> all = start_fingerprints(results);
  std::vector<std::pair<Fingerprint, Fingerprint>> pairs(rows.targets);
  for (std::size_t i = 0; i < rows.targets; ++i) pairs[i] = {all[i], all[rows.targets + i]};
  require_equal(std::move(pairs), [op = op_](std::size_t /*target*/) {
    fail(
        "{}: the rule gave an element another value in a block of another length; it must not use "
        "that length, or count its calls",
        op);
  });
}

void Blocks::rehearse_all(Owners& owners, const char* kind, FunctionRef<void()> rehearsals) {
  owners.prepare(Meeting(kind), rehearsals);
  if (!owners.meet(Meeting(kind).flag(rehearsed_.draws > 0))) return;
  owners.all_or_none(kind, [&] {
    const RandomKey own = next_key(nullptr);
    common_seed_ = sum_words(owners, {Digest().add(own.seed).add(own.sequence).value()}).front();
  });
}

void Blocks::perform(const Rows& rows, Rule rule) {
  Generator common;
  if (rows.replicated_at) {
    common.seed = Digest().add(common_seed_++).add(*rows.replicated_at).value();
  }
  const Scoped drawing(this_thread.generator, rows.replicated_at ? &common : nullptr);
  each_block(rows, all_of(rows), block_length(rows), rows.targets, rule);
}

void Blocks::perform_trusted(const Rows& rows, Rule rule) {
  const std::int64_t most = block_length(rows.arrays.front().device());
  each_block(rows, all_of(rows), most, rows.arrays.size(), rule);
}

void Blocks::reserve(std::int64_t length, const std::vector<DType>& dtypes, Device device) {
  const std::int64_t most = block_length(device);
  recycler_.run([&] {
    for (const std::int64_t size : {std::min(length, most), length % most}) {
      std::vector<Array> at_once;
      at_once.reserve(dtypes.size());
      for (const DType dtype : dtypes) at_once.push_back(Array::empty(op_, size, dtype, device));
    }
  });
}

void Blocks::each_block(const Rows& rows, Range elements, std::int64_t most, std::size_t in_place,
                        Rule rule) {
  const NoGrad unrecorded;
  recycler_.run([&] {
    std::vector<Array> block;
    for (std::int64_t first = elements.begin; first < elements.end; first += most) {
      block.clear();
      for (const Array& row : rows.arrays) {
        const Array part = row.sliced(0, first, std::min(most, elements.end - first));
        const bool itself = block.size() < in_place && offloaded(part) == nullptr;
        block.push_back(itself ? part : copied(part, part.dtype()));
      }
      rule(block);
      for (std::size_t i = 0; i < std::min(in_place, rows.targets); ++i) {
        const Array& row = rows.arrays[i];
        if (offloaded(row) != nullptr) assign(row.sliced(0, first, block[i].size()), block[i]);
      }
    }
  });
}

}  // namespace shardgrad::detail
