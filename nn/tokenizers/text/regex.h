#pragma once

#include <functional>
#include <memory>
#include <string>
#include <string_view>

namespace shardgrad::detail {

/// A PCRE2 regular expression over UTF-8.
class Regex {
 public:
  explicit Regex(const std::string& expression);

  /// An expression that matches exactly this text.
  static std::string escaped(std::string_view literal);

  /// Passes on each match and each stretch between matches of a valid text, in order.
  void split(std::string_view text,
             const std::function<void(std::string_view piece, bool matched)>& take) const;

 private:
  struct Compiled;
  std::shared_ptr<const Compiled> compiled_;
};

}  // namespace shardgrad::detail
