#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <iosfwd>
#include <string>
#include <type_traits>
#include <vector>

namespace shardgrad {

/// A short list of integers: a shape, strides, or the dimensions that an op works along.
class Dims {
 public:
  /// The most dimensions that a tensor can have.
  static constexpr std::size_t kCapacity = 8;

  /// No dimensions: a scalar's shape or, for a reduction, all of them.
  Dims() = default;
  /// One dimension.
  template <class T, class = std::enable_if_t<std::is_integral_v<T> && !std::is_same_v<T, bool>>>
  Dims(T value) : values_{static_cast<std::int64_t>(value)}, size_(1) {}
  /// The listed values.
  Dims(std::initializer_list<std::int64_t> values) {
    for (const std::int64_t value : values) push_back(value);
  }
  /// The vector's values.
  Dims(const std::vector<std::int64_t>& values) {
    for (const std::int64_t value : values) push_back(value);
  }

  /// How many values there are.
  std::size_t size() const { return size_; }
  /// Whether there are none.
  bool empty() const { return size_ == 0; }
  /// The value at `i`, unchecked.
  std::int64_t operator[](std::size_t i) const { return values_[i]; }
  /// The value at `i`, unchecked.
  std::int64_t& operator[](std::size_t i) { return values_[i]; }
  /// The last value, unchecked.
  std::int64_t back() const { return values_[size_ - 1]; }
  /// The last value, unchecked.
  std::int64_t& back() { return values_[size_ - 1]; }
  /// The start of the values.
  const std::int64_t* begin() const { return values_.data(); }
  /// The end of the values.
  const std::int64_t* end() const { return values_.data() + size_; }

  /// Appends a value. Throws past `kCapacity`.
  void push_back(std::int64_t value) {
    if (size_ >= kCapacity) overflow();
    values_[size_++] = value;
  }
  /// Puts a value before position `i`. Throws past `kCapacity`.
  void insert(std::size_t i, std::int64_t value);
  /// Removes the value at `i`.
  void erase(std::size_t i);

  /// Whether both hold the same values.
  friend bool operator==(const Dims& a, const Dims& b) {
    if (a.size_ != b.size_) return false;
    for (std::size_t i = 0; i < a.size_; ++i) {
      if (a[i] != b[i]) return false;
    }
    return true;
  }

 private:
  [[noreturn]] void overflow() const;

  std::array<std::int64_t, kCapacity> values_{};
  std::size_t size_ = 0;
};

/// The values in brackets, such as "[32, 10]".
std::string to_string(const Dims& dims);

/// Writes `to_string(dims)`.
std::ostream& operator<<(std::ostream& out, const Dims& dims);

}  // namespace shardgrad
