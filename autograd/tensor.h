#pragma once

#include <iosfwd>
#include <memory>
#include <optional>
#include <vector>

#include "shardgrad/runtime/device.h"
#include "shardgrad/runtime/dims.h"
#include "shardgrad/runtime/scalar.h"

namespace shardgrad {

namespace detail {
struct TensorImpl;
struct TensorAccess;
}  // namespace detail

class Number;
class Operand;
struct BackwardOptions;

/// A handle to an array of numbers, and to the graph that made it.
///
///     sg::Tensor x = sg::from_vector<double>({1, 2, 3}, {3}).requires_grad_();
///     (x * x).sum().backward();
///     std::vector<double> slopes = x.grad().to_vector<double>();  // 2, 4, 6
///
/// Copies share everything, and views share elements. A sharded tensor is like any other: it has
/// its full shape, and ops gather it when they need it. Most methods are also free functions,
/// which is where they are described.
class Tensor {
 public:
  /// An undefined tensor, which stands for an absent one. Using it throws.
  Tensor() = default;

  /// \name Copying a handle
  /// @{

  /// Assignment rebinds a variable and writes no element, so `x[0] = y` does not compile:
  /// write `x[0].copy_(y)`.
  Tensor(const Tensor&) = default;
  Tensor(Tensor&&) noexcept = default;
  Tensor& operator=(const Tensor&) & = default;
  Tensor& operator=(Tensor&&) & noexcept = default;
  /// @}

  /// Whether this is a tensor at all.
  bool defined() const { return impl_ != nullptr; }
  /// The size of each dimension.
  const Dims& shape() const;
  /// The size of one dimension, which may count from the end.
  std::int64_t size(std::int64_t dim) const;
  /// The number of dimensions.
  std::int64_t dim() const;
  /// The number of elements.
  std::int64_t numel() const;
  /// The type of the elements.
  DType dtype() const;
  /// Where the elements live.
  Device device() const;
  /// Whether the elements are split among ranks.
  bool is_sharded() const;
  /// Whether both are handles to one tensor.
  bool is_same(const Tensor& other) const { return impl_ == other.impl_; }

  /// The elements in row-major order, converted to `T`.
  template <class T>
  std::vector<T> to_vector() const;
  /// The only element, converted to `T`.
  template <class T>
  T item() const {
    require_one_element();
    return to_vector<T>()[0];
  }

  /// Whether ops on this tensor are recorded.
  bool requires_grad() const;
  /// Starts or stops recording ops on a leaf, at any time.
  Tensor requires_grad_(bool requires_grad = true) const;
  /// Whether no recorded op made this tensor. Only leaves keep a gradient.
  bool is_leaf() const;
  /// What `backward` has summed so far; undefined if nothing. It is float32 for a bfloat16 leaf.
  ///
  /// For a sharded parameter it is the mean over ranks, and is sharded too. Reading it waits
  /// until every other rank is at a meeting or is reading as well.
  Tensor grad() const;
  /// Adds the gradient of this one-element tensor to every leaf behind it, and frees the graph.
  void backward() const;
  /// The same, with options.
  void backward(const BackwardOptions& options) const;
  /// The same elements, with no graph.
  Tensor detach() const;

  /// \name In-place writes
  /// One that would have to be recorded throws: use `NoGrad`, or the out-of-place op. On a
  /// sharded tensor each is a meeting, and its operands must be the same on every rank.
  /// @{

  /// Takes the elements of `source`, broadcast and converted.
  Tensor copy_(const Tensor& source) const;
  /// Sets every element.
  Tensor fill_(Scalar value) const;
  /// Sets every element to 0.
  Tensor zero_() const;
  /// Adds alpha × other.
  Tensor add_(const Operand& other, Scalar alpha = 1) const;
  /// The same for a `Number`.
  template <class N, class = std::enable_if_t<std::is_same_v<N, Number>>>
  Tensor add_(const Operand& other, const N& alpha) const {
    return alpha.add_times(other, *this);
  }
  /// Subtracts.
  Tensor sub_(const Operand& other) const;
  /// Multiplies.
  Tensor mul_(const Operand& other) const;
  /// Divides.
  Tensor div_(const Operand& other) const;
  /// Moves this share of the way to `end`.
  Tensor lerp_(const Tensor& end, double weight) const;
  /// The same for a `Number`.
  template <class N, class = std::enable_if_t<std::is_same_v<N, Number>>>
  Tensor lerp_(const Tensor& end, const N& weight) const {
    return weight.move_towards(end, *this);
  }
  /// Keeps every element within the bounds that are given.
  Tensor clamp_(std::optional<Scalar> min, std::optional<Scalar> max = {}) const;
  /// `add_`.
  Tensor operator+=(const Operand& other) const { return add_(other); }
  /// `sub_`.
  Tensor operator-=(const Operand& other) const { return sub_(other); }
  /// `mul_`.
  Tensor operator*=(const Operand& other) const { return mul_(other); }
  /// `div_`.
  Tensor operator/=(const Operand& other) const { return div_(other); }
  /// @}

  /// \name The free functions of the same names
  /// @{

  /// Calls the free function of this name, with this tensor as its first argument.
  Tensor to(DType dtype) const;
  Tensor to(Device device) const;
  Tensor clone() const;
  Tensor contiguous() const;
  Tensor reshape(const Dims& shape) const;
  Tensor flatten(std::int64_t first = 0, std::int64_t last = -1) const;
  Tensor permute(const Dims& order) const;
  Tensor transpose(std::int64_t a, std::int64_t b) const;
  Tensor expand(const Dims& shape) const;
  Tensor squeeze(const Dims& dims = {}) const;
  Tensor unsqueeze(std::int64_t dim) const;
  Tensor slice(std::int64_t dim, std::int64_t start, std::int64_t end = INT64_MAX,
               std::int64_t step = 1) const;
  Tensor select(std::int64_t dim, std::int64_t index) const;
  std::vector<Tensor> split(std::int64_t size, std::int64_t dim = 0) const;
  std::vector<Tensor> chunk(std::int64_t chunks, std::int64_t dim = 0) const;
  Tensor index_select(std::int64_t dim, const Tensor& index) const;
  Tensor gather(std::int64_t dim, const Tensor& index) const;
  Tensor masked_fill(const Tensor& mask, Scalar value) const;
  Tensor masked_fill(const Tensor& mask, const Tensor& value) const;
  Tensor clamp(std::optional<Scalar> min, std::optional<Scalar> max = {}) const;
  Tensor clamp(const Tensor& min, const Tensor& max = {}) const;
  Tensor any(const Dims& dims = {}, bool keepdim = false) const;
  Tensor all(const Dims& dims = {}, bool keepdim = false) const;
  Tensor sum(const Dims& dims = {}, bool keepdim = false) const;
  Tensor mean(const Dims& dims = {}, bool keepdim = false) const;
  Tensor amax(const Dims& dims = {}, bool keepdim = false) const;
  Tensor amin(const Dims& dims = {}, bool keepdim = false) const;
  Tensor argmax(std::optional<std::int64_t> dim = {}, bool keepdim = false) const;
  Tensor norm(double p = 2, const Dims& dims = {}, bool keepdim = false) const;
  Tensor matmul(const Tensor& other) const;
  Tensor pow(const Operand& exponent) const;
  Tensor square() const;
  Tensor sqrt() const;
  Tensor exp() const;
  Tensor log() const;
  Tensor sin() const;
  Tensor cos() const;
  Tensor abs() const;
  Tensor tanh() const;
  Tensor sigmoid() const;
  Tensor relu() const;
  Tensor softmax(std::int64_t dim) const;
  Tensor log_softmax(std::int64_t dim) const;
  Tensor flip(const Dims& dims) const;
  Tensor roll(const Dims& shifts, const Dims& dims = {}) const;
  Tensor repeat(const Dims& repeats) const;
  std::vector<Tensor> unbind(std::int64_t dim = 0) const;
  Tensor argmin(std::optional<std::int64_t> dim = {}, bool keepdim = false) const;
  Tensor prod(const Dims& dims = {}, bool keepdim = false) const;
  /// @}

  /// `reshape`, but it throws where that would copy.
  Tensor view(const Dims& shape) const;
  /// The transpose of a matrix; anything with fewer dimensions as it is.
  Tensor t() const;
  /// `select(0, index)`.
  Tensor operator[](std::int64_t index) const { return select(0, index); }

 private:
  friend struct detail::TensorAccess;

  void require_one_element() const;
  void read(void* to, DType dtype) const;

  std::shared_ptr<detail::TensorImpl> impl_;
};

/// Options of `Tensor::backward`.
struct BackwardOptions {
  Tensor gradient{};          ///< The gradient of the tensor itself, if it is not one element.
  bool retain_graph = false;  ///< Keeps the graph for another pass.
};

/// A tensor or a number, as an argument of an elementwise op.
class Operand {
 public:
  /// A tensor.
  Operand(Tensor tensor) : tensor_(std::move(tensor)) {}
  /// A number.
  Operand(Scalar number) : number_(number) {}
  /// A number.
  template <class T, class = std::enable_if_t<std::is_arithmetic_v<T>>>
  Operand(T number) : number_(number) {}

 private:
  friend struct detail::TensorAccess;

  Tensor tensor_;
  std::optional<Scalar> number_;
};

template <class T>
std::vector<T> Tensor::to_vector() const {
  constexpr DType dtype = detail::dtype_of<T>();
  using Held = std::conditional_t<
      dtype == DType::Bool, std::uint8_t,
      std::conditional_t<dtype == DType::Int64, std::int64_t,
                         std::conditional_t<dtype == DType::Float32, float, double>>>;
  std::vector<Held> values(static_cast<std::size_t>(numel()));
  read(values.data(), dtype);
  if constexpr (std::is_same_v<T, Held>) {
    return values;
  } else {
    return std::vector<T>(values.begin(), values.end());
  }
}

}  // namespace shardgrad
