#pragma once

#include <utility>

namespace shardgrad::detail {

/// The base of types whose address others keep, or whose destructor must run exactly once.
class Immovable {
 public:
  Immovable(const Immovable&) = delete;
  Immovable& operator=(const Immovable&) = delete;

 protected:
  Immovable() = default;
  ~Immovable() = default;
};

/// Gives a variable a value until the end of the scope.
template <class T>
class Scoped : Immovable {
 public:
  Scoped(T& variable, std::type_identity_t<T> value)
      : variable_(variable), previous_(std::exchange(variable, std::move(value))) {}
  ~Scoped() { variable_ = std::move(previous_); }

  const T& previous() const { return previous_; }

 private:
  T& variable_;
  T previous_;
};

}  // namespace shardgrad::detail
