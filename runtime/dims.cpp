#include "shardgrad/runtime/dims.h"

#include <algorithm>
#include <ostream>

#include "shardgrad/runtime/reporting/fail.h"

namespace shardgrad {

void Dims::insert(std::size_t i, std::int64_t value) {
  if (i > size_) detail::fail("insert: there is no position {} in {}", i, *this);
  push_back(value);
  std::rotate(values_.data() + i, values_.data() + size_ - 1, values_.data() + size_);
}

void Dims::erase(std::size_t i) {
  if (i >= size_) detail::fail("erase: there is no position {} in {}", i, *this);
  std::copy(values_.data() + i + 1, values_.data() + size_, values_.data() + i);
  --size_;
}

void Dims::overflow() const {
  detail::fail("a tensor has at most {} dimensions, and {} cannot take another", kCapacity, *this);
}

std::string to_string(const Dims& dims) {
  std::string out = "[";
  for (const std::int64_t value : dims) out += (out.size() > 1 ? ", " : "") + std::to_string(value);
  return out + "]";
}

std::ostream& operator<<(std::ostream& out, const Dims& dims) { return out << to_string(dims); }

}  // namespace shardgrad
