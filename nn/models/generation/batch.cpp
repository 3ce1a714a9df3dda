#include "shardgrad/nn/models/generation/batch.h"

#include <algorithm>

#include "shardgrad/autograd/ops/compare.h"
#include "shardgrad/autograd/ops/create.h"

namespace shardgrad::detail {

CachedBatch::CachedBatch(const Decoder& decoder,
                         const std::vector<std::span<const std::int64_t>>& texts)
    : decoder_(decoder), caches_(decoder.config().num_hidden_layers) {
  const NoGrad unrecorded;
  Ids tokens, places, lasts;
  for (const std::span<const std::int64_t> ids : texts) {
    tokens.insert(tokens.end(), ids.begin(), ids.end());
    for (std::int64_t place = 0; place < std::ssize(ids); ++place) places.push_back(place);
    lengths_.push_back(std::ssize(ids));
    lasts.push_back(std::ssize(tokens) - 1);
  }
  const Tensor hidden = read(tokens, places, {1, std::ssize(tokens)}, {})[0];
  logits_ = decoder.head()(hidden.index_select(0, on_device(lasts, lasts.size())));
  if (texts.size() == 1) return;

  const std::int64_t longest = *std::max_element(lengths_.begin(), lengths_.end());
  Ids sources;
  for (std::size_t row = 0; row < texts.size(); ++row) {
    for (std::int64_t back = longest - 1; back >= 0; --back) {
      sources.push_back(lasts[row] - std::min(back, lengths_[row] - 1));
    }
  }
  const Tensor index = on_device(sources, {std::ssize(texts), longest});
  for (KvCache& cache : caches_) cache.unpack(index);
}

void CachedBatch::advance(const Ids& rows, const Ids& tokens) {
  const NoGrad unrecorded;
  if (rows.size() < lengths_.size()) {
    const Tensor index = on_device(rows, rows.size());
    for (KvCache& cache : caches_) cache.keep(index);
  }
  Ids places, paddings;
  for (const std::int64_t row : rows) {
    places.push_back(lengths_[row]);
    paddings.push_back(caches_[0].length() - lengths_[row]);
  }
  Tensor keys;
  if (*std::max_element(paddings.begin(), paddings.end()) > 0) {
    keys = arange(caches_[0].length() + 1, {.device = decoder_.device()}) >=
           on_device(paddings, {std::ssize(rows), 1, 1, 1});
  }
  logits_ = decoder_.head()(read(tokens, places, {std::ssize(rows), 1}, keys).select(1, 0));
  lengths_ = std::move(places);
  for (std::int64_t& length : lengths_) ++length;
}

Tensor CachedBatch::on_device(const Ids& values, const Dims& shape) const {
  return from_vector(values, shape, {.device = decoder_.device()});
}

Tensor CachedBatch::read(const Ids& tokens, const Ids& places, const Dims& shape,
                         const Tensor& keys) {
  const Tensor input = on_device(tokens, shape);
  BatchLayout layout("generate", input, {}, from_vector(places, shape, {.device = Device::cpu()}));
  layout.keys = keys;
  layout.caches = caches_;
  return decoder_.hidden(input, layout, nullptr);
}

}  // namespace shardgrad::detail
