#include "job/flags.h"

#include <fmt/format.h>

#include <CLI/CLI.hpp>
#include <charconv>

#include "job/refuse.h"

namespace samples {
namespace {

/// Accepts a whole argument that is a `T` within the bounds. CLI11 alone would take "010" for
/// octal, let NaN through a range, and clip an integer that overflows.
template <class T>
void add_bounded(CLI::App& app, const char* name, T& value, const char* help, T least, T most) {
  const char* kind = std::is_integral_v<T> ? "an integer" : "a number";
  const auto store = [=, &value](const std::string& argument) {
    const char* end = argument.data() + argument.size();
    const auto [stop, error] = std::from_chars(argument.data(), end, value);
    if (error == std::errc() && stop == end && value >= least && value <= most) return;
    throw CLI::ValidationError(
        name, most == std::numeric_limits<T>::max() && error != std::errc::result_out_of_range
                  ? fmt::format("'{}' is not {} of {} or more", argument, kind, least)
                  : fmt::format("'{}' is not {} from {} to {}", argument, kind, least, most));
  };
  app.add_option_function<std::string>(name, store, help)
      ->type_name(std::is_integral_v<T> ? "N" : "X")
      ->default_str(fmt::format("{}", value));
}

}  // namespace

Flags::Flags(const std::string& description) : app_(std::make_unique<CLI::App>(description)) {
  app_->option_defaults()->take_last();
}

Flags::~Flags() = default;

void Flags::integer(const char* name, std::int64_t& value, const char* help, std::int64_t least,
                    std::int64_t most) {
  add_bounded(*app_, name, value, help, least, most);
}

void Flags::number(const char* name, double& value, const char* help, double least, double most) {
  add_bounded(*app_, name, value, help, least, most);
}

void Flags::bytes(const char* name, std::optional<std::size_t>& value, const char* help) {
  const auto unsigned_size = [](const std::string& argument) {
    return argument.starts_with('-') ? "a size cannot be negative" : "";
  };
  app_->add_option_function<std::size_t>(
          name, [&value](std::size_t size) { value = size; }, help)
      ->transform(CLI::AsSizeValue(true).description(""))
      ->transform(CLI::Validator(unsigned_size, ""))
      ->type_name("BYTES");
}

void Flags::text(const char* name, std::string& value, const char* help, bool required) {
  app_->add_option(name, value, help)->capture_default_str()->required(required);
}

void Flags::choice(const char* name, std::string& value, const char* help,
                   const std::vector<std::string>& choices, bool required) {
  text(name, value, help, required);
  app_->get_option(name)->check(CLI::IsMember(choices));
}

void Flags::toggle(const char* name, bool& value, const char* help) {
  app_->add_flag(name, value, help);
}

std::optional<std::string> Flags::parse(int argc, char** argv) {
  try {
    app_->parse(argc, argv);
  } catch (const CLI::CallForHelp&) {
    return app_->help();
  } catch (const CLI::ParseError& mistake) {
    // A misspelt flag says more than the required one that is missing because of it.
    const std::vector<std::string> unknown = app_->remaining();
    refuse(
        "{}; --help lists the flags",
        unknown.empty() ? mistake.what() : fmt::format("unknown argument '{}'", unknown.front()));
  }
  return std::nullopt;
}

bool Flags::given(const char* name) const { return app_->count(name) > 0; }

}  // namespace samples
