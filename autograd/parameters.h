#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <utility>

#include "shardgrad/autograd/tensor.h"

namespace shardgrad {

namespace detail {
struct MoreNames;
}

/// Named tensors in order: a model's parameters, or anything of their shapes.
///
///     sg::Parameters p{{"w", w}, {"b", b}};
///     for (auto& [name, tensor] : p) ...
///     sg::Parameters average = p.clone();
///     average.lerp_(p, 0.01);
///
/// Copies share their tensors. The algebra below treats all of them as one long vector, in which
/// an undefined tensor counts as zeros. On sharded tensors it is a meeting, gathers nothing, and
/// gives sharded results. Its writes, like an optimizer's, are not recorded.
class Parameters {
 public:
  /// A name and its tensor.
  using Entry = std::pair<std::string, Tensor>;

  /// None.
  Parameters() = default;
  /// Names must differ. A tensor that comes twice is tied, and is kept under its first name.
  /// `load` knows it by the others too.
  Parameters(std::initializer_list<Entry> entries) : Parameters(std::vector(entries)) {}
  /// The same from a vector.
  explicit Parameters(std::vector<Entry> entries);

  /// \name Copying the handles
  /// @{

  /// Assignment writes no element, so `model.parameters() = p` does not compile: use `copy_`.
  Parameters(const Parameters&) = default;
  Parameters(Parameters&&) noexcept = default;
  Parameters& operator=(const Parameters&) & = default;
  Parameters& operator=(Parameters&&) & noexcept = default;
  /// @}

  /// Appends a tensor, unless it is here already.
  void add(std::string name, Tensor tensor);
  /// Appends all of another set, under "prefix.name", or under their own names for no prefix.
  void add(std::string_view prefix, const Parameters& others);

  /// How many tensors there are.
  std::size_t size() const { return entries_.size(); }
  /// Whether there are none.
  bool empty() const { return entries_.empty(); }
  /// How many elements they have in all.
  std::int64_t numel() const;
  /// Whether a tensor has this name.
  bool contains(std::string_view name) const;
  /// The tensor of this name. Throws if there is none.
  Tensor operator[](std::string_view name) const;
  /// The tensor at this position. Throws if there is none.
  Tensor operator[](std::size_t position) const;
  /// The tensors, in order.
  std::vector<Tensor> tensors() const;
  /// The same names, for other tensors.
  Parameters with_tensors(std::vector<Tensor> tensors) const;

  /// \name Iteration over the entries
  /// @{

  /// Each entry is a pair of a name and a tensor.
  auto begin() { return lend().begin(); }
  auto end() { return lend().end(); }
  auto begin() const { return entries_.begin(); }
  auto end() const { return entries_.end(); }
  /// @}

  /// Freezes or unfreezes every tensor.
  void requires_grad_(bool requires_grad = true) const;
  /// Each tensor's `grad()`.
  Parameters grads() const;
  /// Makes each tensor's `grad()` a copy of these, for an optimizer to step by. For a sharded
  /// tensor, a plain one is this rank's own gradient, and `grad()` becomes the ranks' mean.
  void set_grads(const Parameters& gradients) const;
  /// Makes each tensor's `grad()` undefined.
  void zero_grad() const;

  /// Copies with no graph. That of a leaf requires a gradient if the leaf does.
  Parameters clone() const;
  /// this = source.
  void copy_(const Parameters& source) const;
  /// this += alpha other.
  void add_(const Parameters& other, double alpha = 1) const;
  /// this *= factor.
  void mul_(double factor) const;
  /// this += weight (end − this).
  void lerp_(const Parameters& end, double weight) const;
  /// The inner product, as a differentiable scalar.
  Tensor dot(const Parameters& other) const;
  /// The Euclidean norm, as a differentiable scalar.
  Tensor norm() const;

 private:
  friend struct detail::MoreNames;
  struct Index;

  /// The entries, for a caller that may change them.
  std::vector<Entry>& lend();
  /// An index that is exact, and this set's alone.
  Index& own_index();
  const Entry* find(std::string_view name) const;

  std::vector<Entry> entries_;
  std::shared_ptr<Index> index_;
  std::shared_ptr<detail::MoreNames> more_names_;
};

/// \name Arithmetic
/// These are recorded. Where all operands are sharded alike, the result is sharded so too, and is
/// gathered and freed as a parameter is. An `Operand` is a number or a tensor of one element, and
/// must then be the same on every rank. A frozen parameter to which nothing is added is not copied.
///
///     p = p - lr * sg::grad(loss(sg::with_parameters(model, p)), p, {.create_graph = true});
/// @{

/// Element by element.
Parameters operator+(const Parameters& a, const Parameters& b);
Parameters operator-(const Parameters& a, const Parameters& b);
Parameters operator*(const Parameters& a, const Parameters& b);
Parameters operator+(const Parameters& a, const Operand& b);
Parameters operator+(const Operand& a, const Parameters& b);
Parameters operator-(const Parameters& a, const Operand& b);
Parameters operator-(const Operand& a, const Parameters& b);
Parameters operator*(const Parameters& a, const Operand& b);
Parameters operator*(const Operand& a, const Parameters& b);
Parameters operator/(const Parameters& a, const Operand& b);
Parameters operator-(const Parameters& a);
/// @}

/// `a.dot(b)`.
inline Tensor dot(const Parameters& a, const Parameters& b) { return a.dot(b); }

/// `parameters.norm()`.
inline Tensor norm(const Parameters& parameters) { return parameters.norm(); }

/// Zeros of the same names and shapes, sharded in the same way, in `dtype` or else in theirs.
Parameters zeros_like(const Parameters& parameters, std::optional<DType> dtype = {});

/// Standard normal values of the same names and shapes, sharded in the same way. They come from
/// the generator that all ranks share, so they do not depend on the number of ranks.
Parameters randn_like(const Parameters& parameters);
/// The same from the system's entropy, so that no seed and no earlier run tells the values.
Parameters unseeded_randn_like(const Parameters& parameters);

}  // namespace shardgrad
