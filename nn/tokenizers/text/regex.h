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

  /// Whether it may match an empty text, or look at what comes before a match.
  bool needs_context() const;

 private:
  friend class RegexStream;
  struct Compiled;
  std::shared_ptr<const Compiled> compiled_;
};

/// Splits texts that come in parts as `Regex::split` would split them whole, but that a stretch
/// between matches may be passed on in parts too. The expression must not need context.
class RegexStream {
 public:
  explicit RegexStream(Regex regex);
  ~RegexStream();

  /// Takes some whole characters. After the `last` part of a text, the next text begins.
  void feed(std::string_view part, bool last,
            const std::function<void(std::string_view piece, bool matched)>& take);

 private:
  friend class Regex;
  struct Match;

  /// Returns how many bytes it passed on. More text could change how the rest is split.
  std::size_t scan(std::string_view text, bool last,
                   const std::function<void(std::string_view, bool)>& take);

  Regex regex_;
  std::unique_ptr<Match> match_;
  std::string held_;
  std::size_t scanned_ = 0;  ///< The size of `held_` after the last scan.
};

}  // namespace shardgrad::detail
