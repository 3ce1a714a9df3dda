#include "shardgrad/autograd/ops/attention/across.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <utility>

#include "shardgrad/autograd/collectives/exchange.h"
#include "shardgrad/autograd/ops/attention/division.h"
#include "shardgrad/autograd/ops/view.h"
#include "shardgrad/runtime/reporting/fail.h"

namespace shardgrad::detail {
namespace {

/// What the ranks of a team have told each other of their runs.
struct SharedSequence {
  std::vector<Range> queries, keys;
  /// Of [batch, all positions].
  std::vector<std::int64_t> segment_ids;
  bool mask_varies = false;
};

Meeting meeting_for_attention(const Peers& peers, const std::vector<Tensor>& operands,
                              const AttentionOptions& options) {
  const Tensor &q = operands[0], &v = operands[2], &mask = operands[3];
  Digest rest;
  rest.add(Dims{q.size(3), v.size(3), static_cast<std::int64_t>(q.dtype()), options.is_causal,
                options.sliding_window.value_or(0), options.segment_ids.defined()});
  rest.add(std::bit_cast<std::uint64_t>(options.scale.value_or(NAN)))
      .add(std::bit_cast<std::uint64_t>(options.dropout_p));
  if (mask.defined()) {
    rest.add(subshape(mask.shape(), 0, 3)).add(static_cast<std::uint64_t>(mask.dtype()));
  }
  Meeting meeting = peers.among(Meeting(kAttention));
  meeting.with("batch", static_cast<double>(q.size(0)))
      .with("heads", static_cast<double>(q.size(1)));
  return meeting.with("key heads", static_cast<double>(v.size(1)))
      .with("widths, dtype, options and mask", rest);
}

// A rank tells its two lengths, whether its mask varies, and then each stretch of equal ids in
// turn.
SharedSequence learn_sequence(const Peers& peers, const std::vector<Tensor>& operands,
                              const std::vector<std::int64_t>& ids,
                              const AttentionOptions& options) {
  constexpr std::size_t kFirstId = 3;
  std::vector<std::int64_t> own{operands[0].size(2), operands[1].size(2),
                                is_differentiated(operands[3])};
  for (const std::int64_t id : ids) {
    if (own.size() == kFirstId || own[own.size() - 2] != id) own.insert(own.end(), {id, 0});
    ++own.back();
  }
  const std::vector<std::vector<std::int64_t>> told =
      peers.gather_numbers(meeting_for_attention(peers, operands, options), own);

  SharedSequence sequence;
  std::vector<std::int64_t> queries, keys;
  for (const std::vector<std::int64_t>& numbers : told) {
    queries.push_back(numbers[0]);
    keys.push_back(numbers[1]);
    sequence.mask_varies = sequence.mask_varies || numbers[2] != 0;
  }
  sequence.queries = runs_of_lengths(queries);
  sequence.keys = runs_of_lengths(keys);
  if (!options.segment_ids.defined()) return sequence;

  const std::int64_t length = sequence.queries.back().end;
  sequence.segment_ids.resize(operands[0].size(0) * length);
  for (std::size_t place = 0; place < told.size(); ++place) {
    const Range run = sequence.queries[place];
    std::int64_t done = 0;
    for (auto stretch = told[place].begin() + kFirstId; stretch != told[place].end();
         stretch += 2) {
      for (const std::int64_t end = done + stretch[1]; done < end; ++done) {
        sequence.segment_ids[done / run.size() * length + run.begin + done % run.size()] =
            stretch[0];
      }
    }
  }
  return sequence;
}

/// For x of [batch, positions, heads, width]: from runs of all heads to those of each portion.
Passage to_portions(const Tensor& x, const std::vector<Range>& runs,
                    const std::vector<AttentionPortion>& portions, bool by_key) {
  Passage passage{.from = {}, .to = {}, .to_tiles = !by_key};
  const Range rows{0, x.size(0)}, width{0, x.size(3)};
  for (std::size_t place = 0; place < runs.size(); ++place) {
    const AttentionPortion& portion = portions[place];
    passage.from.push_back({rows, runs[place], {0, x.size(2)}, width});
    passage.to.push_back({rows, by_key ? portion.keys : portion.queries,
                          by_key ? portion.key_heads : portion.heads, width});
  }
  return passage;
}

/// The same for a mask, which stays as small as it is.
Passage mask_to_portions(const Tensor& mask, const SharedSequence& sequence,
                         const std::vector<AttentionPortion>& portions) {
  Passage passage{.from = {}, .to = {}, .to_tiles = false, .constant = !sequence.mask_varies};
  const auto unless_one = [&](std::int64_t dim, Range part) {
    return mask.size(dim) == 1 ? Range{0, 1} : part;
  };
  const Range rows{0, mask.size(0)};
  for (std::size_t place = 0; place < portions.size(); ++place) {
    const AttentionPortion& portion = portions[place];
    passage.from.push_back({rows, {0, mask.size(1)}, {0, mask.size(2)}, sequence.keys[place]});
    passage.to.push_back(
        {rows, unless_one(1, portion.heads), unless_one(2, portion.queries), portion.keys});
  }
  return passage;
}

Dims with_positions(Dims shape, const std::vector<Range>& runs) {
  shape[2] = runs.back().end;
  return shape;
}

}  // namespace

Tensor attend_across(const std::vector<Tensor>& operands,
                     const std::vector<std::int64_t>& segment_ids,
                     const AttentionOptions& options) {
  const Peers peers = Peers::repeating(options.across);
  const SharedSequence sequence = learn_sequence(peers, operands, segment_ids, options);
  AttentionPlan whole =
      AttentionPlan::of(with_positions(operands[0].shape(), sequence.queries),
                        with_positions(operands[1].shape(), sequence.keys), options);
  whole.confine(sequence.segment_ids);
  const std::vector<AttentionPortion> portions =
      divide_attention(whole, operands[1].size(1), peers.team.size);

  std::vector<Tensor> parts;
  std::vector<Passage> passages;
  for (std::size_t i = 0; i < 3; ++i) {
    parts.push_back(transpose(operands[i], 1, 2));
    passages.push_back(
        to_portions(parts[i], i == 0 ? sequence.queries : sequence.keys, portions, i > 0));
  }
  if (const Tensor& mask = operands[3]; mask.defined()) {
    if (mask.size(2) != 1 && mask.size(2) != whole.queries) {
      fail(
          "{}: the mask has {} rows, and the team {} queries; give each rank all rows, and the "
          "columns of its own keys",
          kAttention, mask.size(2), whole.queries);
    }
    parts.push_back(expand(mask, {mask.size(0), mask.size(1), mask.size(2), operands[1].size(2)}));
    passages.push_back(mask_to_portions(mask, sequence, portions));
  }
  parts = exchange(peers, Meeting("the operands of attention"), parts, passages);
  parts.resize(4);
  for (std::size_t i = 0; i < 3; ++i) parts[i] = transpose(parts[i], 1, 2);

  const AttentionPortion& own = portions[peers.place()];
  const Tensor out =
      transpose(fused_attention({whole.part(own.heads.size(), own.queries, own.keys), true},
                                std::exchange(parts, {})),
                1, 2);
  Passage back = std::move(passages[0]);
  std::swap(back.from, back.to);
  for (std::vector<Box>* boxes : {&back.from, &back.to}) {
    for (Box& box : *boxes) box[3] = {0, out.size(3)};
  }
  return transpose(exchange(peers, Meeting("the result of attention"), {out}, {back})[0], 1, 2);
}

}  // namespace shardgrad::detail
