#include "shardgrad/nn/models/networks/layout.h"

#include <algorithm>
#include <utility>

#include "shardgrad/autograd/ops/arithmetic.h"
#include "shardgrad/autograd/ops/compare.h"
#include "shardgrad/autograd/ops/create.h"
#include "shardgrad/autograd/ops/index.h"
#include "shardgrad/runtime/reporting/fail.h"

namespace shardgrad::detail {

Tensor FirstTokens::operator()(const Tensor& all) const {
  if (indices.defined()) return all.flatten(0, 1).index_select(0, indices).unsqueeze(1);
  return marks.defined() ? where(marks, all, 0).sum(1, true) : all.slice(1, 0, 1);
}

void check_ids_fit(const char* op, const char* name, const Tensor& ids, const Tensor& input) {
  if (!ids.defined()) return;
  const bool fits =
      ids.shape() == Dims{input.size(0), input.size(1)} || ids.shape() == Dims{1, input.size(1)};
  if (fits && ids.dtype() == DType::Int64) return;
  fail("{}: the {} are {} of {}, and must be int64 of [{}, {}]", op, name, ids.dtype(), ids.shape(),
       input.size(0), input.size(1));
}

BatchLayout::BatchLayout(const char* op, const Tensor& input, const Tensor& attention_mask,
                         Tensor position_ids, const Ranks& team, Tensor labels)
    : op_(op),
      rows_(input.size(0)),
      length_(input.size(1)),
      device_(input.device()),
      labels_(std::move(labels)) {
  if (attention_mask.defined()) {
    if (attention_mask.shape() != Dims{rows_, length_}) {
      fail("{}: the attention mask is {}, and the input has [{}, {}] positions", op,
           attention_mask.shape(), rows_, length_);
    }
    keys = attention_mask.dtype() == DType::Bool ? attention_mask : attention_mask != 0;
  }
  check_ids_fit(op, "position_ids", position_ids, input);
  const SharedRows shared = SharedRows::join(op, team, input, {&keys, &position_ids, &labels_});
  team_ = shared.team;
  length_ = shared.length;
  own_ = shared.own;
  if (keys.defined()) keys = keys.unsqueeze(1).unsqueeze(1);
  if (!position_ids.defined()) return;
  places_ = position_ids.expand({rows_, length_}).to_vector<std::int64_t>();
  find_documents(keys.defined() ? keys.to_vector<bool>() : std::vector<bool>(places_.size(), true));
}

// Padding starts nothing, whatever its place is said to be.
void BatchLayout::find_documents(const std::vector<bool>& shown) {
  documents_.reserve(places_.size());
  for (std::int64_t row = 0; row < rows_; ++row) {
    starts_.emplace_back(row, 0);
    bool begun = false;
    for (std::int64_t position = 0; position < length_; ++position) {
      const std::size_t i = documents_.size();
      if (!shown[i]) {
        places_[i] = 0;
      } else if (!std::exchange(begun, true)) {
        starts_.back().second = position;
      } else if (places_[i] == 0) {
        starts_.emplace_back(row, position);
      }
      documents_.push_back(std::ssize(starts_) - 1);
    }
  }
}

Tensor BatchLayout::on(Device device, const std::vector<std::int64_t>& by_position) const {
  return from_vector(by_position, {rows_, length_}, {.device = device});
}

Tensor BatchLayout::own(const Tensor& all, std::int64_t dim) const {
  return team_.size() > 1 && all.defined() ? all.slice(dim, own_.begin, own_.end) : all;
}

Tensor BatchLayout::next_labels() const {
  constexpr std::int64_t kIgnored = -100;
  Tensor next = labels_.slice(1, 1);
  if (keys.defined()) {
    next = where(arange(length_ - 1, {.device = device_}) < leading_padding(), kIgnored, next);
  }
  if (std::ssize(starts_) <= rows_) return next;
  const Tensor numbers = on(device_, documents_);
  return where(numbers.slice(1, 1) != numbers.slice(1, 0, -1), kIgnored, next);
}

void BatchLayout::drop_last_inputs() {
  if (keys.defined()) keys = keys.slice(3, 0, -1);
  std::size_t kept = 0;
  for (std::size_t i = 0; i < places_.size(); ++i) {
    if ((i + 1) % length_ == 0) continue;
    places_[kept] = documents_[i] == documents_[i + 1] ? places_[i] : 0;
    documents_[kept++] = documents_[i];
  }
  places_.resize(kept);
  documents_.resize(kept);
  --length_;
  own_ = {std::min(own_.begin, length_), std::min(own_.end, length_)};
}

void BatchLayout::check_context(std::int64_t context) const {
  if (length_ < 1 || (!is_given() && rows_ > 0 && length_ > context)) {
    fail("{}: the input has {} positions, and the model takes from 1 to {}", op_, length_, context);
  }
  for (const std::int64_t place : places_) {
    if (place >= 0 && place < context) continue;
    fail("{}: the position_ids have {}, and the model takes from 0 to {}", op_, place, context - 1);
  }
}

bool BatchLayout::has_only_short_documents() const {
  return std::ssize(starts_) > rows_ && *std::max_element(places_.begin(), places_.end()) <= 1;
}

bool BatchLayout::starts_at_zero() const {
  return std::all_of(starts_.begin(), starts_.end(), [&](const auto& start) {
    return places_[start.first * length_ + start.second] == 0;
  });
}

Tensor BatchLayout::places() const {
  if (is_given()) return own(on(device_, places_), 1);
  const Tensor all = arange(own_.begin, own_.end, 1, {.device = device_});
  return keys.defined() ? maximum(all - leading_padding(), 0) : all;
}

std::vector<std::int64_t> BatchLayout::extents() const {
  std::vector<std::int64_t> by_document(starts_.size());
  for (std::size_t i = 0; i < places_.size(); ++i) {
    by_document[documents_[i]] = std::max(by_document[documents_[i]], places_[i] + 1);
  }
  std::vector<std::int64_t> all;
  for (std::size_t row = 0; row < documents_.size(); row += length_) {
    for (std::int64_t i = own_.begin; i < own_.end; ++i) {
      all.push_back(by_document[documents_[row + i]]);
    }
  }
  return all;
}

Tensor BatchLayout::leading_padding() const {
  if (!keys.defined()) return full({}, 0, {.device = device_});
  return keys.flatten(1).to(DType::Int64).argmax(1).unsqueeze(1);
}

AttentionOptions BatchLayout::sight() const {
  return {
      .attn_mask = own(keys, 3),
      .segment_ids = std::ssize(starts_) > rows_ ? own(on(Device::cpu(), documents_), 1) : Tensor(),
      .across = team_};
}

FirstTokens BatchLayout::first_tokens() const {
  if (std::ssize(starts_) > rows_) {
    std::vector<std::int64_t> indices;
    indices.reserve(starts_.size());
    for (const auto& [row, position] : starts_) indices.push_back(row * length_ + position);
    return {.indices = from_vector(indices, indices.size(), {.device = device_})};
  }
  if (!keys.defined()) return {};
  return {.marks = (leading_padding() == arange(length_, {.device = device_})).unsqueeze(2)};
}

Tensor BatchLayout::sum_by_document(const Tensor& numbers) const {
  const auto of_all = [&](const Tensor& sums) {
    return team_.size() > 1 ? team_.all_reduce(sums) : sums;
  };
  if (std::ssize(starts_) <= rows_) return of_all(numbers.sum(1));
  const Tensor sums = zeros(starts_.size(), {.dtype = numbers.dtype(), .device = device_});
  return of_all(index_add(sums, 0, own(on(device_, documents_), 1).flatten(), numbers.flatten()));
}

}  // namespace shardgrad::detail
