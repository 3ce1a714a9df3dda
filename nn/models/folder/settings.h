#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <nlohmann/json_fwd.hpp>
#include <string>
#include <variant>
#include <vector>

namespace shardgrad::detail {

// The limits on what a configuration may ask for. Each is far above any real model's.
/// Of layers in a model.
constexpr std::int64_t kMostLayers = 10'000;
/// Of a width, a vocabulary, a sequence or a batch.
constexpr std::int64_t kMostSize = 1 << 24;
/// Of parameters in a model. Their bytes can then be counted in 64 bits.
constexpr double kMostParameters = 1e13;

/// A JSON object of settings, such as config.json. A setting that is absent or null has its
/// fallback. One of the wrong type or range is an error that names the file and the key.
class Settings {
 public:
  using Words = std::vector<std::string>;
  using Value = std::variant<std::nullptr_t, bool, std::int64_t, double, std::string, Words>;

  /// None.
  Settings();
  static Settings read(const std::filesystem::path& file);
  /// Errors name the `source`.
  static Settings parse(const std::string& json, const std::string& source);

  const std::string& source() const { return source_; }
  /// Whether the key is there, be it null.
  bool has(const char* key) const;
  /// The keys whose values are not null, false or empty.
  Words in_use() const;
  bool is_in_use(const char* key) const;
  bool is_word(const char* key) const;

  bool flag(const char* key, bool fallback) const;
  std::string word(const char* key, const std::string& fallback) const;
  std::int64_t integer(const char* key, std::int64_t fallback) const;
  /// From 1 to `limit`.
  std::int64_t size(const char* key, std::int64_t fallback, std::int64_t limit = kMostSize) const;
  double number(const char* key, double fallback) const;
  double positive(const char* key, double fallback) const;
  double probability(const char* key, double fallback) const;
  /// A list, or one value that stands for a list.
  Words words(const char* key) const;
  std::vector<std::int64_t> integers(const char* key) const;
  /// An object inside this one.
  Settings section(const char* key) const;

  /// Refuses any other value of a setting.
  void require(const char* key, const Value& supported) const;
  /// The same for several words, of which the first is the fallback. Returns the setting.
  std::string one_of(const char* key, const Words& supported) const;
  /// Throws an error that shows the setting's value, and goes on with `rest`.
  [[noreturn]] void refuse(const char* key, const std::string& rest) const;

  void set(const std::string& key, const Value& value);
  void set(const std::string& key, const Settings& section);
  void erase(const char* key);
  /// The text of a file.
  std::string dump() const;

 private:
  Settings(nlohmann::json json, std::string source);
  /// The object, which no copy shares any more.
  nlohmann::json& own();

  std::shared_ptr<nlohmann::json> json_;
  std::string source_;
};

}  // namespace shardgrad::detail
