#pragma once

#include <span>
#include <vector>

#include "shardgrad/nn/models/layers/attention.h"
#include "shardgrad/nn/models/networks/shared_rows.h"

namespace shardgrad::detail {

/// Picks the first token of each document: from [batch, positions, width] to [documents, 1, width].
struct FirstTokens {
  Tensor operator()(const Tensor& all) const;

  /// Of rows with padding, [batch, positions, 1]: true at that token.
  Tensor marks{};
  /// Of packed rows: its index among all positions.
  Tensor indices{};
};

/// How the positions of a batch make up documents. A row is one, unless `position_ids` start again.
///
/// If a team shares the rows, its arguments and its results are this rank's run of positions,
/// though it knows all.
class BatchLayout {
 public:
  /// For an input of [batch, positions, ...], and any labels of that shape. Errors name `op`.
  BatchLayout(const char* op, const Tensor& input, const Tensor& attention_mask,
              Tensor position_ids, const Ranks& team = {}, Tensor labels = {});

  /// The labels that all positions but the last predict, on whichever rank: no document's first
  /// token is among them.
  Tensor next_labels() const;
  /// Drops the last position. The last token of any other document no longer needs a place either.
  void drop_last_inputs();
  /// Throws unless every place is below `context`.
  void check_context(std::int64_t context) const;

  const char* op() const { return op_; }
  const Ranks& team() const { return team_; }
  /// How many positions a whole row has, and which are this rank's.
  std::int64_t length() const { return length_; }
  Range own() const { return own_; }
  /// This rank's run of a tensor that has all positions along `dim`.
  Tensor own(const Tensor& all, std::int64_t dim) const;
  /// Whether there are `position_ids`.
  bool is_given() const { return !places_.empty(); }
  /// Whether the rows are packed with documents whose places are all 0 or 1.
  bool has_only_short_documents() const;
  /// Whether each document starts at place 0.
  bool starts_at_zero() const;
  /// Where in its document each position lies: [batch, positions], or [positions] for all rows.
  Tensor places() const;
  /// For each position, one more than its document's highest place. None without `position_ids`.
  std::vector<std::int64_t> extents() const;
  /// How much padding comes before each row's text: [batch, 1], or one 0 for all.
  Tensor leading_padding() const;
  /// The mask and the segments, for a block to complete.
  AttentionOptions sight() const;
  FirstTokens first_tokens() const;
  /// From numbers of [batch, positions] to each document's sum of them, over all the team.
  Tensor sum_by_document(const Tensor& numbers) const;
  /// The cache of a block, or null.
  KvCache* cache(std::size_t block) const { return caches.empty() ? nullptr : &caches[block]; }

  /// Which keys attention sees, [batch, 1, 1, keys], or undefined for all.
  Tensor keys;
  /// What each block has seen before these positions, while generating.
  std::span<KvCache> caches;
  /// BERT's, [batch, positions], or undefined for zeros.
  Tensor token_types;

 private:
  void find_documents(const std::vector<bool>& shown);
  Tensor on(Device device, const std::vector<std::int64_t>& by_position) const;

  const char* op_;
  std::int64_t rows_, length_;
  Device device_;
  Ranks team_;
  Range own_;
  Tensor labels_;
  /// With `position_ids`, the place and the document's number of each position, row by row.
  std::vector<std::int64_t> places_, documents_;
  /// The row and the position of each of those documents' first tokens.
  std::vector<std::pair<std::int64_t, std::int64_t>> starts_;
};

/// Throws unless a tensor is undefined, or is int64 of [batch, positions] or of [1, positions].
void check_ids_fit(const char* op, const char* name, const Tensor& ids, const Tensor& input);

}  // namespace shardgrad::detail
