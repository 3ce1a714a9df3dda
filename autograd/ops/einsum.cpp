#include "shardgrad/autograd/ops/einsum.h"

#include <algorithm>

#include "shardgrad/autograd/engine/tensor_impl.h"
#include "shardgrad/autograd/ops/arithmetic.h"
#include "shardgrad/autograd/ops/matmul.h"
#include "shardgrad/autograd/ops/parts/equation.h"
#include "shardgrad/autograd/ops/rearrange.h"
#include "shardgrad/autograd/ops/reduce.h"
#include "shardgrad/autograd/ops/view.h"
#include "shardgrad/runtime/reporting/fail.h"

namespace shardgrad {

using namespace detail;

namespace {

constexpr std::size_t kMostOperands = 64;

/// Those of `labels` that are among `others`, or if not `among` those that are not.
std::string only(std::string labels, const std::string& others, bool among = true) {
  std::erase_if(labels,
                [&](char label) { return (others.find(label) != std::string::npos) != among; });
  return labels;
}

/// A tensor with a label for each dimension.
struct Term {
  Tensor tensor;
  std::string labels;

  Dims places(const std::string& of) const {
    Dims dims;
    for (const char label : of) dims.push_back(static_cast<std::int64_t>(labels.find(label)));
    return dims;
  }

  /// Sums over all other labels.
  void keep(const std::string& wanted) {
    const Dims others = places(only(labels, wanted, false));
    if (!others.empty()) tensor = sum(tensor, others);
    labels = only(labels, wanted);
  }
};

/// Multiplies terms until one is left.
class Contraction {
 public:
  Contraction(const Equation& equation, const std::vector<Tensor>& operands) : equation_(equation) {
    for (std::size_t i = 0; i < operands.size(); ++i) add({operands[i], equation.operands[i]});
    for (std::size_t i = 0; i < terms_.size(); ++i) terms_[i].keep(needed_beyond(i, i));
  }

  Tensor result() {
    while (terms_.size() > 1) multiply_cheapest_pair();
    const Term& last = terms_.front();
    return reshape(permute(last.tensor, last.places(only(equation_.result, last.labels))),
                   shape_of(equation_.result));
  }

 private:
  /// Takes a term's diagonals, and drops its dimensions of size 1.
  void add(Term term) {
    for (std::size_t dim = 0; dim < term.labels.size();) {
      const char label = term.labels[dim];
      const std::size_t again = term.labels.rfind(label);
      if (again == dim) {
        ++dim;
        continue;
      }
      term.tensor = diagonal(term.tensor, 0, static_cast<std::int64_t>(dim),
                             static_cast<std::int64_t>(again));
      term.labels.erase(again, 1).erase(dim, 1) += label;
    }
    std::string labels;
    for (std::size_t dim = 0; dim < term.labels.size(); ++dim) {
      if (term.tensor.shape()[dim] != 1) labels += term.labels[dim];
    }
    terms_.push_back({squeeze(term.tensor), labels});
  }

  /// The labels of the result and of all terms but two.
  std::string needed_beyond(std::size_t a, std::size_t b) const {
    std::string labels = equation_.result;
    for (std::size_t i = 0; i < terms_.size(); ++i) {
      if (i != a && i != b) labels += terms_[i].labels;
    }
    return labels;
  }

  Dims shape_of(const std::string& labels) const {
    if (labels.size() > Dims::kCapacity) {
      fail("einsum: a product on the way has more than {} dimensions", Dims::kCapacity);
    }
    Dims shape;
    for (const char label : labels) shape.push_back(equation_.sizes.at(label));
    return shape;
  }

  double elements_of_product(std::size_t a, std::size_t b) const {
    const std::string both = terms_[a].labels + only(terms_[b].labels, terms_[a].labels, false);
    double elements = 1;
    for (const char label : only(both, needed_beyond(a, b))) {
      elements *= static_cast<double>(equation_.sizes.at(label));
    }
    return elements;
  }

  void multiply_cheapest_pair() {
    std::tuple best{elements_of_product(0, 1), std::size_t{0}, std::size_t{1}};
    for (std::size_t b = 2; b < terms_.size(); ++b) {
      for (std::size_t a = 0; a < b; ++a) best = std::min(best, {elements_of_product(a, b), a, b});
    }
    const auto [elements, a, b] = best;
    terms_[a] = product(terms_[a], terms_[b], needed_beyond(a, b));
    terms_.erase(terms_.begin() + static_cast<std::ptrdiff_t>(b));
  }

  Term product(const Term& a, const Term& b, const std::string& needed) const {
    const std::string shared = only(a.labels, b.labels);
    const std::string batch = only(shared, needed);
    const std::string summed = only(shared, needed, false);
    const std::string rows = only(a.labels, shared, false);
    const std::string columns = only(b.labels, shared, false);
    const auto matrices = [&](const Term& term, const std::string& down,
                              const std::string& across) {
      Dims shape{count(shape_of(down)), count(shape_of(across))};
      if (!batch.empty()) shape.insert(0, count(shape_of(batch)));
      return reshape(permute(term.tensor, term.places(batch + down + across)), shape);
    };
    const std::string labels = batch + rows + columns;
    const Dims shape = shape_of(labels);
    const Tensor left = matrices(a, rows, summed);
    const Tensor right = matrices(b, summed, columns);
    if (summed.empty()) return {reshape(left * right, shape), labels};
    // A batch of inner products would be a call of BLAS for each.
    const bool dots = rows.empty() && columns.empty() && !batch.empty();
    return {reshape(dots ? sum(left * transpose(right, 1, 2), -1) : matmul(left, right), shape),
            labels};
  }

  const Equation& equation_;
  std::vector<Term> terms_;
};

}  // namespace

Tensor einsum(std::string_view equation, const std::vector<Tensor>& operands) {
  if (operands.size() > kMostOperands) {
    fail("einsum: {} operands are more than {}", operands.size(), kMostOperands);
  }
  std::vector<Dims> shapes;
  for (const Tensor& operand : operands) {
    shapes.push_back(floating_array_of("einsum", operand).shape);
    if (operand.dtype() != operands.front().dtype()) {
      fail("einsum: its operands are {} and {}; convert one with to(dtype)",
           operands.front().dtype(), operand.dtype());
    }
  }
  const Equation parsed(equation, shapes);
  return Contraction(parsed, operands).result();
}

}  // namespace shardgrad
