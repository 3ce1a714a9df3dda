#include "shardgrad/autograd/state/blocks.h"

#include <algorithm>

#include "shardgrad/autograd/grad_mode.h"
#include "shardgrad/autograd/recompute/run.h"
#include "shardgrad/autograd/state/keys.h"
#include "shardgrad/autograd/state/update.h"
#include "shardgrad/kernels/calls/map.h"
#include "shardgrad/kernels/threads.h"
#include "shardgrad/runtime/memory/pins.h"
#include "shardgrad/runtime/reporting/fail.h"

namespace shardgrad::detail {
namespace {

std::int64_t block_length(Device device, int threads = num_threads()) {
  return device.type == DeviceType::Cpu ? (std::int64_t{1} << 15) * threads : std::int64_t{1} << 22;
}

// Random numbers are drawn by the block, so replicas cut theirs alike, whatever their threads.
std::int64_t block_length(const Blocks::Rows& rows) {
  return block_length(rows.arrays.front().device(), rows.replicated_at ? 4 : num_threads());
}

Range all_of(const Blocks::Rows& rows) { return {0, rows.arrays.front().size()}; }

/// Refuses the ops that would make a result depend on how the elements are split, or that would
/// take effect in the rehearsal too.
class RuleWatcher : public PinWatcher {
 public:
  RuleWatcher(const char* op, std::span<const Array> block) : op_(op), block_(block) {}

  void pinning(std::string_view op, std::span<const Use> uses) override {
    bool reads_block = false;
    const auto reads = [](const Use& use) { return use.access == Access::Read; };
    if (std::all_of(uses.begin(), uses.end(), reads)) depends_on_values = true;
    for (const Use& use : uses) {
      const Array& array = *use.array;
      if (array.dtype() == DType::Int64) depends_on_values = true;
      if (array.storage->sharded()) {
        fail(
            "{}: the rule uses {}, which is sharded; it may use only the tensors that it is given, "
            "and plain constants",
            op_, describe(array));
      }
      if (use.access == Access::Read) {
        reads_block = reads_block || array.size() == block_.front().size();
      } else if (!is_own(*array.storage)) {
        fail("{}: the rule writes to {}, which it was not given", op_, describe(array));
      } else if (reads_block && op != "any" && op != "all" &&
                 array.size() < block_.front().size()) {
        fail(
            "{}: the rule calls {}, but it sees only a block of a tensor; compute that before, "
            "from the whole tensor",
            op_, op);
      }
    }
  }

  /// Whether the rule could fail for some values and not for others: it has read one on the host,
  /// or used an integer, which may be an index.
  bool depends_on_values = false;

 private:
  bool is_own(const Storage& storage) const {
    return storage.serial() >= first_made_ ||
           std::any_of(block_.begin(), block_.end(),
                       [&](const Array& given) { return given.storage.get() == &storage; });
  }

  const char* op_;
  std::span<const Array> block_;
  std::uint64_t first_made_ = Storage::next_serial();
};

}  // namespace

void Blocks::Rows::are_of(const Array& tensor) {
  const Owners& owners = owners_of(tensor);
  if (owners.replica(tensor).count > 1) replicated_at = owners.range(tensor).begin;
}

void Blocks::rehearse(const Rows& rows, Rule rule) {
  if (Run::any()) fail("{}: a rule cannot run inside a checkpoint", op_);
  const RngState generators = get_rng_state();
  const std::int64_t length = rows.arrays.front().size();
  const std::int64_t most = block_length(rows);
  const Scoped drawing(stand_in_generator(), rows.replicated_at ? &rehearsed_ : nullptr);
  bool depends_on_values = false;
  const auto try_on = [&](Range elements) {
    each_block(rows, elements, most, 0, [&](std::span<const Array> block) {
      RuleWatcher watcher(op_, block);
      rule(block);
      depends_on_values = depends_on_values || watcher.depends_on_values;
    });
  };
  // Unless the values matter, one block stands for all of its length.
  const std::int64_t first_end = std::min(length, most);
  const std::int64_t last_begin = std::max(first_end, length - length % most);
  try_on({0, first_end});
  try_on({last_begin, length});
  if (depends_on_values) try_on({first_end, last_begin});
  set_rng_state(generators);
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
  const Scoped drawing(stand_in_generator(), rows.replicated_at ? &common : nullptr);
  each_block(rows, all_of(rows), block_length(rows), rows.targets, rule);
}

void Blocks::perform_trusted(const Rows& rows, Rule rule) {
  const std::int64_t most = block_length(rows.arrays.front().device());
  each_block(rows, all_of(rows), most, rows.arrays.size(), rule);
}

void Blocks::reserve(std::int64_t length, DType dtype, Device device) {
  const std::int64_t most = block_length(device);
  recycler_.run([&] {
    for (const std::int64_t size : {std::min(length, most), length % most}) {
      Array::empty(op_, size, dtype, device);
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
        block.push_back(block.size() < in_place ? part : copied(part, part.dtype()));
      }
      rule(block);
    }
  });
}

}  // namespace shardgrad::detail
