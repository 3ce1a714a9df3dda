#include "shardgrad/autograd/ops/parts/equation.h"

#include <algorithm>

#include "shardgrad/runtime/reporting/fail.h"

namespace shardgrad::detail {
namespace {

constexpr std::string_view kDots = "...";

bool is_letter(char c) { return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z'); }

std::string digits(std::size_t count) {
  std::string labels;
  while (count-- > 0) labels += static_cast<char>('0' + count);
  return labels;
}

/// A term, with `dots` in place of its "...".
std::string labels_of(std::string term, std::string_view dots) {
  const std::size_t place = term.find(kDots);
  if (place != std::string::npos) term.erase(place, kDots.size());
  if (!std::all_of(term.begin(), term.end(), is_letter)) {
    fail("einsum: '{}' has more than letters from a to Z and one '...'", term);
  }
  return place != std::string::npos ? term.insert(place, dots) : term;
}

std::vector<std::string> terms_of(std::string_view inputs) {
  std::vector<std::string> terms(1);
  for (const char c : inputs) {
    if (c == ',') {
      terms.emplace_back();
    } else {
      terms.back() += c;
    }
  }
  return terms;
}

}  // namespace

Equation::Equation(std::string_view text, const std::vector<Dims>& shapes) {
  std::string tight(text);
  std::erase(tight, ' ');
  const std::size_t arrow = tight.find("->");
  const std::vector<std::string> terms = terms_of(std::string_view(tight).substr(0, arrow));
  if (terms.size() != shapes.size()) {
    fail("einsum: '{}' is for {} operands, not {}", text, terms.size(), shapes.size());
  }

  std::size_t most_dots = 0;
  std::map<char, int> uses;
  for (std::size_t i = 0; i < terms.size(); ++i) {
    const Dims& shape = shapes[i];
    const std::size_t dots = shape.size() - std::min(shape.size(), labels_of(terms[i], "").size());
    const std::string& labels = operands.emplace_back(labels_of(terms[i], digits(dots)));
    if (labels.size() != shape.size()) {
      fail("einsum: '{}' does not fit operand {}, of shape {}", terms[i], i, shape);
    }
    most_dots = std::max(most_dots, dots);
    for (std::size_t dim = 0; dim < shape.size(); ++dim) {
      const char label = labels[dim];
      std::int64_t& size = sizes.try_emplace(label, 1).first->second;
      const bool broadcasts = size == 1 || shape[dim] == 1 || size == shape[dim];
      if (!broadcasts || shape[dim] != shape[labels.find(label)]) {
        fail("einsum: in '{}', '{}' is {} long in operand {}, of shape {}, and {} elsewhere", text,
             is_letter(label) ? std::string_view(&label, 1) : kDots, shape[dim], i, shape,
             broadcasts ? shape[labels.find(label)] : size);
      }
      if (size == 1) size = shape[dim];
      ++uses[label];
    }
  }

  if (arrow != std::string::npos) {
    result = labels_of(tight.substr(arrow + 2), digits(most_dots));
  } else {
    result = digits(most_dots);
    for (const auto& [label, count] : uses) {
      if (count == 1 && is_letter(label)) result += label;
    }
  }
  for (const char label : result) {
    if (!sizes.contains(label) || result.find(label) != result.rfind(label)) {
      fail("einsum: the result of '{}' has '{}' twice, or no operand has it", text, label);
    }
  }
  if (result.size() > Dims::kCapacity) {
    fail("einsum: the result of '{}' has more than {} dimensions", text, Dims::kCapacity);
  }
}

}  // namespace shardgrad::detail
