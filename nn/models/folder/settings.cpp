#include "shardgrad/nn/models/folder/settings.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "shardgrad/nn/tokenizers/text/json.h"

namespace shardgrad::detail {
namespace {

Json json_of(const Settings::Value& value) {
  return std::visit([](const auto& held) { return Json(held); }, value);
}

bool says_something(const Json& value) { return !value.empty() && value != false; }

/// The elements of a list, or else the value alone.
Json as_list(const Json& object, const char* key) {
  const Json value = object.value(key, Json());
  return value.is_array() || value.is_null() ? value : Json::array({value});
}

}  // namespace

Settings::Settings() : Settings(Json::object(), "") {}

Settings::Settings(Json json, std::string source)
    : json_(std::make_shared<Json>(std::move(json))), source_(std::move(source)) {}

Settings Settings::read(const std::filesystem::path& file) { return {read_json(file), file}; }

Settings Settings::parse(const std::string& json, const std::string& source) {
  return {parse_json(json, source), source};
}

bool Settings::has(const char* key) const { return json_->contains(key); }

Settings::Words Settings::in_use() const {
  Words keys;
  for (const auto& item : json_->items()) {
    if (says_something(item.value())) keys.push_back(item.key());
  }
  return keys;
}

bool Settings::is_in_use(const char* key) const {
  return has(key) && says_something(json_->at(key));
}

bool Settings::is_word(const char* key) const { return has(key) && json_->at(key).is_string(); }

bool Settings::flag(const char* key, bool fallback) const {
  return setting(*json_, key, fallback, source_);
}

std::string Settings::word(const char* key, const std::string& fallback) const {
  return setting(*json_, key, fallback, source_);
}

std::int64_t Settings::integer(const char* key, std::int64_t fallback) const {
  return setting(*json_, key, fallback, source_);
}

std::int64_t Settings::size(const char* key, std::int64_t fallback, std::int64_t limit) const {
  const std::int64_t value = integer(key, fallback);
  if (value < 1 || value > limit) {
    fail("{}: {} is {}, and must be from 1 to {}", source_, key, value, limit);
  }
  return value;
}

double Settings::number(const char* key, double fallback) const {
  return setting(*json_, key, fallback, source_);
}

double Settings::positive(const char* key, double fallback) const {
  const double value = number(key, fallback);
  if (value <= 0) refuse(key, "and must be above 0");
  return value;
}

double Settings::probability(const char* key, double fallback) const {
  const double value = number(key, fallback);
  if (value < 0 || value > 1) refuse(key, "and must be from 0 to 1");
  return value;
}

Settings::Words Settings::words(const char* key) const {
  Words values;
  for (const Json& value : as_list(*json_, key)) {
    if (!value.is_string()) refuse(key, "where a list of names belongs");
    values.push_back(value.get<std::string>());
  }
  return values;
}

std::vector<std::int64_t> Settings::integers(const char* key) const {
  std::vector<std::int64_t> values;
  for (const Json& value : as_list(*json_, key)) {
    if (!value.is_number_integer()) refuse(key, "where a whole number or a list of them belongs");
    values.push_back(value.get<std::int64_t>());
  }
  return values;
}

Settings Settings::section(const char* key) const {
  return {setting(*json_, key, Json::object(), source_), text("{}, in {}", source_, key)};
}

void Settings::require(const char* key, const Value& supported) const {
  require_setting(*json_, key, json_of(supported), source_);
}

std::string Settings::one_of(const char* key, const Words& supported) const {
  std::string value = word(key, supported.front());
  if (std::find(supported.begin(), supported.end(), value) == supported.end()) {
    refuse(key, fmt::format("and only \"{}\" is supported", fmt::join(supported, "\" or \"")));
  }
  return value;
}

void Settings::refuse(const char* key, const std::string& rest) const {
  fail("{}: {} is {:.60}, {}", source_, key, has(key) ? json_->at(key).dump() : "absent", rest);
}

Json& Settings::own() {
  if (json_.use_count() > 1) json_ = std::make_shared<Json>(*json_);
  return *json_;
}

void Settings::set(const std::string& key, const Value& value) { own()[key] = json_of(value); }

void Settings::set(const std::string& key, const Settings& section) { own()[key] = *section.json_; }

void Settings::erase(const char* key) { own().erase(key); }

std::string Settings::dump() const {
  return json_->dump(2, ' ', false, Json::error_handler_t::replace) + "\n";
}

}  // namespace shardgrad::detail
