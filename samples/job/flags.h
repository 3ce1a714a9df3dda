#pragma once

#include <cstdint>
#include <limits>
#include <memory>
#include <optional>
#include <string>
#include <vector>

namespace CLI {  // NOLINT(readability-identifier-naming)
class App;
}

namespace samples {

/// A sample's command line. Each flag writes to a variable, whose value so far is its default.
/// It keeps CLI11, which is slow to compile, to one source file.
class Flags {
 public:
  explicit Flags(const std::string& description);
  ~Flags();

  /// A whole number from `least` to `most`.
  void integer(const char* name, std::int64_t& value, const char* help, std::int64_t least = 1,
               std::int64_t most = std::numeric_limits<std::int64_t>::max());
  /// A finite number from `least` to `most`.
  void number(const char* name, double& value, const char* help, double least = 0,
              double most = std::numeric_limits<double>::max());
  /// A size, which may have a unit, as in 64MiB.
  void bytes(const char* name, std::optional<std::size_t>& value, const char* help);
  /// Any text. A name without dashes is positional.
  void text(const char* name, std::string& value, const char* help, bool required = false);
  /// One of the `choices`.
  void choice(const char* name, std::string& value, const char* help,
              const std::vector<std::string>& choices, bool required = false);
  /// A flag that takes no value.
  void toggle(const char* name, bool& value, const char* help);

  /// Returns the help if that was asked for, and throws for a mistake.
  std::optional<std::string> parse(int argc, char** argv);
  /// Whether the command line had this flag.
  bool given(const char* name) const;

 private:
  std::unique_ptr<CLI::App> app_;
};

}  // namespace samples
