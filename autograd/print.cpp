#include "shardgrad/autograd/print.h"

#include <algorithm>
#include <cmath>
#include <ostream>

#include "shardgrad/autograd/anomaly.h"
#include "shardgrad/autograd/ops/join.h"
#include "shardgrad/runtime/numbers/classify.h"
#include "shardgrad/runtime/reporting/fail.h"

namespace shardgrad {

using detail::text;

namespace {

constexpr std::int64_t kMostElements = 1000;
constexpr std::int64_t kEdge = 3;
constexpr std::size_t kLineWidth = 80;
constexpr std::string_view kOpening = "tensor(";

/// One notation for all the values: whole, fixed or, for a wide range, scientific.
std::vector<std::string> real_words(const std::vector<double>& values) {
  double smallest = INFINITY;
  double largest = 0;
  bool whole = true;
  for (const double value : values) {
    if (!detail::is_finite(value) || value == 0) continue;
    smallest = std::min(smallest, std::abs(value));
    largest = std::max(largest, std::abs(value));
    whole = whole && value == std::trunc(value);
  }
  const bool scientific =
      largest > 1e8 || (!whole && (smallest < 1e-4 || largest > 1e4 * smallest));
  std::vector<std::string> words;
  words.reserve(values.size());
  for (const double value : values) {
    words.push_back(detail::is_nan(value)        ? "nan"
                    : detail::is_infinite(value) ? text("{}", value)
                    : scientific                 ? text("{:.4e}", value)
                    : whole                      ? text("{:.0f}.", value)
                                                 : text("{:.4f}", value));
  }
  return words;
}

/// The elements, all of one width.
std::vector<std::string> words_of(const Tensor& x) {
  std::vector<std::string> words;
  if (is_floating(x.dtype())) {
    words = real_words(x.to_vector<double>());
  } else {
    for (const std::int64_t value : x.to_vector<std::int64_t>()) {
      words.push_back(x.dtype() == DType::Bool ? text("{}", value != 0) : text("{}", value));
    }
  }
  std::size_t width = 0;
  for (const std::string& word : words) width = std::max(width, word.size());
  for (std::string& word : words) word.insert(0, width - word.size(), ' ');
  return words;
}

/// Lays out the words of `shown`, which is `shape` but for the middles that were left out.
struct Layout {
  void write(std::size_t dim) {
    if (dim == shape.size()) {
      out += words[next++];
      return;
    }
    out += '[';
    for (std::int64_t i = 0; i < shown[dim]; ++i) {
      if (i > 0) separate(dim);
      if (i == kEdge && shown[dim] < shape[dim]) {
        out += "...";
        separate(dim);
      }
      write(dim + 1);
    }
    out += ']';
  }

  void separate(std::size_t dim) {
    out += ',';
    const std::size_t column = out.size() - (out.rfind('\n') + 1);
    const std::size_t inner = shape.size() - 1 - dim;
    if (inner == 0 && column + words[0].size() + 2 <= kLineWidth) {
      out += ' ';
    } else {
      out.append(std::max<std::size_t>(inner, 1), '\n').append(kOpening.size() + dim + 1, ' ');
    }
  }

  Dims shape, shown;
  std::vector<std::string> words;
  std::size_t next = 0;
  std::string out{kOpening};
};

}  // namespace

std::string to_string(const Tensor& tensor) {
  if (!tensor.defined()) return "tensor(undefined)";
  const DetectAnomaly unchecked(false);
  Tensor shown = tensor.detach();
  for (std::int64_t dim = 0; dim < tensor.dim() && tensor.numel() > kMostElements; ++dim) {
    if (shown.size(dim) <= 2 * kEdge) continue;
    shown = cat({shown.slice(dim, 0, kEdge), shown.slice(dim, -kEdge)}, dim);
  }
  Layout layout{tensor.shape(), shown.shape(), words_of(shown)};
  std::string& out = layout.out;
  if (tensor.numel() == 0) {
    out += "[]";
  } else {
    layout.write(0);
  }
  if (tensor.numel() == 0 || layout.shown != layout.shape) out += text(", shape={}", layout.shape);
  out += text(", dtype={}", tensor.dtype());
  if (tensor.device() != Device::cpu()) out += text(", device={}", tensor.device());
  if (tensor.is_sharded()) out += ", sharded";
  if (tensor.requires_grad()) out += ", requires_grad";
  return out + ')';
}

std::ostream& operator<<(std::ostream& out, const Tensor& tensor) {
  return out << to_string(tensor);
}

std::ostream& operator<<(std::ostream& out, DType dtype) { return out << to_string(dtype); }

std::ostream& operator<<(std::ostream& out, Device device) { return out << to_string(device); }

}  // namespace shardgrad
